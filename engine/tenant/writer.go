package tenant

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// MaxPatched is the most documents that one patch may select.
const MaxPatched = 1000

// Change deletes the selected documents, if Delete is set, and then adds or replaces Puts.
type Change struct {
	// Required must select each of its IDs just before, or the change is refused.
	Required Selection
	Delete   *Selection
	Puts     []record.Record
}

// Patch removes the keys Unset from the selected documents' metadata, and gives it the members of Set.
type Patch struct {
	Selection
	// Set is a compact JSON object.
	Set   []byte
	Unset []string
}

// isTouchOf reports whether the patch only sets timestamps over timestamps, which is how clients of 0.2.0 touch.
func (p Patch) isTouchOf(documents []record.Record) bool {
	set := timestampsOf(p.Set)
	if fields, _ := filter.ParseFields(p.Set); len(set) < len(fields) || len(p.Unset) > 0 {
		return false
	}
	for _, document := range documents {
		held := timestampsOf(document.Metadata)
		for key := range set {
			if held[key] == "" {
				return false
			}
		}
	}
	return true
}

// timestampsOf returns the members of a JSON object that are timestamps, as they are spelled.
func timestampsOf(object []byte) map[string]string {
	fields, _ := filter.ParseFields(object) // a request or a load has checked it
	timestamps := map[string]string{}
	for _, field := range fields {
		if spelling, isTimestamp := field.Value.Spelling(); isTimestamp {
			timestamps[field.Key] = spelling
		}
	}
	return timestamps
}

// Writer is the part of a Tenant that changes documents.
type Writer struct{ request request }

// Write makes all of a change or none, and returns once it is durable.
func (w Writer) Write(ctx context.Context, change Change, options WriteOptions) (Result, error) {
	for i, document := range change.Puts {
		if err := document.Validate(w.request.resources.Space.Dimension); err != nil {
			return Result{}, fmt.Errorf("document %d: %w", i, err)
		}
	}
	// A delete that only lists ids does not depend on what is stored.
	deletesByIndex := change.Delete != nil && (change.Delete.Filter != nil || change.Delete.IDs == nil)
	selected := target{documents: change.Delete}
	makeBatch := func(o *Open) (store.Batch, error) {
		batch := store.Batch{Puts: change.Puts}
		if err := checkRequired(ctx, o, change.Required); err != nil {
			return batch, err
		}
		if deletesByIndex {
			chosen, err := chooseSelected(ctx, o, *change.Delete)
			batch.Deletes = chosen.keys()
			if err == nil && !options.keepsOld() {
				batch.Purges, _, err = selected.findKept(ctx, o)
			}
			return batch, err
		}
		if change.Delete != nil {
			batch.Deletes = documentKeys(change.Delete.IDs)
		}
		return batch, nil
	}
	plan := writePlan{makeBatch: makeBatch, isConditional: deletesByIndex || len(change.Required.IDs) > 0}
	// A change that also stores documents is a save that supersedes what it has seen. It must not wait for a search.
	if deletesByIndex && len(change.Puts) == 0 && !options.keepsOld() {
		plan.findCopies = func(o *Open) ([]record.Key, error) {
			copies, err := w.request.findReplaced(ctx, o, selected)
			return copies.keys, err
		}
	}
	if deletesByIndex {
		plan.reserve = func(o *Open) error { return w.request.reserveToDelete(ctx, o, *change.Delete) }
	}
	return w.request.write(ctx, options, plan)
}

