// Package index is one tenant's records in memory: its documents' vectors, an inverted
// index of their metadata, and a list of its notes. It holds no text. Any number of
// readers may use it at once, but not while it is being changed.
package index

import (
	"fmt"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/google/btree"

	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/vector"
)

const treeDegree = 32

// Ref names a record, and says how many bytes fetching it takes.
type Ref struct {
	ID string
	// Size is as record.Record.Size has it.
	Size int64
}

// A row is a document. Bitmaps know it by its slot, which is reused once it has gone.
type row struct {
	Ref
	number int64
	slot   uint32
	unit   []float32
	terms  []*term
}

// Index holds the records of one tenant. Its queries are of documents, but for those of Notes.
type Index struct {
	rows      []*row // by slot
	freeSlots []uint32
	live      *roaring.Bitmap
	byID      *btree.BTreeG[*row]
	byNumber  map[int64]*row
	fields    map[string]*field
	// spareNodes is shared, or each field's trees would allocate a list of their own.
	spareNodes *btree.FreeListG[*term]
	footprint  int64
	notes      Notes
}

// New returns an empty index.
func New() *Index {
	return &Index{
		live:       roaring.New(),
		byID:       btree.NewG(treeDegree, func(a, b *row) bool { return a.ID < b.ID }),
		byNumber:   map[int64]*row{},
		fields:     map[string]*field{},
		spareNodes: btree.NewFreeListG[*term](0),
	}
}

// Len is the number of documents.
func (x *Index) Len() int { return len(x.byNumber) }

// Notes returns the tenant's notes.
func (x *Index) Notes() *Notes { return &x.notes }

// Put adds a record, or replaces a document.
func (x *Index) Put(r record.Record) error {
	if r.Kind == record.Note {
		return x.notes.put(r)
	}
	fields, err := filter.ParseFields(r.Metadata)
	if err != nil {
		return fmt.Errorf("%w: the metadata of record %d is not a JSON object", record.ErrDamaged, r.Number)
	}
	if old, found := x.find(r.ID); found {
		x.Remove(old.number)
	}
	added := &row{Ref: Ref{ID: r.ID, Size: r.Size()}, number: r.Number, slot: x.takeSlot(), unit: vector.Unit(r.Vector)}
	x.rows[added.slot], x.byNumber[r.Number] = added, added
	x.byID.ReplaceOrInsert(added)
	x.live.Add(added.slot)
	x.footprint += rowFootprint(r.ID, len(r.Vector))
	x.post(added, fields)
	return nil
}

// Remove drops the record with this number, if there is one.
func (x *Index) Remove(number int64) {
	removed, found := x.byNumber[number]
	if !found {
		x.notes.remove(number)
		return
	}
	x.unpost(removed)
	x.footprint -= rowFootprint(removed.ID, len(removed.unit))
	x.live.Remove(removed.slot)
	x.byID.Delete(removed)
	delete(x.byNumber, number)
	x.rows[removed.slot], x.freeSlots = nil, append(x.freeSlots, removed.slot)
}

// Lookup returns the document with this id. If there is none, the Ref has only the id.
func (x *Index) Lookup(id string) (Ref, bool) {
	if r, found := x.find(id); found {
		return r.Ref, true
	}
	return Ref{ID: id}, false
}

func (x *Index) find(id string) (*row, bool) { return x.byID.Get(&row{Ref: Ref{ID: id}}) }

func (x *Index) takeSlot() uint32 {
	if last := len(x.freeSlots) - 1; last >= 0 {
		slot := x.freeSlots[last]
		x.freeSlots = x.freeSlots[:last]
		return slot
	}
	x.rows = append(x.rows, nil)
	return uint32(len(x.rows) - 1) //nolint:gosec // four billion rows would need terabytes
}
