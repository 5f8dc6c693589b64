package tenant

import (
	"context"
	"fmt"

	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// Include says what fetched records have besides their ids and metadata.
type Include struct{ Text, Vector bool }

// wholeNotes is for notes, whose size has no vector to take off.
var wholeNotes = Include{Text: true, Vector: true}

// A fetchCost adds up the memory that fetching some records takes. A store always reads the text,
// which a record's checksum covers. Text that is not wanted is read a step at a time, and dropped.
type fetchCost struct {
	include Include
	// vectorBytes is the size of one vector, and stepBytes how much unwanted text a step should hold.
	vectorBytes, stepBytes int64

	kept, unwantedText, longestUnwanted int64
}

func (t Tenant) newFetchCost(include Include) fetchCost {
	return fetchCost{include: include, vectorBytes: 4 * int64(t.registry.config.Space.Dimension), stepBytes: t.reply.Share() / 4}
}

func (c *fetchCost) add(ref index.Ref) {
	const overhead = 256
	size, text := int64(ref.Size), int64(ref.TextSize)
	if !c.include.Vector {
		size -= c.vectorBytes
	}
	if !c.include.Text {
		size -= text
		c.unwantedText, c.longestUnwanted = c.unwantedText+text, max(c.longestUnwanted, text)
	}
	c.kept += overhead + max(0, size)
}

// step is the most unwanted text that is held at once.
func (c *fetchCost) step() int64 { return min(c.unwantedText, max(c.stepBytes, c.longestUnwanted)) }

func (c *fetchCost) total() int64 { return c.kept + c.step() }

// fitting returns as many of refs as one reply may hold, and at least the first.
func (t Tenant) fitting(refs []index.Ref, include Include) []index.Ref {
	cost := t.newFetchCost(include)
	for i, ref := range refs {
		if cost.add(ref); i > 0 && cost.total() > t.reply.Share() {
			return refs[:i]
		}
	}
	return refs
}

// fetch borrows memory for the records, and extra bytes for each.
func (t Tenant) fetch(ctx context.Context, chosen choice, include Include, extra int64) ([]record.Record, error) {
	if len(chosen.refs) == 0 {
		return nil, nil
	}
	cost := t.newFetchCost(include)
	for _, ref := range chosen.refs {
		cost.add(ref)
	}
	bytes := cost.total() + extra*int64(len(chosen.refs))
	if bytes > t.reply.Largest() {
		return nil, fmt.Errorf("%w: these %d records take %d bytes, and this server's memory limit allows %d at once; ask for fewer",
			record.ErrTooLarge, len(chosen.refs), bytes, t.reply.Largest())
	}
	if err := t.reply.Set(ctx, bytes); err != nil {
		return nil, err
	}
	if include.Text {
		return chosen.fetch(ctx, include.Vector)
	}
	records := make([]record.Record, 0, len(chosen.refs))
	for rest := chosen.refs; len(rest) > 0; rest = rest[len(chosen.refs):] {
		chosen.refs = withinText(rest, cost.step())
		found, err := chosen.fetch(ctx, include.Vector)
		if err != nil {
			return nil, err
		}
		for i := range found {
			found[i].Text = ""
		}
		records = append(records, found...)
	}
	return records, nil
}

// withinText returns the first of refs, and as many more as keep their text within bytes.
func withinText(refs []index.Ref, bytes int64) []index.Ref {
	for i, ref := range refs {
		if bytes -= int64(ref.TextSize); i > 0 && bytes < 0 {
			return refs[:i]
		}
	}
	return refs
}

// fetch returns the records as they were when they were chosen, or ErrConflict.
func (c choice) fetch(ctx context.Context, withVectors bool) ([]record.Record, error) {
	records, err := c.store.Fetch(ctx, c.keys(), withVectors)
	if err != nil {
		return nil, err
	} else if len(records) < len(c.refs) {
		return nil, store.ErrConflict
	}
	for _, r := range records {
		if r.Version > c.version {
			return nil, store.ErrConflict
		}
	}
	return records, nil
}
