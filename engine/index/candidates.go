package index

import (
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/keyword"
	"crewmemory.dev/warm-operator/engine/rank"
)

const (
	// nearlyBest is the share of the best score for words with which a document counts as matching them about as well.
	nearlyBest = 0.8
	// keptVectors is the most vectors that a recall holds: those of the first of two lists, and
	// of the newest matches and the leaders' neighbours.
	keptVectors = 2*rank.Depth + rank.Leaders + 4*rank.Leaders
)

// candidates is the documents that one recall will rank.
type candidates struct {
	rows     *rowTable
	metadata *metadataIndex
	selected []uint64
	// timeKey and numberKey may be empty.
	timeKey, numberKey string

	bySlot map[uint32]*candidate
}

type candidate struct {
	rank.Candidate
	ref         Ref
	keepsVector bool
}

func newCandidates(d *Documents, selected []uint64, timeKey, numberKey string) *candidates {
	return &candidates{
		rows: &d.rows, metadata: &d.metadata, selected: selected, timeKey: timeKey, numberKey: numberKey,
		bySlot: make(map[uint32]*candidate, keptVectors),
	}
}

func (c *candidates) slots() []uint32 { return slices.Collect(maps.Keys(c.bySlot)) }

// addByWords adds the best matches. If more than those match about as well, as a year of
// daily reports would, it adds the newest of them too.
func (c *candidates) addByWords(scores *keyword.Scores, depth int) {
	best := bestByWords(c.rows, scores, depth)
	slots := make([]uint32, len(best))
	for i, hit := range best {
		slots[i] = hit.slot
	}
	c.addList(slots)
	if c.timeKey == "" || len(best) < depth || best[depth-1].Score < nearlyBest*best[0].Score {
		return
	}
	dense := make([]uint64, len(c.selected))
	for slot, score := range scores.All() {
		if score >= nearlyBest*best[0].Score {
			dense[slot/64] |= 1 << (slot % 64)
		}
	}
	p := pager{rows: c.rows, metadata: c.metadata, selected: roaring.FromDense(dense, false)}
	// Other strings sort above the timestamps, and no id is above this one.
	pastStrings := Position{Rank: filter.AboveTimestamps, ID: "\xff"}
	newest := Listing{Sort: &Sort{Key: c.timeKey, Descending: true}, After: pastStrings, Limit: rank.Leaders}
	for _, entry := range p.page(newest) {
		if at, _ := entry.Rank.Time(); !at.IsZero() {
			slot, _ := c.rows.slotOfID(entry.ID)
			c.add(slot).keepsVector = true
		}
	}
}

// addList adds slots that are in order of merit, and the neighbours of the first few.
func (c *candidates) addList(slots []uint32) {
	neighbours := newNeighbourFinder(c.rows, c.selected)
	for i, slot := range slots {
		added := c.add(slot)
		added.keepsVector = added.keepsVector || i < rank.Depth
		if i >= rank.Leaders || added.IsLeader || added.Time.IsZero() {
			continue
		}
		added.IsLeader = true
		added.Neighbours = neighbours.of(slot)
		for _, neighbour := range added.Neighbours {
			c.add(neighbour).keepsVector = true
		}
	}
}

func (c *candidates) add(slot uint32) *candidate {
	if known := c.bySlot[slot]; known != nil {
		return known
	}
	r := c.rows.at(slot)
	added := &candidate{Candidate: rank.Candidate{ID: r.id(), Slot: slot}, ref: r.ref()}
	added.Time, _ = c.valueIn(r, c.timeKey).Time()
	number, _ := c.valueIn(r, c.numberKey).Float()
	added.Number = min(max(number, 0), 1)
	c.bySlot[slot] = added
	return added
}

func (c *candidates) valueIn(r *row, key string) (value filter.Value) {
	if f := c.metadata.fields[key]; f != nil && key != "" {
		value, _ = c.metadata.valueIn(r, f)
	}
	return value
}
