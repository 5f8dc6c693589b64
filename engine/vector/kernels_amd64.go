//go:build !purego

package vector

import "golang.org/x/sys/cpu"

var hasAVX2 = cpu.X86.HasAVX2

func dotBlocks(a, b []float32) float32 {
	if hasAVX2 {
		return dotBlocksAVX2(a, b)
	}
	return dotBlocksGo(a, b)
}

// Prefetch starts to bring a vector in from memory.
func Prefetch(v []float32) { prefetch(v) }

func scale(to, from []float32, factor float64) {
	whole := 0
	if hasAVX2 {
		whole = len(from) - len(from)%4
		scaleAVX2(to, from[:whole], factor)
	}
	scaleGo(to[whole:], from[whole:], factor)
}

func mix(to, from []float32, sources []uint32, factors []float32) {
	if hasAVX2 {
		mixAVX2(to, from, sources, factors)
	} else {
		mixGo(to, from, sources, factors)
	}
}

func split(rest, signs, axis []float32, along float32, lines []byte) {
	if hasAVX2 {
		splitAVX2(rest, signs, axis, along, lines)
	} else {
		splitGo(rest, signs, axis, along, lines)
	}
}

func scan(blocks []byte, q *Query, w weights, masks []uint32, upperBounds, highest []float32) {
	if hasAVX2 {
		scanAVX2(blocks, q.tables, &w, masks, upperBounds, highest)
	} else {
		scanGo(blocks, q, w, masks, upperBounds, highest)
	}
}

//go:noescape
func dotBlocksAVX2(a, b []float32) float32

//go:noescape
func prefetch(v []float32)

//go:noescape
func scaleAVX2(to, from []float32, factor float64)

//go:noescape
func mixAVX2(to, from []float32, sources []uint32, factors []float32)

//go:noescape
func splitAVX2(rest, signs, axis []float32, along float32, lines []byte)

//go:noescape
func scanAVX2(blocks, tables []byte, w *weights, masks []uint32, upperBounds, highest []float32)
