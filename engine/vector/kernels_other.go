//go:build !amd64 || purego

package vector

const hasAVX2 = false

func dotBlocks(a, b []float32) float32 { return dotBlocksGo(a, b) }

// Prefetch is a hint, which only assembly can give.
func Prefetch([]float32) {}

func scale(to, from []float32, factor float64) { scaleGo(to, from, factor) }

func mix(to, from []float32, sources []uint32, factors []float32) { mixGo(to, from, sources, factors) }

func split(rest, signs, axis []float32, along float32, lines []byte) {
	splitGo(rest, signs, axis, along, lines)
}

func scan(blocks []byte, q *Query, w weights, masks []uint32, upperBounds, highest []float32) {
	scanGo(blocks, q, w, masks, upperBounds, highest)
}
