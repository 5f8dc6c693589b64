package tenant

import (
	"context"
	"errors"
	"sync"

	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/keyword"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// maxKeywordPasses bounds an update, which might otherwise never catch up with a busy writer.
const maxKeywordPasses = 3

// A keywordIndex finds one kind of record by its words. The follower feeds it, through the view's change log.
//
// It is built by its first search and updated only by later ones. So a tenant that has no such searches
// pays nothing, and a write waits for it only when it needs its memory.
type keywordIndex struct {
	// running bounds an update. As with a load, the work is kept for the retry of a client that gives up.
	running  context.Context
	kind     record.Kind
	purpose  budget.Purpose
	memory   memory
	store    *storeHandle
	view     *view
	follower *follower

	mu sync.Mutex
	// index is nil until it is built.
	index *keyword.Index
	// unread holds the records that changed while the last pass was reading them.
	unread   []int64
	logLimit int
	// refusedAt, unless it is 0, is the size of the main index when that last left no room for this one.
	refusedAt int64
}

// search calls score with an index that has every acknowledged write. score may read the view.
// The choice that search returns has the version of that index, and no records.
// If it has a conflict, then writes kept the index from reaching any one version, and score was not called.
func (k *keywordIndex) search(
	ctx context.Context, query keyword.Query, score func(*keyword.Index) error,
) (choice, error) {
	if err := k.follower.catchUp(ctx); err != nil {
		return choice{}, err
	}
	if query.IsEmpty() || !k.store.exists() {
		return choice{kind: k.kind}, score(keyword.New())
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	chosen, fits, err := k.updateIfItFits()
	if err == nil && !fits {
		// Each search must then read every text, for an index of only its own words, which is too small to charge.
		defer k.clear()
		chosen, err = k.update(ctx, keywordBuild{
			empty: func() *keyword.Index { return keyword.NewFor(query) },
			grown: func(int64) error { return nil },
			// With a snapshot, one search after another would keep the store from ever erasing anything.
			usesSnapshot: false,
		})
	}
	if err != nil || chosen.hasConflict {
		return chosen, err
	}
	return chosen, score(k.index)
}

// updateIfItFits needs the lock. Records come first: if they leave no room for the
// index, it is not tried again until some have been deleted.
func (k *keywordIndex) updateIfItFits() (chosen choice, fits bool, err error) {
	recordBytes := k.memory.charged(budget.ForIndex)
	if k.refusedAt > 0 && recordBytes >= k.refusedAt {
		return choice{}, false, nil
	}
	k.refusedAt = 0
	reserve := k.memory.reserveAsItGrows(k.running, k.purpose)
	chosen, err = k.update(k.running, keywordBuild{
		empty: keyword.New,
		grown: func(footprint int64) error { return reserve(footprint + changeLogFootprint(k.logLimit)) },
		// For notes, a snapshot would read all of a crew's documents too.
		usesSnapshot: k.kind == record.Document,
	})
	if err == nil {
		k.memory.set(k.purpose, k.index.Footprint()+changeLogFootprint(k.logLimit))
		return chosen, true, nil
	}
	k.clear()
	if errors.Is(err, record.ErrMemoryFull) {
		k.refusedAt = recordBytes
		return choice{}, false, nil
	}
	return choice{}, false, err
}

// keywordBuild says how an index is made.
type keywordBuild struct {
	empty func() *keyword.Index
	// grown is told of the index's footprint as it rises.
	grown func(footprint int64) error
	// usesSnapshot fills an empty index from a snapshot of the store, and not by fetching each record.
	usesSnapshot bool
}

// update needs the lock. It starts from an empty index if it must. After an error the index must be cleared.
func (k *keywordIndex) update(ctx context.Context, build keywordBuild) (choice, error) {
	// A pass brings the index to the view's version, apart from the records that change before it has
	// read them. The next pass has only the changes of that time to read, so it is much shorter.
	for pass := 1; ; pass++ {
		work, err := k.takeWork(ctx)
		if err != nil {
			return choice{}, err
		}
		if err := k.apply(ctx, work, build); err != nil {
			return choice{}, err
		}
		if len(k.unread) == 0 || pass == maxKeywordPasses {
			return choice{kind: k.kind, version: work.version, hasConflict: len(k.unread) > 0}, nil
		}
		if err := k.follower.catchUp(ctx); err != nil {
			return choice{}, err
		}
	}
}

// keywordWork is what separates a keyword index from one version of the view.
type keywordWork struct {
	version   store.Version
	isRebuild bool
	// removed and written are the numbers of records, in order.
	removed, written []int64
	longestText      int64
}

func (k *keywordIndex) takeWork(ctx context.Context) (work keywordWork, err error) {
	addWritten := func(number int64, ref index.Ref) {
		work.written = append(work.written, number)
		work.longestText = max(work.longestText, int64(ref.TextSize))
	}
	version, err := k.follower.read(ctx, func(x *index.Index) {
		records := x.Records(k.kind)
		k.logLimit = changeLogLimit(records.Len())
		changed, isComplete := k.view.changeLog(k.kind).restart(k.logLimit, k.unread)
		if !isComplete {
			work.isRebuild = true
			work.written = make([]int64, 0, records.Len())
			for number, ref := range records.All() {
				addWritten(number, ref)
			}
		}
		for _, number := range changed {
			if ref, found := records.ByNumber(number); found {
				addWritten(number, ref)
			} else {
				work.removed = append(work.removed, number)
			}
		}
	})
	work.version = version
	return work, err
}

func (k *keywordIndex) apply(ctx context.Context, work keywordWork, build keywordBuild) error {
	if work.isRebuild {
		k.index = build.empty()
	}
	for _, number := range work.removed {
		k.index.Remove(number)
	}
	if len(work.written) == 0 {
		k.unread = nil
		return nil
	}
	reserved, err := k.reserveForText(ctx, work.longestText)
	if err != nil {
		return err
	}
	defer k.memory.release(budget.ForLongText, reserved)

	put := func(r record.Record, text string) error {
		if r.Kind == record.Note {
			r.ID = "" // notes are ranked by number, so their ids would only take memory
		}
		return k.index.PutWithin(r.Number, r.ID, text, build.grown)
	}
	texts := textReader{
		kind: k.kind, store: k.store, view: k.view, version: work.version, wanted: work.written, visit: put,
	}
	if work.isRebuild && build.usesSnapshot {
		k.unread, err = texts.scanAll(ctx)
	} else {
		k.unread, err = texts.fetchAll(ctx)
	}
	return err
}

// reserveForText reserves memory for reading a text of this length, if that is long, and returns how much.
func (k *keywordIndex) reserveForText(ctx context.Context, length int64) (int64, error) {
	bytes := textCopies * length
	if bytes < growthStep {
		return 0, nil
	}
	err := k.memory.reserve(ctx, budget.ForLongText, bytes)
	switch {
	case errors.Is(err, record.ErrMemoryFull):
		// A full tenant must still be searched. It leaves no room for another, so only one reads in this way.
		return 0, nil
	case err != nil:
		return 0, err
	}
	return bytes, nil
}

// drop frees the index's memory for records.
func (k *keywordIndex) drop() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.clear()
}

// clear needs the lock.
func (k *keywordIndex) clear() {
	k.index = nil
	k.unread = nil
	k.view.peek(func(*index.Index) { k.view.changeLog(k.kind).stop() })
	k.memory.set(k.purpose, 0)
}
