package index

import (
	"crewmemory.dev/warm-operator/engine/nearest"
	"crewmemory.dev/warm-operator/engine/record"
)

// Estimate forecasts the Footprint of an index of some records, in constant memory: it indexes
// them a part at a time, without their vectors. A value that several parts share counts in each.
type Estimate struct {
	cache     *nearest.Cache
	part      Documents
	documents int
	// counted is for the notes, and the parts before this one.
	counted int64
}

// NewEstimate returns the estimate for no records. It puts nothing in the cache.
func NewEstimate(cache *nearest.Cache) *Estimate {
	return &Estimate{cache: cache, part: newDocuments(cache)}
}

// Add counts one more record.
func (e *Estimate) Add(p Parsed) {
	const partBytes = 1 << 20
	if p.Kind == record.Note {
		e.counted += p.note.footprint()
		return
	}
	e.documents++
	e.part.putWithoutVector(e.part.rows.freeSlot(), &p)
	if full := e.part.footprint(); full >= partBytes {
		e.counted += full
		e.part = newDocuments(e.cache)
	}
}

// Footprint is the forecast so far.
func (e *Estimate) Footprint() int64 {
	return e.counted + e.part.footprint() + e.part.vectors.Footprint(e.documents)
}
