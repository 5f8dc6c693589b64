package tenant

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"crewmemory.dev/warm-operator/engine/archive"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// MaxReplaced bounds the replaced stores that a tenant keeps, as no quota counts them.
const MaxReplaced = 10

// ErrTransferBusy means that an export, an import or a restore has given way to another.
var ErrTransferBusy = fmt.Errorf("%w: another export or import is under way; try again", record.ErrBusy)

// Transfers is the part of a Tenant that copies and swaps whole stores. Only Merge needs the index. The
// others do not open the tenant, and work on one that is too large or too damaged to load.
type Transfers struct{ request request }

// Export writes one version of the tenant as a file. It returns ErrNoStore if there is no store.
func (t Transfers) Export(ctx context.Context, download Download) error {
	e := &exporter{request: t.request, download: download, pipe: t.request.resources.Backend.Spool(t.request.id)}
	err := func() (err error) {
		// This waits outside the transfer, so that a client that has stalled holds up no erasure.
		defer func() { err = cmp.Or(err, e.wait()) }()
		return t.withTransfer(ctx, e.run)
	}()
	if e.sent != nil && errors.Is(err, record.ErrBusy) {
		t.request.resources.Log.Warn("an export was cut short", "tenant", t.request.id, "cause", err)
	}
	return err
}

// Upload begins to read a file. Its next returns the records, whose numbers must rise, any history, and then io.EOF.
// Both must stop waiting for the client when ctx ends.
type Upload func(ctx context.Context) (next func() (archive.Item, error), err error)

// Import gives the tenant a new store, with all of a file's records and its history, or leaves it as it is.
// The present store serves until then.
func (t Transfers) Import(ctx context.Context, upload Upload, quota Quota, replace bool) (swap Swap, err error) {
	err = t.withUpload(ctx, upload, func(ctx context.Context, next func() (archive.Item, error)) error {
		if err := t.checkMayImport(ctx, replace); err != nil {
			return err
		}
		return t.withDraft(ctx, func(draft store.Draft) (err error) {
			im := newImporter(t.request.resources, quota)
			if err := im.fill(ctx, draft, next, newHistoryImporter(im, draft).add); err != nil {
				return err
			}
			swap, err = t.swap(func() (Swap, error) { return draft.Publish(ctx, replace) })
			return err
		})
	})
	return swap, err
}

// Merge adds a file's records, except those whose key the tenant has, and none of its history. It adds none unless
// the file is whole and there is room for all. If it fails after that, it counts what it has added. Calling it again
// adds the rest.
func (t Transfers) Merge(ctx context.Context, upload Upload, options WriteOptions) (merged Merged, err error) {
	err = t.withUpload(ctx, upload, func(ctx context.Context, next func() (archive.Item, error)) error {
		return t.withDraft(ctx, func(draft store.Draft) (err error) {
			importer := newImporter(t.request.resources, options.Quota)
			m := &merger{request: t.request, options: options, importer: importer}
			if merged, err = m.run(ctx, draft, next); err != nil {
				merged.Added = m.added
			}
			return err
		})
	})
	return merged, err
}

// withUpload runs work in a transfer, which it tells how long the client keeps it waiting.
func (t Transfers) withUpload(
	ctx context.Context, upload Upload, work func(ctx context.Context, next func() (archive.Item, error)) error,
) error {
	return t.withTransfer(ctx, func(ctx context.Context, transfer Transfer) (err error) {
		var next func() (archive.Item, error)
		transfer.AwaitClient(func() int64 {
			next, err = upload(ctx)
			return 0
		})
		if err != nil {
			return err
		}
		return work(ctx, func() (incoming archive.Item, err error) {
			transfer.AwaitClient(func() int64 {
				incoming, err = next()
				return incoming.Size() + int64(len(incoming.History))
			})
			return incoming, err
		})
	})
}

// withDraft runs work on a new draft, and erases that unless work has published it.
func (t Transfers) withDraft(ctx context.Context, work func(store.Draft) error) error {
	resources := t.request.resources
	draft, err := resources.Backend.Draft(ctx, t.request.id, resources.Space)
	if err != nil {
		return err
	}
	defer func() {
		if err := draft.Close(); err != nil {
			resources.Log.Error("cannot clear up after an import", "tenant", t.request.id, "error", err)
		}
	}()
	return work(draft)
}

// checkMayImport refuses at its start an upload that would be refused at its end.
func (t Transfers) checkMayImport(ctx context.Context, replace bool) error {
	held, err := t.request.usage(ctx)
	isRefused := errors.Is(err, record.ErrDamaged) || errors.Is(err, record.ErrIncompatible)
	switch {
	case err != nil && !isRefused:
		return err
	case held.Records == 0 && !isRefused:
		return nil
	case !replace:
		return record.ErrNotEmpty
	}
	kept, err := t.Replaced(ctx)
	if len(kept) >= MaxReplaced {
		return fmt.Errorf("%w: the tenant already keeps %d replaced stores, each for a day; discard one",
			record.ErrQuota, len(kept))
	}
	return err
}

// Replaced lists the stores that the tenant can have back, newest first.
func (t Transfers) Replaced(ctx context.Context) ([]Replaced, error) {
	return t.request.resources.Backend.Replaced(ctx, t.request.id)
}

// Restore gives it one of those back, and sets the present one aside. It may return ErrNoStore.
func (t Transfers) Restore(ctx context.Context, storeID string) (swap Swap, err error) {
	resources := t.request.resources
	err = t.withTransfer(ctx, func(ctx context.Context, _ Transfer) (err error) {
		swap, err = t.swap(func() (Swap, error) {
			return resources.Backend.Restore(ctx, t.request.id, resources.Space, storeID)
		})
		return err
	})
	return swap, err
}

// Discard erases one of them. It may return ErrNoStore.
func (t Transfers) Discard(ctx context.Context, storeID string) error {
	return t.request.resources.Backend.Discard(ctx, t.request.id, storeID)
}

// withTransfer runs work as the tenant's one transfer, if the request is still authorised when its turn comes.
func (t Transfers) withTransfer(ctx context.Context, work func(context.Context, Transfer) error) error {
	ctx, transfer, err := t.request.registry.BeginTransfer(ctx, t.request.id)
	if err != nil {
		return err
	}
	defer transfer.End()
	if err := t.request.reauthorize(); err != nil {
		return err
	}
	return withCause(ctx, work(ctx, transfer))
}

// withCause replaces the error of work that was stopped with the reason for stopping it.
func withCause(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// swap runs work while the tenant is closed, if the request is still authorised then. It must run within a transfer.
func (t Transfers) swap(work func() (Swap, error)) (swap Swap, err error) {
	err = t.request.registry.WhileClosed(t.request.id, func() (err error) {
		if err := t.request.reauthorize(); err != nil {
			return err
		}
		swap, err = work()
		return err
	})
	return swap, err
}
