// Package index is one tenant's documents in memory: what a search or a filter needs,
// and no text. It is not safe for use while it is being changed.
package index

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"

	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/vector"
)

// Selection picks the documents that match Filter and, unless IDs is nil, have one of IDs.
type Selection struct {
	Filter filter.Filter
	IDs    []string
}

// Hit is a document found by Search.
type Hit struct {
	ID     string
	Cosine float32
}

type row struct {
	id     string
	number int64
	size   int64
	unit   []float32
	fields filter.Fields
}

// Index holds the documents of one tenant.
type Index struct {
	rows     []row
	byID     map[string]int
	byNumber map[int64]int
	bytes    int64
}

// New returns an empty index.
func New() *Index {
	return &Index{byID: map[string]int{}, byNumber: map[int64]int{}}
}

// Len is the number of documents.
func (x *Index) Len() int { return len(x.rows) }

// Bytes is the sum of the documents' sizes.
func (x *Index) Bytes() int64 { return x.bytes }

// Put adds or replaces a document. It ignores other kinds of record.
func (x *Index) Put(r record.Record) error {
	if r.Kind != record.Document {
		return nil
	}
	fields, err := filter.ParseFields(r.Metadata)
	if err != nil {
		return fmt.Errorf("%w: the metadata of record %d is not a JSON object", record.ErrDamaged, r.Number)
	}
	if at, found := x.byID[r.ID]; found {
		x.Remove(x.rows[at].number)
	}
	x.byID[r.ID], x.byNumber[r.Number] = len(x.rows), len(x.rows)
	x.rows = append(x.rows, row{id: r.ID, number: r.Number, size: r.Size(), unit: vector.Unit(r.Vector), fields: fields})
	x.bytes += r.Size()
	return nil
}

// Remove drops the document with this number, if there is one.
func (x *Index) Remove(number int64) {
	at, found := x.byNumber[number]
	if !found {
		return
	}
	last := len(x.rows) - 1
	removed, moved := x.rows[at], x.rows[last]
	x.rows[at], x.byID[moved.id], x.byNumber[moved.number] = moved, at, at
	x.rows = slices.Delete(x.rows, last, last+1)
	delete(x.byID, removed.id)
	delete(x.byNumber, number)
	x.bytes -= removed.size
}

// IDs returns the ids of the selected documents in ascending byte order.
func (x *Index) IDs(selection Selection) []string {
	var ids []string
	for r := range x.selected(selection) {
		ids = append(ids, r.id)
	}
	slices.Sort(ids)
	return ids
}

// Search scans the selected documents and returns the k nearest to query, best
// first and with ties in id order. k must be positive.
func (x *Index) Search(query []float32, k int, selection Selection) []Hit {
	unit := vector.Unit(query)
	var best []Hit
	for r := range x.selected(selection) {
		hit := Hit{ID: r.id, Cosine: vector.Cosine(unit, r.unit)}
		if len(best) == k {
			if rank(hit, best[k-1]) > 0 {
				continue
			}
			best = best[:k-1]
		}
		at, _ := slices.BinarySearchFunc(best, hit, rank)
		best = slices.Insert(best, at, hit)
	}
	return best
}

func rank(a, b Hit) int {
	return cmp.Or(cmp.Compare(b.Cosine, a.Cosine), strings.Compare(a.ID, b.ID))
}

func (x *Index) selected(selection Selection) iter.Seq[*row] {
	return func(yield func(*row) bool) {
		offer := func(at int) bool {
			return !selection.Filter.Matches(x.rows[at].fields) || yield(&x.rows[at])
		}
		if selection.IDs == nil {
			for at := range x.rows {
				if !offer(at) {
					return
				}
			}
		}
		for _, id := range slices.Compact(slices.Sorted(slices.Values(selection.IDs))) {
			if at, found := x.byID[id]; found && !offer(at) {
				return
			}
		}
	}
}
