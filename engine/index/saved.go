package index

import (
	"hash/fnv"

	"crewmemory.dev/warm-operator/engine/nearest"
)

// stamp tells the versions of a record apart. It covers the id too, since two copies of one store
// can go on to give the same number and version to different records.
func stamp(id string, version int64) int64 {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(id))        // a hash never fails
	return int64(hash.Sum64()) ^ version //nolint:gosec // the bits are wanted
}

// SavePlan describes the codes that there are to save, and encodes them.
type SavePlan struct {
	// Segments is 0 if there are too few codes to be worth saving, or too many gaps
	// between them, which loading would keep.
	Segments     int
	Bytes, Codes int64
	// CodesMade counts the codes that the index has ever made. Restored ones do not count.
	CodesMade int64
	// Patches counts the patches that it has ever applied to documents whose codes are saved.
	Patches int64

	documents *Documents
}

// PlanSave reads the documents, and returns a plan for saving their codes.
func PlanSave(d *Documents) SavePlan {
	segments := d.vectors.Codec().Segments()
	if d.Len() <= nearest.FirstSaved || d.Len()+nearest.FirstSaved < d.vectors.Slots()/4*3 {
		segments = 0
	}
	return SavePlan{
		Segments:  segments,
		Bytes:     int64(segments * d.vectors.Codec().SegmentBytes()),
		Codes:     int64(d.Len()),
		CodesMade: d.codesMade,
		Patches:   d.patches,
		documents: d,
	}
}

// AppendSegment appends one segment. It reads the index, which may change between calls.
func (p SavePlan) AppendSegment(data []byte, storeID string, segment int) []byte {
	return p.documents.vectors.Codec().Append(data, storeID, segment, func(slot uint32) nearest.Label {
		if r := p.documents.rows.atOrNil(slot); r != nil {
			return nearest.Label{Number: r.number, Stamp: stamp(r.id(), r.version)}
		}
		return nearest.Label{}
	})
}
