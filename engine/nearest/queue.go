package nearest

import (
	"math"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"

	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/vector"
)

var negativeInfinity = float32(math.Inf(-1))

// A queue gives the selected slots in order of upper bound. Few are ever taken, so only its blocks are in order.
type queue struct {
	masks       []uint32
	upperBounds []float32
	highest     []float32
	// blocks is a heap by highest.
	blocks []rankedBlock
}

// A rankedBlock is a block's highest upper bound, above its number. As one integer, it is compared with no branch.
type rankedBlock uint64

func rankBlock(number uint32, highest float32) rankedBlock {
	// Flipping the sign of a float, and the rest too if it is negative, puts its bits in order.
	ordered := math.Float32bits(highest)
	ordered ^= -(ordered >> 31) | 1<<31
	return rankedBlock(ordered)<<32 | rankedBlock(number)
}

func (b rankedBlock) number() uint32 { return uint32(b) } //nolint:gosec // the low half is wanted

var spareQueues = sync.Pool{New: func() any { return new(queue) }}

// SearchBytes is the most memory that a search of this many slots takes, but for its results.
func SearchBytes(slots, dimension int) int64 {
	// A batch of vectors is held both as it was read and at length one.
	const perSlot, copies = 5, 2
	return int64(perSlot*slots + copies*min(batchBytes, 4*dimension*min(batchRows, slots)))
}

func resized[T any](buffer []T, length int) []T { return slices.Grow(buffer[:0], length)[:length] }

// newQueue takes the selected slots as a bitmap.
func newQueue(slots int, selected []uint64) *queue {
	q := spareQueues.Get().(*queue)
	blocks := slots / vector.BlockRows
	q.masks = resized(q.masks, blocks)
	q.highest = resized(q.highest, blocks)
	q.upperBounds = resized(q.upperBounds, slots)
	for block := range q.masks {
		q.masks[block] = 0
		if block/2 < len(selected) {
			shift := block % 2 * vector.BlockRows
			q.masks[block] = uint32(selected[block/2] >> shift) //nolint:gosec // half is wanted
		}
	}
	return q
}

// bytesPerCore is the least that is worth waking another core for.
const bytesPerCore = 8 << 20

// scanning counts the goroutines of all scans, so that one takes only cores that the others leave idle.
var scanning atomic.Int64

func (q *queue) scan(segments []vector.Codes, query *vector.Query) {
	var next atomic.Int64
	var left sync.WaitGroup
	left.Add(len(segments))
	work := func() {
		defer scanning.Add(-1)
		for segment := int(next.Add(1)) - 1; segment < len(segments); segment = int(next.Add(1)) - 1 {
			from, to := firstSlot(segment)/vector.BlockRows, firstSlot(segment+1)/vector.BlockRows
			if segments[segment].Blocks != nil {
				upperBounds := q.upperBounds[from*vector.BlockRows:]
				segments[segment].Scan(query, q.masks[from:to], upperBounds, q.highest[from:to])
			}
			left.Done()
		}
	}
	bytes := int64(len(segments) * len(segments[len(segments)-1].Blocks))
	for range min(bytes/bytesPerCore-1, int64(fair.Parallelism())-scanning.Add(1)) {
		scanning.Add(1)
		go work()
	}
	work()
	// The wait is for segments, so a goroutine that never got a core delays nothing.
	left.Wait()
	q.rank()
}

func (q *queue) rank() {
	q.blocks = q.blocks[:0]
	for block, mask := range q.masks {
		if mask != 0 {
			q.blocks = append(q.blocks, rankBlock(uint32(block), q.highest[block]))
		}
	}
	for at := len(q.blocks)/2 - 1; at >= 0; at-- {
		q.sink(at)
	}
}

func (q *queue) sink(at int) {
	blocks, sinking := q.blocks, q.blocks[at]
	for child := 2*at + 1; child < len(blocks); at, child = child, 2*child+1 {
		if child+1 < len(blocks) {
			_, isRightHigher := bits.Sub64(uint64(blocks[child]), uint64(blocks[child+1]), 0)
			child += int(isRightHigher) //nolint:gosec // 0 or 1
		}
		if blocks[child] < sinking {
			break
		}
		blocks[at] = blocks[child]
	}
	blocks[at] = sinking
}

// peek returns the highest upper bound that is left.
func (q *queue) peek() float32 {
	if len(q.blocks) == 0 {
		return negativeInfinity
	}
	return q.highest[q.blocks[0].number()]
}

// pop takes the slot that has it.
func (q *queue) pop() uint32 {
	block := q.blocks[0].number()
	upperBounds := q.upperBounds[block*vector.BlockRows:][:vector.BlockRows]
	row := slices.Index(upperBounds, q.highest[block])
	highest := negativeInfinity
	upperBounds[row] = highest
	for _, upperBound := range upperBounds {
		if upperBound > highest {
			highest = upperBound
		}
	}
	q.highest[block] = highest
	q.blocks[0] = rankBlock(block, highest)
	q.sink(0)
	return block*vector.BlockRows + uint32(row) //nolint:gosec // below BlockRows
}
