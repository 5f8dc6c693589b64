package index

// chunkLen is one short of a power of two, so that a chunk and the allocator's header fill a size class.
const chunkLen = 255

// A table is an array that grows by chunks, so that it has little slack and its items never move.
type table[T any] struct {
	chunks []*[chunkLen]T
	len    uint32
}

func (t *table[T]) at(i uint32) *T { return &t.chunks[i/chunkLen][i%chunkLen] }

// extend adds a zero item, and returns its index.
func (t *table[T]) extend() uint32 {
	if t.len%chunkLen == 0 {
		t.chunks = append(t.chunks, new([chunkLen]T))
	}
	t.len++
	return t.len - 1
}

// A pool is a table that reuses the places of removed items.
type pool[T any] struct {
	table[T]
	free []uint32
}

func (p *pool[T]) add(item T) (i uint32) {
	if last := len(p.free) - 1; last >= 0 {
		i, p.free = p.free[last], p.free[:last]
	} else {
		i = p.extend()
	}
	*p.at(i) = item
	return i
}

func (p *pool[T]) remove(i uint32) {
	var zero T
	*p.at(i) = zero
	p.free = append(p.free, i)
}

func (p *pool[T]) used() int { return int(p.len) - len(p.free) }
