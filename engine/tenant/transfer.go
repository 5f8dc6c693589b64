package tenant

import (
	"context"
	"errors"
	"fmt"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

const (
	// maxCopies bounds the exports and imports under way, whose memory and connections are not lent.
	maxCopies = 4
	// transferPatience is how long one waits for its turn.
	transferPatience = 10 * time.Second
)

var errTransferring = fmt.Errorf("%w: another export or import is under way; try again", record.ErrBusy)

// transfer runs work while nothing else in this process copies, swaps or erases the tenant's store.
// It waits for that until waiting ends.
func (g *Registry) transfer(waiting context.Context, id string, work func() error) error {
	done := make(chan struct{})
	for {
		g.mu.Lock()
		earlier, isStopping := g.transfers[id], g.running.Err() != nil
		if earlier == nil && !isStopping {
			g.transfers[id] = done
		}
		g.mu.Unlock()
		if isStopping {
			return errStopping
		} else if earlier == nil {
			break
		}
		if await(waiting, earlier, nil) != nil {
			return errTransferring
		}
	}
	defer func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.transfers, id)
		close(done)
	}()
	return work()
}

// copying is transfer for a request that reads or writes a whole store.
func (t Tenant) copying(ctx context.Context, work func() error) error {
	g := t.registry
	waiting, cancel := context.WithTimeout(ctx, transferPatience)
	defer cancel()
	return g.transfer(waiting, t.id, func() error {
		if g.copies.Acquire(waiting, 1) != nil {
			return errTransferring
		}
		defer g.copies.Release(1)
		if err := t.reauthorize(); err != nil {
			return err
		}
		return work()
	})
}

// displace runs work once the tenant's requests have ended and its store is closed. New requests
// wait meanwhile. It must run within transfer.
func (g *Registry) displace(id string, work func() error) (err error) {
	g.mu.Lock()
	r := g.residents[id]
	if r == nil {
		r = g.admit(id)
	}
	r.displace = func() { err = work() }
	g.dismiss(r)
	g.mu.Unlock()
	<-r.gone
	return err
}

// Erase deletes a tenant's store, once its requests have ended, and reports whether there was one.
func (g *Registry) Erase(id string) (bool, error) {
	ctx := context.Background()
	err := g.transfer(ctx, id, func() error {
		return g.displace(id, func() error { return g.backend.Delete(ctx, id) })
	})
	if errors.Is(err, store.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// Export visits every record of one version in order of number, with no need of the index. First it
// calls begin with the store's id and about what it holds. It returns ErrNoStore if there is none.
func (t Tenant) Export(ctx context.Context, begin func(storeID string, held Usage) error, visit func(record.Record) error) error {
	g := t.registry
	err := t.copying(ctx, func() error {
		opened, err := g.backend.Open(ctx, t.id, g.config.Space, false)
		if err != nil {
			return err
		}
		held, err := g.Usage(ctx, t.id)
		if err == nil {
			err = begin(opened.ID(), held)
		}
		if err == nil {
			_, err = opened.Snapshot(ctx, nil, visit)
		}
		return errors.Join(err, opened.Close())
	})
	if errors.Is(err, store.ErrStale) {
		return errTransferring
	}
	return err
}
