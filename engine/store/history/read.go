package history

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// pageEntries is how many small entries are read at once.
const pageEntries = 500

// errStop ends a scan early, with no error.
var errStop = errors.New("stop")

// pointer is *T, if that is a value.
type pointer[T any] interface {
	*T
	value
}

// getEach reads the value under each item's key. It gives nil for a key that is absent.
func getEach[T any, P pointer[T], Item any](
	ctx context.Context, journal store.JournalReader, items []Item, keyOf func(Item) key,
) ([]*T, error) {
	values := make([]*T, 0, len(items))
	for part := range slices.Chunk(items, pageEntries) {
		keys := make([][]byte, len(part))
		for i, item := range part {
			keys[i] = keyOf(item)
		}
		found, err := journal.Get(ctx, keys)
		if err != nil {
			return nil, err
		}
		for _, data := range found {
			var v *T
			if data != nil {
				v = new(T)
				if err := decode(data, P(v)); err != nil {
					return nil, err
				}
			}
			values = append(values, v)
		}
	}
	return values, nil
}

// get returns nil if the key is absent.
func get[T any, P pointer[T]](ctx context.Context, journal store.JournalReader, k key) (*T, error) {
	values, err := getEach[T, P](ctx, journal, []key{k}, func(k key) key { return k })
	if err != nil {
		return nil, err
	}
	return values[0], nil
}

// scan visits a whole range, a page at a time, until visit returns errStop. Visit may use the journal.
func scan(ctx context.Context, journal store.JournalReader, keys store.KeyRange, visit func(store.Entry) error) error {
	return scanPages(ctx, journal, keys, func(page []store.Entry) error {
		for _, entry := range page {
			if err := visit(entry); err != nil {
				return err
			}
		}
		return nil
	})
}

func scanPages(
	ctx context.Context, journal store.JournalReader, keys store.KeyRange, visit func([]store.Entry) error,
) error {
	for {
		page, err := journal.Scan(ctx, keys)
		if err != nil || len(page) == 0 {
			return err
		}
		if err := visit(page); errors.Is(err, errStop) {
			return nil
		} else if err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if last := page[len(page)-1].Key; keys.Reverse {
			keys.To = last
		} else {
			keys.From = append(slices.Clip(last), 0)
		}
	}
}

// scanValues is scan for a caller that needs no keys.
func scanValues[T any, P pointer[T]](
	ctx context.Context, journal store.JournalReader, keys store.KeyRange, visit func(*T) error,
) error {
	return scan(ctx, journal, keys, func(entry store.Entry) error {
		v := new(T)
		if err := decode(entry.Value, P(v)); err != nil {
			return err
		}
		return visit(v)
	})
}

