package sqlite

import (
	"sync/atomic"

	"crewmemory.dev/warm-operator/engine/store"
)

// replacements tells a put that has replaced a record from a patch, which the stored format does not. For each
// record it has a version after which there has been no such put. Records share these, so that it takes little memory.
// When it errs, a patch is taken for a put, which only costs time.
type replacements [256]atomic.Int64

// reset is for a store that has just been opened at this version.
func (r *replacements) reset(version store.Version) {
	for i := range r {
		r[i].Store(version)
	}
}

// note must come before the commit.
func (r *replacements) note(number int64, version store.Version) { r.of(number).Store(version) }

// isKeptSince is true only if no put has replaced the record after the version.
func (r *replacements) isKeptSince(number int64, version store.Version) bool {
	return r.of(number).Load() <= version
}

func (r *replacements) of(number int64) *atomic.Int64 { return &r[number%int64(len(r))] }
