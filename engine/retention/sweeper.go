// Package retention erases what the keys file no longer lets a tenant keep: unused documents, and old history.
//
// One goroutine visits the stores that are due, open or closed, and loads no index. A store that has not changed is
// left alone until something in it is old enough. Each replica sweeps by itself. That is safe, because a batch is
// checked again under the store's lock.
package retention

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"crewmemory.dev/warm-operator/engine/audit"
	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/registry"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/tenant"
)

const (
	// keysInterval is how often the sweeper looks for a new keys file.
	keysInterval = 250 * time.Millisecond
	// listingShare keeps the listing of many stores to about a fiftieth of a core, however short a rule is.
	listingShare = 50
	// firstVisitSpacing spreads out the visits that follow a server's start.
	firstVisitSpacing = 100 * time.Millisecond
	// failureDelay is how long a store is left alone after an error that is unlikely to pass.
	failureDelay = 5 * time.Minute
)

// Config is what a Sweeper needs.
type Config struct {
	Keys *auth.Keyring
	// Memory is for the touches of the store that is being read. With less, its touch log is read more often.
	Memory int64
	Log    *slog.Logger
	// Now is time.Now if it is nil.
	Now func() time.Time

	// documentsPerTurn bounds a turn's time, and the memory for what its scan finds.
	documentsPerTurn int
}

// Expired is what a tenant's rule has erased.
type Expired struct {
	// Documents and Last are kept in the store, and so cover all replicas and restarts.
	Documents int64
	Last      time.Time
	// Here counts the documents that this process has erased.
	Here int64
}

// Sweeper applies the keys file's retention. Expired may be called at any time, but Run and Sweep must not overlap.
type Sweeper struct {
	config    Config
	schedules map[string]*schedule

	mu      sync.Mutex
	expired map[string]storeExpired
}

type storeExpired struct {
	storeID string
	Expired
}

// NewSweeper returns one that has yet to Run.
func NewSweeper(config Config) *Sweeper {
	if config.Now == nil {
		config.Now = time.Now
	}
	config.documentsPerTurn = 10_000
	return &Sweeper{config: config, expired: map[string]storeExpired{}}
}

// Expired is zero until the sweeper has visited this store. It may lag another replica's expiry by a minute or two.
// A nil Sweeper has erased nothing.
func (s *Sweeper) Expired(stored store.Summary) Expired {
	if s == nil {
		return Expired{}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	known := s.expired[stored.Tenant]
	if known.storeID != stored.ID {
		return Expired{Here: known.Here}
	}
	return known.Expired
}

// Run sweeps until the context ends: when the keys file changes, and as often as its shortest duration needs.
func (s *Sweeper) Run(ctx context.Context, tenants *registry.Registry) {
	ticker := time.NewTicker(keysInterval)
	defer ticker.Stop()
	var digest string
	var next time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if loaded := s.config.Keys.Digest(); loaded != digest || !time.Now().Before(next) {
			digest = loaded
			wait := s.Sweep(ctx, tenants)
			next = time.Now().Add(wait)
		}
	}
}

// Sweep gives one turn to each store that is due. It returns how long the next sweep can wait, which is 0 if
// a store needs another turn.
func (s *Sweeper) Sweep(ctx context.Context, tenants *registry.Registry) time.Duration {
	start := time.Now()
	inventory, err := tenants.Inventory(ctx)
	if err != nil {
		return s.period() // the server reports an outage by itself
	}
	wait := max(s.period(), min(listingShare*time.Since(start), time.Minute))
	s.follow(inventory.Stores)
	for _, stored := range inventory.Stores {
		// A tenant that is too large to load is sound, and an expiry may be just what it needs.
		isRefused := stored.Refusal != nil && !errors.Is(stored.Refusal, record.ErrMemoryFull)
		if !isRefused && ctx.Err() == nil && s.visitIfDue(ctx, tenants, stored) {
			wait = 0
		}
	}
	return wait
}

// period looks at the keys file, and not at the stores, because a tenant may get its store at any time.
func (s *Sweeper) period() time.Duration {
	period := time.Minute
	for retention := range s.config.Keys.Retentions() {
		period = min(period, precision(retention.KeepHistory()), precision(retention.KeepUnused()))
	}
	return period
}

// follow gives each store a schedule, and drops those of the stores that have gone.
func (s *Sweeper) follow(stores []store.Summary) {
	schedules := make(map[string]*schedule, len(stores))
	for _, stored := range stores {
		known := s.schedules[stored.Tenant]
		if known == nil || known.storeID != stored.ID {
			spread := rand.N(time.Duration(len(stores)) * firstVisitSpacing) //nolint:gosec // it is no secret
			known = &schedule{storeID: stored.ID, spread: spread}
		}
		schedules[stored.Tenant] = known
	}
	s.schedules = schedules
}

// visitIfDue reports whether the store needs another turn at once.
func (s *Sweeper) visitIfDue(ctx context.Context, tenants *registry.Registry, stored store.Summary) bool {
	id, now := stored.Tenant, s.config.Now()
	plan := s.schedules[id]
	plan.setRetention(s.config.Keys.Retention(id), now)
	if !plan.isDue(now, stored.Version) {
		return false
	}
	t := turn{config: s.config, listed: stored, schedule: plan, now: now}
	err := tenants.Visit(ctx, id, func(ctx context.Context, opened store.Store, locks *tenant.WriteLocks) error {
		if opened.ID() != stored.ID {
			return store.ErrStale
		}
		t.store, t.locks = opened, locks
		return t.run(ctx)
	})
	s.report(ctx, &t)
	if err != nil && !isPassing(err) {
		s.config.Log.Warn("cannot apply a tenant's retention", "tenant", id, "error", err)
		plan.pausedUntil = now.Add(failureDelay)
	}
	return err == nil && t.hasMore
}

func isPassing(err error) bool {
	for _, passing := range []error{
		context.Canceled, store.ErrNotExist, store.ErrStale, record.ErrBusy, record.ErrUnavailable,
	} {
		if errors.Is(err, passing) {
			return true
		}
	}
	return false
}

// report writes a turn's audit line, and keeps its counts.
func (s *Sweeper) report(ctx context.Context, t *turn) {
	id := t.listed.Tenant
	if t.erased > 0 || t.outcome != audit.Done {
		event := audit.Event{Actor: audit.Actor{Tenant: id}, Action: audit.Expire, Count: t.erased, Outcome: t.outcome}
		audit.Write(ctx, s.config.Log, event)
	}
	if t.erased == 0 && t.stats.Expired == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	known := s.expired[id]
	known.Here += t.erased
	if t.stats.Expired > 0 {
		known.storeID, known.Documents, known.Last = t.listed.ID, t.stats.Expired, t.stats.LastExpiry
	}
	s.expired[id] = known
}