// Patch changes the metadata of all the selected documents or none, and leaves their text and vectors.
func (w Writer) Patch(ctx context.Context, patch Patch, options WriteOptions) (Result, error) {
	if err := record.ValidateMetadata(patch.Set); err != nil {
		return Result{}, fmt.Errorf("set: %w", err)
	}
	f := w.request.fetcher(Include{})
	const perJournalled = 512 // what the commit takes to record a change
	f.extraBytes = int64(len(patch.Set)) + perJournalled
	choose := func(o *Open) (choice, error) {
		if err := w.request.reserve(ctx, o, patch.Selection, noMore); err != nil {
			return choice{}, err
		}
		var count int
		chosen, err := o.choose(ctx, record.Document, func(x *index.Index) (refs []index.Ref) {
			refs, count = x.Documents().SelectedUpTo(patch.Selection, MaxPatched)
			return refs
		})
		if count > MaxPatched {
			err = record.Invalidf("the patch selects %d documents; the limit is %d", count, MaxPatched)
		}
		return chosen, err
	}
	var isTouch bool
	makeBatch := func(o *Open) (batch store.Batch, err error) {
		documents, err := f.chooseAndFetchLocked(ctx, o, choose)
		if err != nil {
			return batch, err
		}
		batch.IsRewrite = true
		isTouch = patch.isTouchOf(documents)
		for i, document := range documents {
			metadata := filter.Patch(document.Metadata, patch.Set, patch.Unset)
			if err := record.ValidateMetadata(metadata); err != nil {
				return batch, fmt.Errorf("after the patch, a document's %w", err)
			}
			batch.IsRewrite = batch.IsRewrite && len(metadata) <= len(document.Metadata)
			batch.Patches = append(batch.Patches, store.Patch{Key: document.Key, Metadata: metadata})
			documents[i] = record.Record{} // the reservation does not cover both copies
		}
		return batch, nil
	}
	plan := writePlan{makeBatch: makeBatch, isConditional: true, isTouch: func() bool { return isTouch }}
	return w.request.write(ctx, options, plan)
}

// CheckWrite returns the error that adding one small document would get now, or nil. It writes nothing and
// makes no store. It asks about memory, the quota and the disk in the order in which a write meets them.
func (w Writer) CheckWrite(ctx context.Context, quota Quota) error {
	resources := w.request.resources
	sample := []record.Record{smallDocument(resources.Space.Dimension)}
	err := w.request.use(ctx, func(o *Open) error {
		growth, err := o.growthOf(ctx, store.Batch{Puts: sample})
		if err != nil {
			return err
		}
		// The keywords do not count, since a write that needs their memory drops them.
		return resources.Memory.CheckFits(budget.ForWrites, o.memory.charged(budget.ForIndex)+growth)
	})
	if err != nil {
		return err
	}
	added := usageOf(sample)
	held, err := w.request.usage(ctx)
	if err != nil {
		return err
	}
	grown := Usage{Records: held.Records + added.Records, Bytes: held.Bytes + added.Bytes}
	if err := quota.Check(held, grown); err != nil {
		return err
	}
	return resources.Backend.CheckRoom(ctx, w.request.id, added.Bytes)
}

func documentKey(id string) record.Key { return record.Key{Kind: record.Document, ID: id} }

func documentKeys(ids []string) []record.Key {
	keys := make([]record.Key, len(ids))
	for i, id := range ids {
		keys[i] = documentKey(id)
	}
	return keys
}

func chooseSelected(ctx context.Context, o *Open, selection Selection) (choice, error) {
	return o.choose(ctx, record.Document, func(x *index.Index) []index.Ref { return x.Documents().Selected(selection) })
}

// checkRequired is for a conditional write. In any other, a delete could come between it and the commit.
func checkRequired(ctx context.Context, o *Open, required Selection) error {
	if len(required.IDs) == 0 {
		return nil
	}
	chosen, err := chooseSelected(ctx, o, required)
	if err != nil {
		return err
	}
	for _, id := range required.IDs {
		if !slices.ContainsFunc(chosen.refs, func(ref index.Ref) bool { return ref.ID == id }) {
			return fmt.Errorf("%w: %q", record.ErrMissing, id)
		}
	}
	return nil
}

// smallDocument has 1 KiB beside its vector. It counts as new, since no stored id has control characters.
func smallDocument(dimension int) record.Record {
	const idBytes, textBytes, metadataBytes = 32, 480, 512
	return record.Record{
		Key:      documentKey(strings.Repeat("\x00", idBytes)),
		Text:     strings.Repeat("x", textBytes),
		Metadata: []byte(`{"k":"` + strings.Repeat("x", metadataBytes-len(`{"k":""}`)) + `"}`),
		Vector:   make([]float32, dimension),
	}
}
