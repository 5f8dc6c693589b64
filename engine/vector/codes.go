package vector

import (
	"encoding/binary"
	"math"
)

// BlockRows is how many codes a scan takes at once.
const BlockRows = 32

// A block is a line of BlockRows bytes for every eight coordinates, and then a
// float32 for each row for each of these.
const (
	// alongFactor multiplies the query's length along the axis.
	alongFactor = iota
	// scaleFactor multiplies the dot product of the query and the code's signs.
	scaleFactor
	// spreadFactor, times the query's length across the axis, is the estimate's standard error.
	spreadFactor
	factors

	factorBytes = factors * BlockRows * 4
)

// Codes holds 1-bit RaBitQ codes (https://arxiv.org/abs/2405.12497) of rotated unit vectors.
//
// Embeddings of one model share much of their direction, so a vector's part along an axis is
// kept exactly, and only the rest is coded. Unlike subtracting a centre, that can never
// lengthen the rest: a poor axis is no worse than none, and the error bound holds for any.
type Codes struct {
	// Axis is a rotated vector of length one, or zero.
	Axis   []float32
	Blocks []byte
}

// BlockBytes is the size of a block of codes of this width.
func BlockBytes(width int) int { return width/8*BlockRows + factorBytes }

// NewCodes returns room for rows codes, which must be a multiple of BlockRows.
func NewCodes(axis []float32, rows int) Codes {
	return Codes{Axis: axis, Blocks: make([]byte, rows/BlockRows*BlockBytes(len(axis)))}
}

// Set stores the code of a rotated vector. It overwrites that, and as much of spare.
func (c Codes) Set(row int, rotated, spare []float32) {
	width := len(c.Axis)
	rest, signs := rotated, spare[:width]
	along := Dot(rotated, c.Axis)
	split(rest, signs, c.Axis, along, c.block(row)[column(row):])
	var scale, spread float64
	if squares, magnitudes := float64(Dot(rest, rest)), float64(Dot(rest, signs)); magnitudes > 0 {
		scale = squares / magnitudes
		spread = math.Sqrt(max(0, float64(scale*scale*float64(width))-squares) / float64(width-1))
	}
	// The scan takes the signs' product with the whole query, so the axis's share of that is taken off here.
	along -= float32(float32(scale) * Dot(signs, c.Axis))
	c.setFactors(row, [factors]float32{along, float32(scale), float32(spread)})
}

// splitGo takes the axis out of a vector, and writes the signs of the rest as ±1, and as one byte of each line.
func splitGo(rest, signs, axis []float32, along float32, lines []byte) {
	for line := range len(rest) / 8 {
		var bits uint32
		for bit := range 8 {
			i := 8*line + bit
			rest[i] -= float32(along * axis[i])
			isNegative := math.Float32bits(rest[i]) >> 31
			signs[i], bits = 1-2*float32(isNegative), bits|isNegative<<bit
		}
		lines[line*BlockRows] = byte(bits)
	}
}

// Clear leaves nothing of a row's vector.
func (c Codes) Clear(row int) {
	block := c.block(row)
	for at := column(row); at < len(block)-factorBytes; at += BlockRows {
		block[at] = 0
	}
	c.setFactors(row, [factors]float32{})
}

// Scan finds an upper bound for the query's cosine with each row whose bit is set in masks, which
// has a word for each block, and the highest in each block. The other rows get -Inf, but for
// those of a block with none set, which is not read, and whose upper bounds are left as they were.
func (c Codes) Scan(q *Query, masks []uint32, upperBounds, highest []float32) {
	blocks := c.Blocks[:len(masks)*BlockBytes(len(q.rotated))]
	scan(blocks, q, c.weights(q), masks, upperBounds[:len(masks)*BlockRows], highest[:len(masks)])
}

func (c Codes) weights(q *Query) weights {
	along := Dot(q.rotated, c.Axis)
	across := float32(math.Sqrt(float64(max(0, 1-float32(along*along)) + rounding)))
	return weights{step: q.step, base: q.base, along: along, across: standardErrors * across, rounding: rounding}
}

func (c Codes) setFactors(row int, values [factors]float32) {
	for factor, value := range values {
		binary.LittleEndian.PutUint32(factorIn(c.block(row), factor, row), math.Float32bits(value))
	}
}

func (c Codes) block(row int) []byte {
	size := BlockBytes(len(c.Axis))
	return c.Blocks[row/BlockRows*size:][:size]
}

// column is a row's place in a line. Widening the bytes' sums in AVX2 then puts the rows in order.
func column(row int) int { return row%8*4 + row%BlockRows/8 }

func factorIn(block []byte, factor, row int) []byte {
	return block[len(block)-factorBytes+4*(factor*BlockRows+row%BlockRows):]
}
