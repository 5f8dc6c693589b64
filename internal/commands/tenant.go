package commands

import (
	"context"
	"errors"
	"fmt"

	"crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/internal/terminal"
)

// Tenant is a connection to one tenant, which must be closed.
type Tenant struct {
	*client.Client
	// Name is what messages call the tenant.
	Name       string
	ServerInfo wire.Info
	// CommandLine returns what the user must type to run another command, such as "undo", on this tenant.
	CommandLine func(command string) string
	// OnEvent is nil in a program that has nowhere to record events.
	OnEvent func(ctx context.Context, reason EventReason, message string)
}

// EventReason is the kind of thing that a command has done to a tenant.
type EventReason string

// The reasons of events.
const (
	EventDeleted       EventReason = "RecordsDeleted"
	EventUserForgotten EventReason = "UserForgotten"
	EventReverted      EventReason = "Reverted"
	EventImported      EventReason = "Imported"
	EventImportUndone  EventReason = "ImportUndone"
	EventDiscarded     EventReason = "ReplacedStoreErased"
	EventExported      EventReason = "Exported"
)

// RecordEvent records what a command has done. The message follows the caller's name, as in "deleted 2 records".
// People with no key can read it, so it must hold no stored text and nothing that may name an end user.
func (t *Tenant) RecordEvent(ctx context.Context, reason EventReason, format string, args ...any) {
	if t.OnEvent != nil {
		t.OnEvent(ctx, reason, fmt.Sprintf(format, args...))
	}
}

var errNoHistory = errors.New("the engine is too old: runs, reverts and end users need version 0.3.0 on every replica")

// CheckHistory fails if the server has no runs, reverts or end users.
func (t *Tenant) CheckHistory() error {
	if !t.ServerInfo.Has(wire.CapabilityHistory) {
		return errNoHistory
	}
	return nil
}

// ExplainHistoryError rewords an error from one of the calls that need CheckHistory. It returns nil for nil.
func (t *Tenant) ExplainHistoryError(err error) error {
	switch {
	case client.IsRunNotFound(err):
		return fmt.Errorf("%s has no such run, or no longer lists it; see '%s'", t.Name, t.CommandLine("runs"))
	case client.IsRouteNotFound(err):
		// During an upgrade, the call may reach an older replica than the one that described itself.
		return errNoHistory
	}
	return client.WithoutURL(err)
}

// MentionUnreadable names the replaced stores that a delete could not reach.
func (t *Tenant) MentionUnreadable(streams *terminal.Streams, stores []string) {
	for _, store := range stores {
		streams.Logf("Replaced store %s cannot be read, and may still hold these records. "+
			"To erase it: %s %[1]s --discard", store, t.CommandLine("undo"))
	}
}
