package cli

import (
	"context"

	engineclient "crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/internal/terminal"
)

// replacedCopies is the selected records in the stores that a tenant keeps for undo, and in its history.
type replacedCopies struct {
	conn   *connection
	target wire.Target
	// unreadable names the stores that the engine could not read.
	unreadable []string
}

func (r *replacedCopies) isReachable() bool {
	return r.conn.ServerInfo.Has(wire.CapabilityReplacedDelete)
}

func (r *replacedCopies) count(ctx context.Context) (wire.ReplacedCount, error) {
	return r.apply(ctx, r.conn.CountReplaced)
}

func (r *replacedCopies) delete(ctx context.Context) error {
	_, err := r.apply(ctx, r.conn.DeleteFromReplaced)
	return err
}

func (r *replacedCopies) apply(
	ctx context.Context, call func(context.Context, wire.Target) (wire.ReplacedCount, error),
) (wire.ReplacedCount, error) {
	if !r.isReachable() {
		return wire.ReplacedCount{}, nil
	}
	found, err := call(ctx, r.target)
	r.unreadable = found.Unreadable
	return found, err
}

// mentionUnreached names each store that may still hold the records, and the command that erases it.
func (r *replacedCopies) mentionUnreached(ctx context.Context, streams *terminal.Streams) {
	if r.isReachable() {
		r.conn.MentionUnreadable(streams, r.unreadable)
		return
	}
	undo := r.conn.CommandLine("undo")
	const tooOld = "This engine is too old to delete from replaced stores"
	stores, err := r.conn.Replaced(ctx)
	if err != nil {
		streams.Logf(tooOld+", and they could not be listed: %v. List them with '%s --list', "+
			"and erase each with --discard.", engineclient.WithoutURL(err), undo)
	}
	for _, store := range stores {
		streams.Logf(tooOld+". Until %s, store %s (%s) may still hold these records, and undo would bring them back. "+
			"To erase all of that store: %s %[2]s --discard",
			terminal.FormatTime(store.ExpiresAt), store.Store, terminal.FormatRecords(store.Records), undo)
	}
}
