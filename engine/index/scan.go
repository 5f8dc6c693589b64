package index

import "crewmemory.dev/warm-operator/engine/nearest"

// A changeGuard tells whether rows have been put or removed since a search began. A patch changes no vector, so
// it does not count.
type changeGuard struct {
	rows *rowTable
	// changes and newest are the table's, from that time.
	changes, newest int64
	// hasConflict means that the search has met a row that has changed since.
	hasConflict bool
}

func newChangeGuard(rows *rowTable) *changeGuard {
	return &changeGuard{rows: rows, changes: rows.changes, newest: rows.newest}
}

func (g *changeGuard) areUnchanged(slots ...uint32) bool {
	if g.rows.changes != g.changes {
		for _, slot := range slots {
			found := g.rows.atOrNil(slot)
			if found == nil || (found.version > g.newest && *g.rows.lastCleared(slot) > g.changes) {
				g.hasConflict = true
			}
		}
	}
	return !g.hasConflict
}

// A scan is a nearest.Search that asks for vectors by their records' numbers, and notices changed rows.
type scan struct {
	guard   *changeGuard
	vectors *nearest.Search
	needed  []uint32
}

// Advance is that of a VectorSearch.
func (s *scan) Advance(vectors [][]float32) (numbers []int64, isCurrent bool) {
	if !s.guard.areUnchanged(s.needed...) {
		return nil, false
	}
	s.needed = s.vectors.Advance(vectors)
	if !s.guard.areUnchanged(s.needed...) {
		return nil, false
	}
	for _, slot := range s.needed {
		numbers = append(numbers, s.guard.rows.at(slot).number)
	}
	return numbers, true
}

// Close frees the search's memory.
func (s *scan) Close() { s.vectors.Close() }