// scanKept visits the kept states in some ranges, which are disjoint or equal. It reads neighbouring ranges
// together, since a round trip for each would make a large delete outlast a database's limit on a transaction.
func scanKept(ctx context.Context, journal store.JournalReader, ranges []store.KeyRange, visit func(*kept)) error {
	const fewest = 8
	slices.SortFunc(ranges, func(a, b store.KeyRange) int { return bytes.Compare(a.From, b.From) })
	for limit := fewest; len(ranges) > 0; {
		page, err := journal.Scan(ctx, store.KeyRange{From: ranges[0].From, To: ranges[len(ranges)-1].To, Limit: limit})
		if err != nil || len(page) == 0 {
			return err
		}
		wanted := 0
		for _, entry := range page {
			// No entry is past the last range.
			for bytes.Compare(entry.Key, ranges[0].To) >= 0 {
				ranges = ranges[1:]
			}
			if bytes.Compare(entry.Key, ranges[0].From) < 0 {
				continue
			}
			k := new(kept)
			if err := decode(entry.Value, k); err != nil {
				return err
			}
			visit(k)
			wanted++
			ranges[0].From = append(slices.Clip(entry.Key), 0)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		limit = min(max(fewest, fewest*wanted), pageEntries)
	}
	return nil
}

// firstIn returns an entry with no Key if the range is empty.
func firstIn(ctx context.Context, journal store.JournalReader, keys store.KeyRange) (store.Entry, error) {
	keys.Limit = 1
	page, err := journal.Scan(ctx, keys)
	if err != nil || len(page) == 0 {
		return store.Entry{}, err
	}
	return page[0], nil
}

func readHead(ctx context.Context, journal store.JournalReader) (head, error) {
	h, err := get[head](ctx, journal, headKey())
	if h == nil {
		return head{}, err
	}
	return *h, nil
}

// tracesOfKeys gives nil for a key with no trace.
func tracesOfKeys(ctx context.Context, journal store.JournalReader, keys []record.Key) ([]*trace, error) {
	return getEach[trace](ctx, journal, keys, func(k record.Key) key { return traceKey(hashOfKey(k)) })
}

// tracesOfNumbers returns the traces that have one of these lineages or present numbers, by that number.
func tracesOfNumbers(ctx context.Context, journal store.JournalReader, numbers []int64) (map[int64]*trace, error) {
	hashes, err := getEach[hash](ctx, journal, numbers, numberKey)
	if err != nil {
		return nil, err
	}
	found, err := getEach[trace](ctx, journal, present(hashes), func(h *hash) key { return traceKey(*h) })
	byNumber := make(map[int64]*trace, len(found))
	for _, t := range present(found) {
		byNumber[t.lineage], byNumber[t.number] = t, t
	}
	return byNumber, err
}

// present returns the values that are not nil.
func present[T any](values []*T) []*T {
	return slices.DeleteFunc(slices.Clone(values), func(v *T) bool { return v == nil })
}

// fetchEach visits the live records with these numbers. It cannot know their sizes beforehand, so it begins with a
// few, and takes more at once while they are small.
func fetchEach(
	ctx context.Context, journal store.JournalReader, numbers []int64, withVectors bool,
	visit func(record.Record) error,
) error {
	const fewest, most = 8, 128
	largest := int64(1)
	for atOnce := fewest; len(numbers) > 0; atOnce = min(2*atOnce, most, fewest+int(pageBytes/largest)) {
		part := numbers[:min(atOnce, len(numbers))]
		numbers = numbers[len(part):]
		records, err := journal.FetchNumbers(ctx, part, withVectors)
		if err != nil {
			return err
		}
		for _, r := range records {
			largest = max(largest, r.Size())
			if err := visit(r); err != nil {
				return err
			}
		}
	}
	return nil
}

// Stats are a journal's counters.
type Stats struct {
	// Bytes count against the quota, and can be freed.
	Bytes      int64
	KeptStates int64
	// Expired counts the records that batches with ExpiredAt have deleted. LastExpiry is zero if there are none.
	Expired    int64
	LastExpiry time.Time
}

// ReadStats reads one entry.
func ReadStats(ctx context.Context, journal store.JournalReader) (Stats, error) {
	h, err := readHead(ctx, journal)
	stats := Stats{Bytes: h.bytes, KeptStates: h.states, Expired: h.expired}
	if h.expired > 0 {
		stats.LastExpiry = timeOf(h.lastExpiry)
	}
	return stats, err
}

// VisitKept visits the kept states of these keys, or all of them if keys is nil, even those that are past their time.
// Each has only its Key, Number and Metadata. If nothing is kept, it reads one entry.
func VisitKept(ctx context.Context, journal store.JournalReader, keys []record.Key, visit func(record.Record)) error {
	if h, err := readHead(ctx, journal); err != nil || h.states == 0 {
		return err
	}
	var ranges []store.KeyRange
	if keys == nil {
		ranges = append(ranges, states().all())
	}
	found, err := tracesOfKeys(ctx, journal, keys)
	if err != nil {
		return err
	}
	for _, t := range found {
		if t != nil && t.mayHaveStates {
			ranges = append(ranges, statesOf(t.lineage).all())
		}
	}
	return scanKept(ctx, journal, ranges, func(k *kept) { visit(k.record()) })
}

// CountRuns returns how many runs a batch would erase if its ForgetUser were this digest.
func CountRuns(ctx context.Context, journal store.JournalReader, user string) (count int64, err error) {
	err = scan(ctx, journal, runsOf(user).all(), func(store.Entry) error {
		count++
		return nil
	})
	return count, err
}

// newestKept returns nil if the trace is nil, or has no kept state.
func newestKept(ctx context.Context, journal store.JournalReader, t *trace) (newest *kept, err error) {
	if t == nil || !t.mayHaveStates {
		return nil, nil //nolint:nilnil // there is none
	}
	keys := statesOf(t.lineage).all()
	keys.Reverse, keys.Limit = true, 1
	err = scanValues(ctx, journal, keys, func(k *kept) error {
		newest = k
		return errStop
	})
	return newest, err
}

// visitBodies visits kept states as whole records. It reads about pageBytes of them at once.
func visitBodies(
	ctx context.Context, journal store.JournalReader, states []*kept, visit func(*kept, record.Record) error,
) error {
	for len(states) > 0 {
		count := 0
		for size := int64(0); count < len(states) && size < pageBytes; count++ {
			size += states[count].bodySize
		}
		found, err := getEach[body](ctx, journal, states[:count], func(k *kept) key {
			return bodyKey(k.superseded, k.lineage)
		})
		if err != nil {
			return err
		}
		for i, b := range found {
			if b == nil {
				return errUnreadable
			}
			whole := states[i].record()
			whole.Text, whole.Vector = b.text, record.DecodeVector(b.vector)
			if err := visit(states[i], whole); err != nil {
				return err
			}
		}
		states = states[count:]
	}
	return nil
}
