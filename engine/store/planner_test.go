package store

import (
	"errors"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"crewmemory.dev/warm-operator/engine/record"
)

func key(id string) record.Key { return record.Key{Kind: record.Document, ID: id} }

var noteKey = record.Key{Kind: record.Note, ID: "a"}

// document has a size of 7, plus its text.
func document(id, text string) record.Record {
	return record.Record{Key: key(id), Text: text, Metadata: []byte(`{}`), Vector: []float32{1}}
}

func plannedPut(number int64, id, text string, oldSize int64) PlannedPut {
	r := document(id, text)
	r.Number = number
	return PlannedPut{Record: r, OldSize: oldSize}
}

func replacing(put PlannedPut) PlannedPut {
	put.Replaces = true
	return put
}

func totals(records, bytes int64, version Version, lastNumber int64) Totals {
	return Totals{Usage: Usage{Records: records, Bytes: bytes}, Version: version, LastNumber: lastNumber}
}

// Every case starts from a store at version 5 with two documents and a note. It has yet to erase a third document.
var storedTotals = totals(3, 60, 5, 9)

func storedRows() map[record.Key]Row {
	return map[record.Key]Row{
		key("a"): {Number: 1, Size: 10, MetadataBytes: 2, Live: true},
		key("b"): {Number: 2, Size: 20, MetadataBytes: 9, Live: true},
		noteKey:  {Number: 3, Size: 30, MetadataBytes: 2, Live: true},
		key("x"): {Number: 4, Size: 40, MetadataBytes: 2},
	}
}

func TestPlanner(t *testing.T) {
	empty, longer := []byte(`{}`), []byte(`{"n":1}`)
	for name, c := range map[string]struct {
		batch Batch
		want  Plan
	}{
		"an empty batch keeps the version": {
			Batch{},
			Plan{Totals: storedTotals, Result: Result{Version: 5}},
		},
		"absent and deleted keys are not deleted or patched": {
			Batch{Deletes: []record.Key{key("x"), key("y")}, Patches: []Patch{{key("x"), empty}, {key("y"), empty}}},
			Plan{Totals: storedTotals, Result: Result{Version: 5}},
		},
		"a repeated delete counts once": {
			Batch{Deletes: []record.Key{key("b"), key("a"), key("b")}},
			Plan{
				Deletes: []int64{2, 1}, DeletedKeys: []record.Key{key("b"), key("a")}, ErasesVector: true,
				Totals: totals(1, 30, 6, 9), Result: Result{Version: 6, Deleted: 2},
			},
		},
		"deleting a note erases no vector": {
			Batch{Deletes: []record.Key{noteKey}},
			Plan{
				Deletes: []int64{3}, DeletedKeys: []record.Key{noteKey},
				Totals: totals(2, 30, 6, 9), Result: Result{Version: 6, Deleted: 1},
			},
		},
		"new records take the next numbers, even under a deleted key": {
			Batch{Puts: []record.Record{document("y", ""), document("x", "")}},
			Plan{
				Puts:   []PlannedPut{plannedPut(10, "y", "", 0), plannedPut(11, "x", "", 40)},
				Totals: totals(5, 74, 6, 11), Result: Result{Version: 6},
			},
		},
		"a put keeps the number of the record that it replaces": {
			Batch{Puts: []record.Record{document("b", "123"), document("b", "1")}},
			Plan{
				Puts: []PlannedPut{
					replacing(plannedPut(2, "b", "123", 20)), replacing(plannedPut(2, "b", "1", 10)),
				},
				ErasesVector: true,
				Totals:       totals(3, 48, 6, 9), Result: Result{Version: 6},
			},
		},
		"a put after a delete takes a new number": {
			Batch{Deletes: []record.Key{key("a")}, Puts: []record.Record{document("a", "")}},
			Plan{
				Deletes: []int64{1}, DeletedKeys: []record.Key{key("a")},
				Puts: []PlannedPut{plannedPut(10, "a", "", 10)}, ErasesVector: true,
				Totals: totals(3, 57, 6, 10), Result: Result{Version: 6, Deleted: 1},
			},
		},
		"an insert of a present key only gives its number": {
			Batch{Inserts: []record.Record{document("b", "")}},
			Plan{Totals: storedTotals, Result: Result{Version: 5, Numbers: []int64{2}}},
		},
		"inserts follow puts, and the first of a key wins": {
			Batch{
				Puts:    []record.Record{document("y", "")},
				Inserts: []record.Record{document("z", ""), document("y", "late"), document("z", "late")},
			},
			Plan{
				Puts:   []PlannedPut{plannedPut(10, "y", "", 0), plannedPut(11, "z", "", 0)},
				Totals: totals(5, 74, 6, 11), Result: Result{Version: 6, Inserted: 1, Numbers: []int64{11, 10, 11}},
			},
		},
		"each patch changes the size by its metadata, and erases no vector": {
			Batch{Patches: []Patch{{key("b"), empty}, {key("b"), longer}}},
			Plan{
				Patches: []PlannedPatch{{key("b"), 2, empty, 13}, {key("b"), 2, longer, 18}},
				Totals:  totals(3, 58, 6, 9), Result: Result{Version: 6, Patched: 2},
			},
		},
		"patches come last": {
			Batch{
				Deletes: []record.Key{noteKey},
				Inserts: []record.Record{document("y", "")},
				Patches: []Patch{{noteKey, longer}, {key("y"), longer}},
			},
			Plan{
				Deletes: []int64{3}, DeletedKeys: []record.Key{noteKey},
				Puts:    []PlannedPut{plannedPut(10, "y", "", 0)},
				Patches: []PlannedPatch{{key("y"), 10, longer, 12}},
				Totals:  totals(3, 42, 6, 10),
				Result:  Result{Version: 6, Deleted: 1, Patched: 1, Inserted: 1, Numbers: []int64{10}},
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			// A back end reads only the rows of the batch's keys.
			stored, rows := storedRows(), map[record.Key]Row{}
			for key := range c.batch.Keys() {
				rows[key] = stored[key]
			}
			got, err := NewPlanner(storedTotals, 6).Plan(c.batch, rows)
			if diff := cmp.Diff(c.want, got, cmpopts.EquateEmpty()); err != nil || diff != "" {
				t.Errorf("error %v, (-want +got):\n%s", err, diff)
			}
		})
	}
}

