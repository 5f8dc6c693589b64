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

// A textReader reads the text of one kind of record for a keyword index.
//
// It fetches a few records at a time, and holds no snapshot. One snapshot after another would keep the store
// from ever erasing anything, and each would keep a connection while its index waited for memory.
type textReader struct {
	kind  record.Kind
	store *storeHandle
	view  *view
}

// read visits the records with these numbers, as they were at a version. It returns the numbers
// of those that it could not visit, because they have since changed or gone.
func (t textReader) read(
	ctx context.Context, numbers []int64, at store.Version, visit func(r record.Record, text string) error,
) (unread []int64, err error) {
	for len(numbers) > 0 {
		keys, taken := t.nextStep(numbers)
		records, err := t.store.fetch(ctx, keys, false)
		if err != nil {
			return nil, err
		}
		// A record that is newer may have another number. The rest come in the order of numbers.
		for _, number := range numbers[:taken] {
			for len(records) > 0 && records[0].Version > at {
				records = records[1:]
			}
			if len(records) == 0 || records[0].Number != number {
				unread = append(unread, number)
				continue
			}
			text, err := searchableText(records[0])
			if err != nil {
				return nil, err
			}
			if err := visit(records[0], text); err != nil {
				return nil, err
			}
			records = records[1:]
		}
		numbers = numbers[taken:]
	}
	return unread, nil
}

// nextStep takes the first few numbers, and returns the keys of those that are still in the index.
func (t textReader) nextStep(numbers []int64) (keys []record.Key, taken int) {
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
