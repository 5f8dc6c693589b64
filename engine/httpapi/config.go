package httpapi

import (
	"log/slog"
	"time"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/reload"
	"crewmemory.dev/warm-operator/engine/retention"
)

// Config is a server's settings. Only the watchers and the sweeper may be nil.
type Config struct {
	Dimension       int
	Model, Revision string
	FormerModels    []string
	MaxTopK         int
	MaxBatch        int
	MaxBodyBytes    int64
	// IsExactByDefault is for queries that name no index.
	IsExactByDefault bool
	// BodyTimeout is for receiving a body, and QueueTimeout for waiting until there is memory for it.
	BodyTimeout, QueueTimeout time.Duration
	// IdempotencyTTL is how long an Idempotency-Key is remembered.
	IdempotencyTTL time.Duration
	Memory         budget.Plan

	Keys *auth.Keyring
	// NoAuth lets in every request that does not come from a web page.
	NoAuth        bool
	PublicMetrics bool
	// Quota applies where the keys file gives none. RateBurst is 0 for one second's worth.
	Quota     auth.Quota
	RateBurst int

	Sweeper               *retention.Sweeper
	KeysFile, Certificate *reload.Watcher
	Log                   *slog.Logger
}

// quotas looks up a tenant's quota each time, as the keys file can change.
type quotas struct {
	keys     *auth.Keyring
	defaults auth.Quota
}

func (q quotas) of(tenantID string) auth.Quota { return q.keys.Quota(tenantID).Or(q.defaults) }
