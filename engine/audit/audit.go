// Package audit writes the log's line for each operation that erases, takes back, imports or exports records.
//
// An Event has no field for text, an id, a filter, a run or an end user, so a line cannot hold one.
package audit

import (
	"context"
	"log/slog"
	"time"
)

// Action is what was done.
type Action string

// The actions. docs/reference/security.md says what each one counts.
const (
	Delete          Action = "delete"
	DeleteNotes     Action = "delete_notes"
	DeleteReplaced  Action = "delete_replaced"
	DiscardReplaced Action = "discard_replaced"
	Expire          Action = "expire"
	ForgetUser      Action = "forget_user"
	EraseTenant     Action = "erase_tenant"
	Revert          Action = "revert"
	Import          Action = "import"
	Merge           Action = "merge"
	UndoImport      Action = "undo_import"
	Export          Action = "export"
)

// Outcome is how an action ended.
type Outcome int

// The outcomes.
const (
	Done Outcome = iota
	// Failed means that the action stopped midway, after Count records.
	Failed
	// Unknown means that the store did not say whether the write took effect.
	Unknown
)

func (o Outcome) String() string { return [...]string{"done", "failed", "unknown"}[o] }

// Actor is who acts, and on which tenant. What the server does by itself has only a Tenant.
type Actor struct {
	Tenant, KeyID, RequestID string
	// ClaimedCaller is whom the client says it acts for. Nothing has checked it.
	ClaimedCaller string
}

// Event is one action.
type Event struct {
	Actor
	Action  Action
	Count   int64
	Outcome Outcome
}

// Write logs an event, whatever the log's level.
func Write(ctx context.Context, log *slog.Logger, event Event) {
	line := slog.NewRecord(time.Now(), slog.LevelInfo, "audit", 0)
	line.AddAttrs(
		slog.String("action", string(event.Action)),
		slog.String("outcome", event.Outcome.String()),
		slog.String("tenant", event.Tenant),
		slog.String("key_id", event.KeyID),
		slog.Int64("count", event.Count),
	)
	if event.ClaimedCaller != "" {
		line.AddAttrs(slog.String("claimed_caller", event.ClaimedCaller))
	}
	if event.RequestID != "" {
		line.AddAttrs(slog.String("request_id", event.RequestID))
	}
	// It is the Logger that checks the level, and not its handler. A log that cannot be written has nobody to tell.
	_ = log.Handler().Handle(ctx, line)
}

// Trail writes the events of one request.
type Trail struct {
	Actor
	Log *slog.Logger
}

// Write logs an action of the trail's actor.
func (t Trail) Write(ctx context.Context, action Action, count int64, outcome Outcome) {
	Write(ctx, t.Log, Event{Actor: t.Actor, Action: action, Count: count, Outcome: outcome})
}
