// Package vector holds the distance kernels and the quantiser.
//
// Every kernel adds the same products in the same order, so a score or a code is the
// same to the last bit on every CPU, and so is the order of near ties.
package vector

import "math"

// lanes is how many running sums a kernel keeps: four AVX2 registers of eight.
const lanes = 32

// Dot returns the dot product of two vectors. It panics if their lengths differ.
func Dot(a, b []float32) float32 {
	if len(a) != len(b) {
		panic("vector: lengths differ")
	}
	whole := len(a) - len(a)%lanes
	sum := dotBlocks(a[:whole], b[:whole])
	for i := whole; i < len(a); i++ {
		sum += float32(a[i] * b[i])
	}
	return sum
}

// dotBlocksGo is the portable kernel, for lengths that are a multiple of lanes.
// The float32 conversions stop the compiler from fusing a multiply and an add,
// which rounds differently.
func dotBlocksGo(a, b []float32) float32 {
	var sums [lanes]float32
	for start := 0; start < len(a); start += lanes {
		x, y := (*[lanes]float32)(a[start:]), (*[lanes]float32)(b[start:])
		for i := range sums {
			sums[i] += float32(x[i] * y[i])
		}
	}
	for width := lanes / 2; width > 0; width /= 2 {
		for i := range width {
			sums[i] += sums[i+width]
		}
	}
	return sums[0]
}

// Unit returns a copy of v with length one. A zero vector stays zero, so that
// it has cosine 0 with everything.
func Unit(v []float32) []float32 {
	// In float64 no float32 overflows, underflows or is rounded when squared.
	square := func(x float32) float64 { return float64(x) * float64(x) }
	var a, b, c, d float64
	rest := v
	for ; len(rest) >= 4; rest = rest[4:] {
		a, b, c, d = a+square(rest[0]), b+square(rest[1]), c+square(rest[2]), d+square(rest[3])
	}
	for _, x := range rest {
		a += square(x)
	}
	unit := make([]float32, len(v))
	if squares := a + b + c + d; squares > 0 {
		scale(unit, v, 1/math.Sqrt(squares))
	}
	return unit
}

func scaleGo(to, from []float32, factor float64) {
	for i, x := range from {
		to[i] = float32(float64(x) * factor)
	}
}

// Cosine returns the cosine of two results of Unit, which rounding cannot push
// outside [-1, 1].
func Cosine(a, b []float32) float32 {
	return max(-1, min(1, Dot(a, b)))
}
