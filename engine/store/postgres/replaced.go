package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"

	"crewmemory.dev/warm-operator/engine/store"
)

// isKept takes the tenant and store.KeepReplaced. Only the database's clock counts, so that replicas agree.
const isKept = `tenant = $1 AND state = 'replaced' AND since > now() - $2::interval `

// Replaced implements store.Backend.
func (d *Database) Replaced(ctx context.Context, tenant string) (replaced []store.Replaced, err error) {
	var r store.Replaced
	var b pgx.Batch
	b.Queue(d.sql(`SELECT id, records, bytes, since FROM warm.stores WHERE `+isKept+`ORDER BY since DESC`), tenant, store.KeepReplaced).
		Query(each([]any{&r.ID, &r.Records, &r.Bytes, &r.At}, func() { replaced = append(replaced, r) }))
	err = d.query(ctx, &b)
	return replaced, err
}

// hasID compares bytes, since the id comes from a request, and text could not hold all that it may.
const hasID = `AND convert_to(id, 'UTF8') = $3 `

// Restore implements store.Backend.
func (d *Database) Restore(ctx context.Context, tenant string, space store.Space, id string) (swap store.Swap, err error) {
	err = d.withTenant(ctx, tenant, func(t *transaction, present entry) error {
		var incoming entry
		t.queue(selectEntry+`WHERE `+isKept+hasID+`FOR UPDATE`, tenant, store.KeepReplaced, []byte(id)).QueryRow(into(incoming.columns()...))
		if err := t.flush(ctx, lockTimeout); err != nil {
			return err
		} else if incoming.key == 0 {
			return store.ErrNotExist
		}
		swap = t.swap(present, incoming)
		return incoming.space.Check(space)
	})
	return swap, err
}

// Discard implements store.Backend.
func (d *Database) Discard(ctx context.Context, tenant, id string) error {
	return d.erase(ctx, tenant, isKept+hasID, store.KeepReplaced, []byte(id))
}
