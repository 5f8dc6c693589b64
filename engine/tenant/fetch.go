package tenant

import (
	"context"
	"fmt"
	"slices"

	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// Include says what fetched records have besides their ids and metadata.
type Include struct{ Text, Vector bool }

// A choice is some records of one kind, picked from the index at one version.
type choice struct {
	kind    record.Kind
	refs    []index.Ref
	version store.Version
	// hasConflict means that a write changed a record while the choice was being made, which makes it void.
	hasConflict bool
	// touches holds those that the records had when they were picked, by id. If it is nil, they are looked up later.
	touches map[string][]record.Touch
	// rankedWithin is the selection of a search by vector. Such a choice takes long to make, so it is not void if a
	// record has only been patched, and is still selected.
	rankedWithin *Selection
}

// A chooser makes a choice. It may be called again, so it must set each of its results every time.
type chooser func(*Open) (choice, error)

func (c choice) keys() []record.Key {
	keys := make([]record.Key, len(c.refs))
	for i, ref := range c.refs {
		keys[i] = record.Key{Kind: c.kind, ID: ref.ID}
	}
	return keys
}

// ids is not nil, so as a Selection's it selects no other document.
func (c choice) ids() []string {
	ids := make([]string, len(c.refs))
	for i, ref := range c.refs {
		ids[i] = ref.ID
	}
	return ids
}

// fetched is the records of a choice as they were at its version, unless there is a conflict.
type fetched struct {
	records []record.Record
	version store.Version
	// hasConflict means that a write has changed or removed one of them since.
	hasConflict bool
}

// A fetcher reads chosen records from the store, within a request's reservation for its reply.
type fetcher struct {
	include     Include
	reply       *budget.Reservation
	vectorBytes int64
	// extraBytes is reserved for each record, for what the caller will add to it.
	extraBytes int64
}

func (f fetcher) chooseAndFetch(ctx context.Context, o *Open, choose chooser) (fetched, error) {
	var lastNumber int64
	o.view.peek(func(x *index.Index) { lastNumber = x.Documents().LastNumber() })
	chosen, err := choose(o)
	if err != nil {
		return fetched{}, err
	}
	if chosen.hasConflict || len(chosen.refs) == 0 {
		return fetched{version: chosen.version, hasConflict: chosen.hasConflict}, nil
	}
	if chosen.touches == nil && chosen.kind == record.Document {
		o.view.peek(func(x *index.Index) { chosen.touches = x.Documents().TouchesOf(chosen.refs) })
	}
	found, err := f.fetch(ctx, o.store, chosen)
	if err != nil || found.hasConflict {
		return found, err
	}
	var written []record.Record
	for i, r := range found.records {
		found.records[i].Metadata = filter.Touch(r, chosen.touches[r.ID])
		if r.Version > chosen.version {
			written = append(written, found.records[i])
		}
	}
	if len(written) == 0 {
		return found, nil
	}
	if isValid, err := survivesWrites(ctx, o, chosen, written, lastNumber); !isValid {
		return fetched{version: chosen.version, hasConflict: true}, err
	}
	return found, nil
}

// survivesWrites reports whether a choice still holds, though some of its records have been written since.
// A record above lastNumber may have been deleted and put again.
func survivesWrites(
	ctx context.Context, o *Open, chosen choice, written []record.Record, lastNumber int64,
) (bool, error) {
	if chosen.rankedWithin == nil {
		return false, nil
	}
	selected := 0
	sieve := index.NewSieve(o.resources.Cache, Selection{Filter: chosen.rankedWithin.Filter}, func(record.Key) {
		selected++
	})
	numbers := make([]int64, len(written))
	for i, r := range written {
		sieve.Offer(r)
		numbers[i] = r.Number
	}
	sieve.Flush()
	if selected < len(written) || slices.Max(numbers) > lastNumber {
		return false, nil
	}
	// Only a put changes a text, and every put writes a vector. They are read a few at a time, as a search does.
	const vectorsAtOnce = 8
	for part := range slices.Chunk(numbers, vectorsAtOnce) {
		if _, wasPut, err := o.store.vectors(ctx, part, chosen.version); wasPut || err != nil {
			return false, err
		}
	}
	return true, nil
}

// chooseAndFetchLocked is chooseAndFetch for a caller that has locked out every write.
func (f fetcher) chooseAndFetchLocked(ctx context.Context, o *Open, choose chooser) ([]record.Record, error) {
	// A database ends a lock that is held for too long, so a conflict is still possible. Two
	// at one version are no write's doing: the index has a record that the store has lost.
	lastVersion := store.Version(-1)
	for {
		found, err := f.chooseAndFetch(ctx, o, choose)
		if err != nil || !found.hasConflict {
			return found.records, err
		}
		if found.version == lastVersion {
			return nil, fmt.Errorf("%w: records have gone missing", record.ErrDamaged)
		}
		lastVersion = found.version
	}
}

// fitting returns as many of refs as one reply may hold, and at least the first.
func (f fetcher) fitting(refs []index.Ref) []index.Ref {
	cost := f.newCost()
	for i, ref := range refs {
		cost.add(ref)
		if i > 0 && cost.total() > f.reply.Share() {
			return refs[:i]
		}
	}
	return refs
}

func (f fetcher) newCost() fetchCost {
	return fetchCost{include: f.include, vectorBytes: f.vectorBytes, stepBytes: f.reply.Share() / 4}
}

func (f fetcher) fetch(ctx context.Context, from *storeHandle, chosen choice) (fetched, error) {
	cost := f.newCost()
	for _, ref := range chosen.refs {
		cost.add(ref)
	}
	bytes := cost.total() + f.extraBytes*int64(len(chosen.refs))
	if bytes > f.reply.Largest() {
		return fetched{}, fmt.Errorf(
			"%w: these %d records take %d bytes, and this server's memory limit allows %d at once; ask for fewer",
			record.ErrTooLarge, len(chosen.refs), bytes, f.reply.Largest())
	}
	if err := f.reply.Set(ctx, bytes); err != nil {
		return fetched{}, err
	}
	if f.include.Text {
		return f.fetchAtOnce(ctx, from, chosen)
	}
	return f.fetchWithoutText(ctx, from, chosen, cost.step())
}

// fetchWithoutText reads stepBytes of text at a time, and drops it.
func (f fetcher) fetchWithoutText(
	ctx context.Context, from *storeHandle, chosen choice, stepBytes int64,
) (fetched, error) {
	records := make([]record.Record, 0, len(chosen.refs))
	step := chosen
	for rest := chosen.refs; len(rest) > 0; rest = rest[len(step.refs):] {
		step.refs = withinText(rest, stepBytes)
		found, err := f.fetchAtOnce(ctx, from, step)
		if err != nil || found.hasConflict {
			return found, err
		}
		for _, r := range found.records {
			r.Text = ""
			records = append(records, r)
		}
	}
	return fetched{records: records, version: chosen.version}, nil
}

func (f fetcher) fetchAtOnce(ctx context.Context, from *storeHandle, chosen choice) (fetched, error) {
	records, err := from.fetch(ctx, chosen.keys(), f.include.Vector)
	if err != nil {
		return fetched{}, err
	}
	return fetched{records: records, version: chosen.version, hasConflict: len(records) < len(chosen.refs)}, nil
}

// withinText returns the first of refs, and as many more as keep their text within bytes.
func withinText(refs []index.Ref, bytes int64) []index.Ref {
	for i, ref := range refs {
		bytes -= int64(ref.TextSize)
		if i > 0 && bytes < 0 {
			return refs[:i]
		}
	}
	return refs
}

// A fetchCost adds up the memory that fetching some records takes. A store always reads the text,
// which a record's checksum covers. Text that is not wanted is read a step at a time, and dropped.
type fetchCost struct {
	include Include
	// vectorBytes is the size of one vector, and stepBytes how much unwanted text a step should hold.
	vectorBytes, stepBytes int64

	kept, unwantedText, longestUnwanted int64
}

func (c *fetchCost) add(ref index.Ref) {
	const overhead = 256
	size := int64(ref.Size)
	if !c.include.Vector {
		size -= c.vectorBytes
	}
	if !c.include.Text {
		text := int64(ref.TextSize)
		size -= text
		c.unwantedText += text
		c.longestUnwanted = max(c.longestUnwanted, text)
	}
	c.kept += overhead + max(0, size)
}

// step is the most unwanted text that is held at once.
func (c *fetchCost) step() int64 { return min(c.unwantedText, max(c.stepBytes, c.longestUnwanted)) }

func (c *fetchCost) total() int64 { return c.kept + c.step() }