func TestTheQuotaRefusesOnlyGrowthPastIt(t *testing.T) {
	add := []record.Record{document("y", "")}
	for name, c := range map[string]struct {
		batch Batch
		want  error
	}{
		"up to the limits":    {Batch{Puts: add, Quota: Quota{Records: 4, Bytes: 67}}, nil},
		"one record too many": {Batch{Inserts: add, Quota: Quota{Records: 3}}, record.ErrQuota},
		"one byte too many":   {Batch{Puts: add, Quota: Quota{Bytes: 66}}, record.ErrQuota},
		"a patch that grows": {
			Batch{Patches: []Patch{{key("a"), []byte(`{ }`)}}, Quota: Quota{Bytes: 60}}, record.ErrQuota,
		},
		"no growth while over the limits": {
			Batch{Deletes: []record.Key{key("a")}, Puts: add, Quota: Quota{Records: 1, Bytes: 1}}, nil,
		},
	} {
		if _, err := NewPlanner(storedTotals, 6).Plan(c.batch, storedRows()); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestPlanningInPartsGivesTheSameOutcome(t *testing.T) {
	batch := Batch{
		Deletes: []record.Key{key("a"), key("y"), key("b"), key("a")},
		Inserts: []record.Record{document("a", "")},
		Quota:   Quota{Records: 1},
	}
	whole, err := NewPlanner(storedTotals, 6).Plan(batch, storedRows())
	if err != nil {
		t.Fatal(err)
	}
	for maxDeletes := 1; maxDeletes <= len(batch.Deletes); maxDeletes++ {
		planner, rows := NewPlanner(storedTotals, 6), storedRows()
		var last Plan
		var deleted []int64
		for part := range batch.Parts(maxDeletes) {
			last, err = planner.Plan(part, rows)
			if err != nil || len(part.Deletes) > maxDeletes {
				t.Fatalf("a part has %d of %d deletes: %v", len(part.Deletes), maxDeletes, err)
			}
			deleted = append(deleted, last.Deletes...)
		}
		endsTheSame := last.Totals == whole.Totals && cmp.Equal(last.Result, whole.Result)
		if !endsTheSame || !slices.Equal(deleted, whole.Deletes) {
			t.Errorf("parts of %d: deleted %v and ended with %+v, want %+v", maxDeletes, deleted, last, whole)
		}
	}
}
