package tenantapi

import (
	"context"
	"errors"
	"fmt"

	"crewmemory.dev/warm-operator/engine/archive"
	"crewmemory.dev/warm-operator/engine/audit"
	"crewmemory.dev/warm-operator/engine/httpapi/input"
	"crewmemory.dev/warm-operator/engine/httpapi/problem"
	"crewmemory.dev/warm-operator/engine/httpapi/reply"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/engine/wire"
)

// Export streams one version of the tenant as a file. It stops if the request's key is revoked meanwhile.
func Export(ctx context.Context, r *Request, to *reply.Download) error {
	withHistory, err := parseSwitch(r.Params, "history", true)
	if err != nil {
		return err
	}
	to.SetContentType(archive.MediaType)
	explain := func(err error) string {
		p, _ := problem.From(err)
		return p.Error()
	}
	var records int64
	err = r.Tenant.Export(ctx, tenant.Download{
		To: to, Space: r.Settings.Space, Explain: explain, OnRecord: func() { records++ },
		WithoutHistory: !withHistory, KeepHistory: r.KeepHistory,
	})
	if to.IsStarted() {
		r.auditTransfer(ctx, audit.Export, records, err)
	}
	if errors.Is(err, tenant.ErrNoStore) {
		return problem.NoStore(r.TenantID)
	}
	return err
}

// Import gives the tenant all of an exported file, or none of it. With merge=true it adds what the tenant lacks.
func Import(ctx context.Context, r *Request) (any, error) {
	replace, err := parseSwitch(r.Params, "replace", false)
	if err != nil {
		return nil, err
	}
	merge, err := parseSwitch(r.Params, "merge", false)
	if err != nil {
		return nil, err
	}
	if replace && merge {
		return nil, problem.Invalid("replace=true does not go with merge=true")
	}
	if merge {
		return r.merge(ctx)
	}
	swap, err := r.Tenant.Import(ctx, r.upload, r.storageQuota(), replace)
	r.auditTransfer(ctx, audit.Import, swap.Records, err)
	if errors.Is(err, record.ErrNotEmpty) {
		return nil, fmt.Errorf("%w; pass merge=true to add to it, "+
			"or replace=true to replace it, which can be undone for a day", err)
	}
	return importedOf(swap), err
}

func (r *Request) merge(ctx context.Context) (any, error) {
	options, err := r.WriteOptions()
	if err != nil {
		return nil, err
	}
	// History needs a run's records to be numbered in order, and merged notes keep their own numbers.
	options.Origin.Run = tenant.RunLabel{}
	merged, err := r.Tenant.Merge(ctx, r.upload, options)
	r.auditTransfer(ctx, audit.Merge, merged.Added, err)
	return wire.Merged{
		Store: merged.StoreID, Records: merged.Records, Bytes: merged.Bytes,
		Added: merged.Added, Skipped: merged.Skipped,
	}, err
}

// upload is the request's body as a tenant.Upload.
func (r *Request) upload(ctx context.Context) (func() (archive.Item, error), error) {
	file, err := archive.NewReader(r.Body.Upload(ctx, r.Reauthorize))
	if err != nil {
		return nil, err
	}
	space := tenant.Space{Dimension: file.Header.Dimension, Model: file.Header.Model, Revision: file.Header.Revision}
	if !r.Settings.Space.Accepts(space) {
		const detail = "the file was made for %.600s, but this server runs with %s"
		return nil, problem.Invalid(detail, space, r.Settings.Space)
	}
	return file.Next, nil
}

func parseSwitch(params input.Params, name string, byDefault bool) (bool, error) {
	query, err := params.Query()
	if err != nil || !query.Has(name) {
		return byDefault, err
	}
	value, err := parseChoice(name, new(query.Get(name)), "false", "true")
	return value == "true", err
}

// ListReplaced lists the stores that imports have replaced, and that can still be restored.
func ListReplaced(ctx context.Context, r *Request) (any, error) {
	stores, err := r.Tenant.Replaced(ctx)
	var list wire.ReplacedStores
	for _, replaced := range stores {
		list.Replaced = append(list.Replaced, replacedStoreOf(replaced))
	}
	return list, err
}

// CountReplaced counts the selected documents in those stores.
func CountReplaced(ctx context.Context, r *Request) (any, error) {
	return applyToReplaced(ctx, r, r.Tenant.FindCopies)
}

// DeleteFromReplaced deletes the selected documents from those stores and from history, and leaves the tenant's own.
func DeleteFromReplaced(ctx context.Context, r *Request) (any, error) {
	return applyToReplaced(ctx, r, func(ctx context.Context, selection tenant.Selection) (tenant.Copies, error) {
		options := tenant.WriteOptions{KeepHistory: r.KeepHistory}
		copies, err := r.Tenant.DeleteCopies(ctx, selection, options)
		r.auditAtomic(ctx, audit.DeleteReplaced, int64(copies.Count), err)
		return copies, err
	})
}

func applyToReplaced(
	ctx context.Context, r *Request, apply func(context.Context, tenant.Selection) (tenant.Copies, error),
) (any, error) {
	if err := refuseQuery(r.Params); err != nil {
		return nil, err
	}
	var target wire.Target
	if err := input.Decode(ctx, r.Body, &target, input.Strict); err != nil {
		return nil, err
	}
	selection, err := parseTarget(ctx, target)
	if err != nil {
		return nil, err
	}
	copies, err := apply(ctx, selection)
	return wire.ReplacedCount{Count: copies.Count, History: copies.History, Unreadable: copies.Unreadable}, err
}

// RestoreReplaced undoes an import.
func RestoreReplaced(ctx context.Context, r *Request) (any, error) {
	swap, err := r.Tenant.Restore(ctx, r.Params.Path("store"))
	r.auditAtomic(ctx, audit.UndoImport, swap.Records, err)
	if errors.Is(err, tenant.ErrNoStore) {
		return nil, noSuchReplacedStore()
	}
	return importedOf(swap), err
}

// DiscardReplaced erases a replaced store before it expires.
func DiscardReplaced(ctx context.Context, r *Request) (any, error) {
	id := r.Params.Path("store")
	stores, err := r.Tenant.Replaced(ctx)
	if err != nil {
		return nil, err
	}
	var records int64
	for _, replaced := range stores {
		if replaced.ID == id {
			records = replaced.Records
		}
	}
	err = r.Tenant.Discard(ctx, id)
	r.auditAtomic(ctx, audit.DiscardReplaced, records, err)
	if errors.Is(err, tenant.ErrNoStore) {
		return nil, noSuchReplacedStore()
	}
	return wire.DeletedOne{Deleted: true}, err
}

func noSuchReplacedStore() error {
	return problem.NotFound("the tenant keeps no such replaced store; each is kept for a day")
}

func importedOf(swap tenant.Swap) wire.Imported {
	imported := wire.Imported{Store: swap.ID, Records: swap.Records, Bytes: swap.Bytes}
	if swap.Replaced != nil {
		imported.Replaced = new(replacedStoreOf(*swap.Replaced))
	}
	return imported
}

func replacedStoreOf(r tenant.Replaced) wire.ReplacedStore {
	return wire.ReplacedStore{
		Store: r.ID, Records: r.Records, Bytes: r.Bytes,
		ReplacedAt: r.At.UTC(), ExpiresAt: r.At.Add(tenant.KeepReplaced).UTC(),
	}
}
