package tenant

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"crewmemory.dev/warm-operator/engine/archive"
	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// Merged describes a merge, and the store that the tenant has after it.
type Merged struct {
	StoreID string
	Usage
	// Skipped counts the records whose key the tenant already had.
	Added, Skipped int64
}

// A merger adds to a tenant the records that it lacks, in two stages.
//
// It first collects them in a draft, so that a file which is damaged or too large changes nothing. It then inserts
// them by ordinary writes. So the tenant serves throughout, keeps its store, and loses no write that is made meanwhile.
type merger struct {
	request  request
	options  WriteOptions
	importer *importer

	// storeID is the tenant's, from when the merge began.
	storeID string

	added int64
	// The file's numbers above reservedAbove are the merge's to give, while the tenant stays open as reservedOn.
	// A tenant that was opened again may have found its database rolled back to before the reservation.
	reservedAbove int64
	reservedOn    *Open
}

func (m *merger) run(ctx context.Context, draft store.Draft, next func() (archive.Item, error)) (Merged, error) {
	held, err := m.request.usage(ctx)
	if err != nil {
		return Merged{}, err
	}
	if held.Records == 0 {
		return m.runOnEmpty(ctx, draft, next)
	}
	footprint, err := m.readTenant(ctx)
	if err != nil {
		return Merged{}, err
	}
	m.importer.addTo(held, footprint, m.dropHeld)
	if err := m.importer.fill(ctx, draft, next, skipHistory); err != nil {
		return Merged{}, err
	}
	return m.insertAll(ctx, draft)
}

// runOnEmpty is an import, which keeps every note's id, unless records arrive while the file does.
func (m *merger) runOnEmpty(
	ctx context.Context, draft store.Draft, next func() (archive.Item, error),
) (Merged, error) {
	if err := m.importer.fill(ctx, draft, next, skipHistory); err != nil {
		return Merged{}, err
	}
	swap, err := Transfers{m.request}.swap(func() (Swap, error) { return draft.Publish(ctx, false) })
	if !errors.Is(err, record.ErrNotEmpty) {
		return Merged{StoreID: swap.ID, Usage: swap.Usage, Added: swap.Records}, err
	}
	if _, err := m.readTenant(ctx); err != nil {
		return Merged{}, err
	}
	return m.insertAll(ctx, draft)
}

// skipHistory is because a file's history names records by numbers that a merge may change.
func skipHistory(context.Context, [][]byte) error { return nil }

// readTenant sets storeID, and returns the memory that the tenant takes.
func (m *merger) readTenant(ctx context.Context) (footprint int64, err error) {
	err = m.request.use(ctx, func(o *Open) error {
		err := o.follower.catchUp(ctx)
		if o.store.exists() {
			m.storeID = o.store.id()
		}
		footprint = o.memory.charged(budget.ForIndex)
		return err
	})
	return footprint, err
}

// dropHeld removes the records whose key the tenant has.
func (m *merger) dropHeld(ctx context.Context, offered []record.Record) ([]record.Record, error) {
	held := map[record.Key]bool{}
	err := m.request.use(ctx, func(o *Open) error {
		clear(held)
		var notes []record.Key
		_, err := o.follower.readLatest(ctx, func(x *index.Index) {
			for _, r := range offered {
				if r.Kind == record.Note {
					notes = append(notes, r.Key)
				} else {
					_, held[r.Key] = x.Documents().ByID(r.ID)
				}
			}
		})
		if err != nil || !o.store.exists() {
			return err
		}
		return markStored(ctx, o.store, notes, held)
	})
	return slices.DeleteFunc(offered, func(r record.Record) bool { return held[r.Key] }), err
}

// markStored asks the store for notes, because the index does not know them by id. It reads a megabyte at most at once.
func markStored(ctx context.Context, from *storeHandle, notes []record.Key, held map[record.Key]bool) error {
	for keys := range slices.Chunk(notes, 1<<20/record.MaxNoteTextBytes) {
		if err := fair.Yield(ctx); err != nil {
			return err
		}
		found, err := from.fetch(ctx, keys, false)
		if err != nil {
			return err
		}
		for _, note := range found {
			held[note.Key] = true
		}
	}
	return nil
}

// insertAll writes the draft's records to the tenant.
func (m *merger) insertAll(ctx context.Context, draft store.Draft) (Merged, error) {
	for after := int64(0); ; {
		if err := fair.Yield(ctx); err != nil {
			return Merged{}, m.explain(err)
		}
		page, err := draft.Read(ctx, after)
		if err == nil && len(page) == 0 {
			usage, err := m.request.usage(ctx)
			skipped := m.importer.offered - m.added
			return Merged{StoreID: m.storeID, Usage: usage, Added: m.added, Skipped: skipped}, err
		}
		if err == nil {
			after = page[len(page)-1].Number
			err = m.insert(ctx, page)
		}
		if err != nil {
			return Merged{}, m.explain(err)
		}
	}
}

func (m *merger) explain(err error) error {
	if m.added == 0 {
		return err
	}
	return fmt.Errorf("the merge stopped after adding %d records, and the same merge adds the rest: %w", m.added, err)
}

func (m *merger) insert(ctx context.Context, records []record.Record) error {
	if m.reservedOn == nil {
		if err := m.reserveNumbers(ctx); err != nil {
			return err
		}
	}
	result, err := m.write(ctx, func(o *Open) store.Batch {
		for i, r := range records {
			// Only a note's number is seen by clients, as its id.
			if r.Kind != record.Note || r.Number <= m.reservedAbove || o != m.reservedOn {
				records[i].Number = 0
			}
		}
		return store.Batch{Inserts: records}
	})
	m.added += int64(result.Inserted)
	return err
}

// reserveNumbers keeps other writes from taking the ids of the file's notes, or those that its store gave later.
func (m *merger) reserveNumbers(ctx context.Context) error {
	result, err := m.write(ctx, func(o *Open) store.Batch {
		m.reservedOn = o
		return store.Batch{SkipTo: store.SkipAhead(m.importer.lastNumber, 0, time.Now())}
	})
	m.reservedAbove = result.SkippedFrom
	return err
}

func (m *merger) write(ctx context.Context, makeBatch func(*Open) store.Batch) (Result, error) {
	plan := writePlan{makeBatch: func(o *Open) (store.Batch, error) {
		if !o.store.exists() || o.store.id() != m.storeID {
			return store.Batch{}, ErrTransferBusy // another replica has swapped or erased the store
		}
		return makeBatch(o), nil
	}}
	return m.request.write(ctx, m.options, plan)
}
