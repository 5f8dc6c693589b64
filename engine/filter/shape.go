package filter

// Shape is what the memory for evaluating a filter depends on.
type Shape struct {
	// Depth is the most conditions that enclose one another. It is 0 for no filter.
	Depth int
	// Values is the most that any one condition lists.
	Values int
}

// ShapeOf measures a filter.
func ShapeOf(f Filter) Shape {
	switch f := f.(type) {
	case nil:
		return Shape{}
	case All:
		return enclosing(f...)
	case Any:
		return enclosing(f...)
	case Not:
		return enclosing(f.Filter)
	case In:
		return Shape{Depth: 1, Values: f.len}
	}
	return Shape{Depth: 1, Values: 1}
}

func enclosing(parts ...Filter) (shape Shape) {
	for _, part := range parts {
		inner := ShapeOf(part)
		shape = Shape{Depth: max(shape.Depth, inner.Depth), Values: max(shape.Values, inner.Values)}
	}
	shape.Depth++
	return shape
}
