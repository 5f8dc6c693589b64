package auth

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/store"
)

// minUnusedFor is the shortest that Retention.UnusedFor can be, other than 0.
const minUnusedFor = time.Second

// Retention says how long a tenant keeps history and unused documents. The keys file's entry for AllTenants gives
// the fields that a tenant's own leaves out.
type Retention struct {
	// History is store.DefaultHistory if it is nil. Zero keeps none.
	History *Duration `json:"history,omitzero"`
	// UnusedFor, unless it is nil or zero, erases the documents that Filter selects once the timestamp under their
	// metadata key TimeKey is this old. A document with no timestamp there is kept.
	UnusedFor *Duration      `json:"unused_for,omitzero"`
	TimeKey   string         `json:"time_key,omitzero"`
	Filter    jsontext.Value `json:"filter,omitzero"`
}

// Or fills in the fields that r leaves out.
func (r Retention) Or(fallback Retention) Retention {
	r.History = cmp.Or(r.History, fallback.History)
	r.UnusedFor = cmp.Or(r.UnusedFor, fallback.UnusedFor)
	r.TimeKey = cmp.Or(r.TimeKey, fallback.TimeKey)
	if r.Filter == nil {
		r.Filter = fallback.Filter
	}
	return r
}

// KeepHistory is how long the tenant keeps history.
func (r Retention) KeepHistory() time.Duration {
	if r.History == nil {
		return store.DefaultHistory
	}
	return time.Duration(*r.History)
}

// KeepUnused is how long the tenant keeps unused documents. It is 0 if they do not expire.
func (r Retention) KeepUnused() time.Duration {
	if r.UnusedFor == nil {
		return 0
	}
	return time.Duration(*r.UnusedFor)
}

// HasRuleOf reports whether both have the same rule for unused documents.
func (r Retention) HasRuleOf(other Retention) bool {
	return r.KeepUnused() == other.KeepUnused() && r.TimeKey == other.TimeKey && bytes.Equal(r.Filter, other.Filter)
}

// validate checks an entry that takes what it leaves out from fallback.
func (r Retention) validate(fallback Retention) error {
	switch unusedFor := r.Or(fallback).KeepUnused(); {
	case unusedFor > 0 && unusedFor < minUnusedFor:
		return fmt.Errorf("unused_for must be at least %s, or 0 to keep unused documents", minUnusedFor)
	case unusedFor > 0 && r.Or(fallback).TimeKey == "":
		return errors.New("unused_for needs a time_key: the metadata key that says when a document was last used")
	}
	if _, err := filter.Parse(context.Background(), r.Filter); err != nil {
		return fmt.Errorf("filter: %w", err)
	}
	return nil
}

func validateRetentions(byTenant map[string]Retention) error {
	for tenant, retention := range byTenant {
		if !ValidTenant(tenant) && tenant != AllTenants {
			return errors.New("retention must be named by * or by tenant ids of 1 to 64 letters, digits, _ or -")
		}
		if err := retention.validate(byTenant[AllTenants]); err != nil {
			return fmt.Errorf("retention.%s: %w", tenant, err)
		}
	}
	return nil
}
