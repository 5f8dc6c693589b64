package tenant

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"
	"unicode/utf8"

	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// MaxReplaced bounds the replaced stores that a tenant keeps, as no quota counts them.
const MaxReplaced = 10

// Import gives the tenant a new store, with all the records that next returns before io.EOF, or leaves
// it as it is. The present store serves until then. Their numbers must rise.
func (t Tenant) Import(ctx context.Context, next func() (record.Record, error), quota Quota, replace bool) (swap Swap, err error) {
	g := t.registry
	err = t.copying(ctx, func() error {
		if err := t.checkRoomForImport(ctx, replace); err != nil {
			return err
		}
		draft, err := g.backend.Draft(ctx, t.id, g.config.Space)
		if err != nil {
			return err
		}
		defer func() {
			if err := draft.Close(); err != nil {
				g.config.Log.Error("cannot clear up after an import", "tenant", t.id, "error", err)
			}
		}()
		if err := t.fill(ctx, draft, next, quota); err != nil {
			return err
		}
		swap, err = t.swap(func() (Swap, error) { return draft.Publish(ctx, replace) })
		return err
	})
	return swap, err
}

// checkRoomForImport saves an upload that would be refused at its end.
func (t Tenant) checkRoomForImport(ctx context.Context, replace bool) error {
	held, err := t.registry.Usage(ctx, t.id)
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
		return fmt.Errorf("%w: the tenant already keeps %d replaced stores, each for a day; discard one", record.ErrQuota, len(kept))
	}
	return err
}

func (t Tenant) fill(ctx context.Context, draft store.Draft, next func() (record.Record, error), quota Quota) error {
	const batchBytes, perRecord = 512 << 10, 256
	arrived := intake{config: t.registry.config, quota: quota, estimate: index.NewEstimate(t.registry.cache), highestNumber: store.HighestNumber(time.Now())}
	var batch []record.Record
	var bytes int64
	for {
		incoming, err := next()
		if errors.Is(err, io.EOF) {
			return draft.Add(ctx, batch)
		} else if err != nil {
			return err
		} else if err := arrived.admit(incoming); err != nil {
			return err
		}
		if batch, bytes = append(batch, incoming), bytes+incoming.Size()+perRecord; bytes >= batchBytes {
			if err := draft.Add(ctx, batch); err != nil {
				return err
			}
			batch, bytes = batch[:0], 0
		}
	}
}

// An intake holds an import's records to what writes could have stored.
type intake struct {
	config        Config
	quota         Quota
	held          Usage
	estimate      *index.Estimate
	highestNumber int64
}

func (in *intake) admit(incoming record.Record) error {
	if err := errors.Join(incoming.Validate(in.config.Space.Dimension), record.ValidateFinite(incoming.Vector)); err != nil {
		return fmt.Errorf("record %d: %w", incoming.Number, err)
	}
	switch {
	case !utf8.ValidString(incoming.Text) || !utf8.Valid(incoming.Metadata):
		return record.Invalidf("record %d: its text and metadata must be UTF-8", incoming.Number)
	case incoming.Number > in.highestNumber:
		return record.Invalidf("record %d: its number is beyond any that a store can have given", incoming.Number)
	}
	parsed, err := index.Parse(incoming)
	if err != nil {
		return record.Invalidf("record %d: its metadata is not a JSON object of the right form", incoming.Number)
	}
	in.estimate.Add(parsed)
	// The estimate runs high, and a full tenant must fit its own backup. A load may go further still.
	if budget := in.config.Memory; storeFootprint+in.estimate.Footprint() > budget+budget/3 {
		return fmt.Errorf("%w: a tenant may take %d MiB on this server, and the file needs more; raise its memory limit", record.ErrMemoryFull, budget>>20)
	}
	in.held.Records, in.held.Bytes = in.held.Records+1, in.held.Bytes+incoming.Size()
	return in.quota.Check(Usage{}, in.held)
}

func (t Tenant) swap(work func() (Swap, error)) (swap Swap, err error) {
	err = t.registry.displace(t.id, func() (err error) {
		if err = t.reauthorize(); err == nil {
			swap, err = work()
		}
		return err
	})
	return swap, err
}

// Replaced lists the stores that the tenant can have back, newest first.
func (t Tenant) Replaced(ctx context.Context) ([]Replaced, error) {
	return t.registry.backend.Replaced(ctx, t.id)
}

// Restore gives it one of those back, and sets the present one aside. It may return ErrNoStore.
func (t Tenant) Restore(ctx context.Context, storeID string) (swap Swap, err error) {
	g := t.registry
	err = t.copying(ctx, func() (err error) {
		swap, err = t.swap(func() (Swap, error) { return g.backend.Restore(ctx, t.id, g.config.Space, storeID) })
		return err
	})
	return swap, err
}

// Discard erases one of them. It may return ErrNoStore.
func (t Tenant) Discard(ctx context.Context, storeID string) error {
	return t.registry.backend.Discard(ctx, t.id, storeID)
}
