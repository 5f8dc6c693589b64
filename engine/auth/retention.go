package auth

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/store"
)

// MinUnusedFor is the shortest that Retention.UnusedFor can be, other than 0.
const MinUnusedFor = Duration(time.Second)

// Retention says how long a tenant keeps history and unused documents.
type Retention struct {
	// History is store.DefaultHistory if it is nil. Zero keeps none.
	History *Duration `json:"history,omitzero"`
	// UnusedFor, unless it is zero, erases the documents that Filter selects once the timestamp under their
	// metadata key TimeKey is this old. A document with no timestamp there is kept.
	UnusedFor Duration       `json:"unused_for,omitzero"`
	TimeKey   string         `json:"time_key,omitzero"`
	Filter    jsontext.Value `json:"filter,omitzero"`
}

// KeepHistory is how long the tenant keeps history.
func (r Retention) KeepHistory() time.Duration {
	if r.History == nil {
		return store.DefaultHistory
	}
	return time.Duration(*r.History)
}

// Validate checks the entry.
func (r Retention) Validate() error {
	if r.UnusedFor != 0 && r.UnusedFor < MinUnusedFor {
		return fmt.Errorf("unused_for must be at least %s, or 0 to keep unused documents", MinUnusedFor)
	}
	if r.UnusedFor != 0 && r.TimeKey == "" {
		return errors.New("unused_for needs a time_key: the metadata key that says when a document was last used")
	}
	if _, err := filter.Parse(context.Background(), r.Filter); err != nil {
		return fmt.Errorf("filter: %w", err)
	}
	return nil
}
