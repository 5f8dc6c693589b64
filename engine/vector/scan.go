package vector

import (
	"encoding/binary"
	"math"
)

const (
	// standardErrors is how far an upper bound lies above its estimate. The error is close to
	// normal, so about one cosine in 4,000 is above its upper bound, and then by very little.
	standardErrors = 3.5
	// rounding covers float32's error, here and in the cosine.
	rounding = 1e-5
	// topEntry lets a kernel add four entries of the tables in a byte.
	topEntry = 63
)

// Query is a unit vector made ready for scanning codes.
type Query struct {
	rotated []float32
	// tables has, for each four coordinates, their dot product with each of the 16 patterns of signs,
	// in steps above the least.
	tables []byte
	// pairs has the same for eight coordinates. Only the portable kernel needs it.
	pairs [][256]byte
	// step and base turn a sum of entries into a dot product. base allows for the entries' rounding.
	step, base float32
}

// NewQuery takes a result of Rotation.Apply.
func NewQuery(rotated []float32) *Query {
	var total, widest float32
	for i := 0; i < len(rotated); i += 4 {
		sum := sumOfMagnitudes(rotated[i : i+4])
		total, widest = total+sum, max(widest, sum)
	}
	q := &Query{rotated: rotated, tables: make([]byte, 4*len(rotated)), step: 2 * widest / topEntry}
	if widest > 0 {
		for i := 0; i < len(rotated); i += 4 {
			fillTable((*[16]byte)(q.tables[4*i:]), (*[4]float32)(rotated[i:]), 1/q.step)
		}
	}
	// An entry is off by up to half a step, evenly.
	q.base = float32(standardErrors*q.step*float32(math.Sqrt(float64(len(rotated))/4/12))) - total
	if !hasAVX2 {
		q.pairTables()
	}
	return q
}

func sumOfMagnitudes(values []float32) (sum float32) {
	for _, x := range values {
		sum += math.Float32frombits(math.Float32bits(x) &^ (1 << 31))
	}
	return sum
}

func fillTable(table *[16]byte, x *[4]float32, perStep float32) {
	a, b, c, d := float32(x[0]*perStep), float32(x[1]*perStep), float32(x[2]*perStep), float32(x[3]*perStep)
	least := float32(sumOfMagnitudes(x[:])*perStep) + 0.5
	low, high := [4]float32{a + b, b - a, a - b, -a - b}, [4]float32{c + d, d - c, c - d, -c - d}
	for pattern := range table {
		table[pattern] = byte(int32(least + low[pattern&3] + high[pattern>>2&3])) //nolint:gosec // at most topEntry
	}
}

func (q *Query) pairTables() {
	q.pairs = make([][256]byte, len(q.tables)/32)
	for line := range q.pairs {
		tables := (*[32]byte)(q.tables[32*line:])
		for pattern := range 256 {
			q.pairs[line][pattern] = tables[pattern&15] + tables[16+pattern>>4]
		}
	}
}

// weights is what a kernel multiplies a block's factors by. The assembly knows its layout.
type weights struct{ step, base, along, across, rounding float32 }

func scanGo(blocks []byte, q *Query, w weights, masks []uint32, upperBounds, highest []float32) {
	size := BlockBytes(len(q.rotated))
	for b, mask := range masks {
		highest[b] = float32(math.Inf(-1))
		if mask == 0 {
			continue
		}
		block := blocks[b*size:][:size]
		sums := sumEntries(block, q.pairs)
		for row := range BlockRows {
			upperBound := float32(math.Inf(-1))
			if mask>>row&1 != 0 {
				factor := func(f int) float32 {
					return math.Float32frombits(binary.LittleEndian.Uint32(factorIn(block, f, row)))
				}
				product := float32(float32(sums[column(row)])*w.step) + w.base
				upperBound = float32(product*factor(scaleFactor)) + float32(w.along*factor(alongFactor)) +
					float32(w.across*factor(spreadFactor)) + w.rounding
			}
			upperBounds[b*BlockRows+row] = upperBound
			highest[b] = max(highest[b], upperBound)
		}
	}
}

func sumEntries(block []byte, pairs [][256]byte) (sums [BlockRows]int32) {
	for line := 0; line < len(pairs); line += 4 {
		codes, tables := (*[4 * BlockRows]byte)(block[line*BlockRows:]), (*[4][256]byte)(pairs[line:])
		for i := range sums {
			sums[i] += int32(tables[0][codes[i]]+tables[1][codes[BlockRows+i]]) +
				int32(tables[2][codes[2*BlockRows+i]]+tables[3][codes[3*BlockRows+i]])
		}
	}
	return sums
}
