package tenant

import (
	"context"
	"fmt"
	"slices"

	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// MaxPatched is the most documents that one patch may select.
const MaxPatched = 1000

// WriteOptions are the conditions of a write.
type WriteOptions struct {
	Quota Quota
	// IdempotencyRecord may be nil.
	Idempotency *IdempotencyRecord
}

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

// Write makes all of a change or none, and returns once it is durable.
func (t Tenant) Write(ctx context.Context, change Change, terms WriteOptions) (Result, error) {
	for i, document := range change.Puts {
		if err := document.Validate(t.registry.config.Space.Dimension); err != nil {
			return Result{}, fmt.Errorf("document %d: %w", i, err)
		}
	}
	selection := change.Delete
	readsIndex := selection != nil && (selection.Filter != nil || selection.IDs == nil)
	return t.write(ctx, terms, readsIndex || len(change.Required.IDs) > 0, func(r *resident) (store.Batch, error) {
		batch := store.Batch{Puts: change.Puts}
		if err := r.require(ctx, change.Required); err != nil {
			return batch, err
		}
		if readsIndex {
			chosen, err := r.chooseSelected(ctx, *selection)
			batch.Deletes = chosen.keys()
			return batch, err
		} else if selection != nil {
			for _, id := range selection.IDs {
				batch.Deletes = append(batch.Deletes, documentKey(id))
			}
		}
		return batch, nil
	})
}

// require must run alone, or a delete could come between it and the commit.
func (r *resident) require(ctx context.Context, required Selection) error {
	if len(required.IDs) == 0 {
		return nil
	}
	chosen, err := r.chooseSelected(ctx, required)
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

func (r *resident) chooseSelected(ctx context.Context, selection Selection) (choice, error) {
	return r.choose(ctx, func(x *index.Index) []index.Ref { return x.Selected(selection) })
}

// Patch changes the metadata of all the selected documents or none, and leaves their text and vectors.
func (t Tenant) Patch(ctx context.Context, patch Patch, terms WriteOptions) (Result, error) {
	if err := record.ValidateMetadata(patch.Set); err != nil {
		return Result{}, fmt.Errorf("set: %w", err)
	}
	return t.write(ctx, terms, true, func(r *resident) (batch store.Batch, err error) {
		documents, err := t.readAlone(ctx, Include{}, int64(len(patch.Set)), func() (choice, error) {
			chosen, err := r.chooseSelected(ctx, patch.Selection)
			if len(chosen.refs) > MaxPatched {
				err = record.Invalidf("the patch selects %d documents; the limit is %d", len(chosen.refs), MaxPatched)
			}
			return chosen, err
		})
		for i, document := range documents {
			metadata := filter.Patch(document.Metadata, patch.Set, patch.Unset)
			if err := record.ValidateMetadata(metadata); err != nil {
				return batch, fmt.Errorf("after the patch, a document's %w", err)
			}
			batch.Patches = append(batch.Patches, store.Patch{Key: document.Key, Metadata: metadata})
			documents[i] = record.Record{} // the loan does not cover both copies
		}
		return batch, err
	})
}
