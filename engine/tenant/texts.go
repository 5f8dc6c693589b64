package tenant

import (
	"context"

	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// These bound the records that are fetched at once for their words. No reservation covers them.
const (
	textStepRecords = 256
	textStepBytes   = 512 << 10
)

// A textReader reads some records for a keyword index, as they were at one version. It is used once.
type textReader struct {
	kind    record.Kind
	store   *storeHandle
	view    *view
	version store.Version
	visit   func(r record.Record, text string) error

	// wanted holds the numbers of the records that have yet to be read, in order.
	wanted []int64
	// unread holds the numbers of those that could not be, because they have since changed or gone.
	unread []int64
}

// fetchAll reads a few records at a time, and returns the numbers of those that it could not read.
func (t *textReader) fetchAll(ctx context.Context) (unread []int64, err error) {
	for rest := t.wanted; len(rest) > 0; {
		keys, taken := t.nextStep(rest)
		rest = rest[taken:]
		records, err := t.store.fetch(ctx, keys, false)
		if err != nil {
			return nil, err
		}
		for _, r := range records {
			if err := t.offer(r); err != nil {
				return nil, err
			}
		}
	}
	return append(t.unread, t.wanted...), nil
}

// scanAll is fetchAll from a snapshot, which is about twice as fast if most of the store is wanted.
func (t *textReader) scanAll(ctx context.Context) (unread []int64, err error) {
	if _, err := t.store.snapshot(ctx, store.SkipVectors, t.offer); err != nil {
		return nil, err
	}
	return append(t.unread, t.wanted...), nil
}

// offer visits a record if it is wanted. Those that are no newer than the version must come in order of number.
func (t *textReader) offer(r record.Record) error {
	if r.Version > t.version {
		return nil
	}
	for len(t.wanted) > 0 && t.wanted[0] < r.Number {
		t.unread = append(t.unread, t.wanted[0])
		t.wanted = t.wanted[1:]
	}
	if len(t.wanted) == 0 || t.wanted[0] != r.Number {
		return nil
	}
	t.wanted = t.wanted[1:]
	text, err := searchableText(r)
	if err != nil {
		return err
	}
	return t.visit(r, text)
}

// nextStep takes the first few numbers, and returns the keys of those that are still in the index.
func (t *textReader) nextStep(numbers []int64) (keys []record.Key, taken int) {
	numbers = numbers[:min(len(numbers), textStepRecords)]
	keys = make([]record.Key, 0, len(numbers))
	var unfetched, bytes int64
	if t.kind == record.Document {
		unfetched = vectorBytes(t.store.space)
	}
	t.view.peek(func(x *index.Index) {
		records := x.Records(t.kind)
		for _, number := range numbers {
			if ref, found := records.ByNumber(number); found {
				bytes += int64(ref.Size) - unfetched
				if len(keys) > 0 && bytes > textStepBytes {
					return
				}
				keys = append(keys, record.Key{Kind: t.kind, ID: ref.ID})
			}
			taken++
		}
	})
	return keys, taken
}

func searchableText(r record.Record) (string, error) {
	if r.Kind == record.Document {
		return r.Text, nil
	}
	details, err := r.NoteDetails()
	return details.Title + "\n" + r.Text, err
}
