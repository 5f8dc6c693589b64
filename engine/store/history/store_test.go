package history

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/enginetest"
)

const day = 24 * time.Hour

// memoryJournal is a store's journal and records.
type memoryJournal struct {
	// entries are in order.
	entries []store.Entry
	records map[record.Key]record.Record
	keyOf   map[int64]record.Key
	// maxPage stands for a back end's bound on the bytes of a page.
	maxPage int
	traffic traffic
	// asked has the keys of each Get.
	asked [][]byte
}

// traffic counts calls, and the keys and records that they carry.
type traffic struct{ gets, scans, writes, read, written int }

func (j *memoryJournal) find(key []byte) (int, bool) {
	return slices.BinarySearchFunc(
		j.entries,
		key,
		func(e store.Entry, key []byte) int { return bytes.Compare(e.Key, key) },
	)
}

func (j *memoryJournal) Get(_ context.Context, keys [][]byte) ([][]byte, error) {
	j.traffic.gets++
	j.asked = append(j.asked, keys...)
	j.traffic.read += len(keys)
	values := make([][]byte, len(keys))
	for i, key := range keys {
		if at, ok := j.find(key); ok {
			values[i] = j.entries[at].Value
		}
	}
	return values, nil
}

func (j *memoryJournal) Scan(_ context.Context, keys store.KeyRange) ([]store.Entry, error) {
	from, _ := j.find(keys.From)
	to, _ := j.find(keys.To)
	count := max(0, min(to-from, keys.Limit, j.maxPage))
	j.traffic.scans++
	j.traffic.read += count
	if keys.Limit <= 0 || len(keys.From) == 0 {
		return nil, fmt.Errorf("a bad range: %+v", keys)
	}
	if !keys.Reverse {
		return slices.Clone(j.entries[from : from+count]), nil
	}
	page := slices.Clone(j.entries[to-count : to])
	slices.Reverse(page)
	return page, nil
}

func (j *memoryJournal) Fetch(_ context.Context, keys []record.Key, withVectors bool) (found []record.Record, _ error) {
	j.traffic.read += len(keys)
	for _, key := range keys {
		if r, ok := j.records[key]; ok {
			if !withVectors {
				r.Vector = nil
			}
			found = append(found, r)
		}
	}
	return found, nil
}

func (j *memoryJournal) FetchNumbers(ctx context.Context, numbers []int64, withVectors bool) ([]record.Record, error) {
	keys := make([]record.Key, len(numbers))
	for i, number := range numbers {
		keys[i] = j.keyOf[number]
	}
	return j.Fetch(ctx, keys, withVectors)
}

func (j *memoryJournal) Write(_ context.Context, deletes [][]byte, puts []store.Entry) error {
	j.traffic.writes++
	j.traffic.written += len(deletes) + len(puts)
	for _, key := range deletes {
		if at, ok := j.find(key); ok {
			j.entries = slices.Delete(j.entries, at, at+1)
		}
	}
	for _, put := range puts {
		if len(put.Key) == 0 || len(put.Key) > store.MaxJournalKeyBytes {
			return fmt.Errorf("a bad key: %q", put.Key)
		}
		if at, ok := j.find(put.Key); ok {
			j.entries[at] = put
		} else {
			j.entries = slices.Insert(j.entries, at, put)
		}
	}
	return nil
}

// testStore commits as a back end does, but cannot roll back.
type testStore struct {
	*memoryJournal
	t        testing.TB
	totals   store.Totals
	now      time.Time
	keep     time.Duration
	quota    store.Quota
	partSize int
	// mayMiscount is for a damaged import, whose bytes may be miscounted until its writes have gone.
	mayMiscount bool
}

func newStore(t testing.TB) *testStore {
	return &testStore{
		memoryJournal: &memoryJournal{
			records: map[record.Key]record.Record{},
			keyOf:   map[int64]record.Key{},
			maxPage: 1000,
		},
		t:        t,
		now:      time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC),
		keep:     store.DefaultHistory,
		partSize: 1000,
	}
}

func (s *testStore) tryCommit(batch store.Batch) (Outcome, error) {
	batch.KeepHistory, batch.Quota = s.keep, s.quota
	version := s.totals.Version + 1
	planner, recorder := store.NewPlanner(s.totals, version), NewRecorder(s.memoryJournal, batch)
	var plan store.Plan
	for part := range batch.Parts(s.partSize) {
		rows := map[record.Key]store.Row{}
		for key := range part.Keys() {
			if r, ok := s.records[key]; ok {
				rows[key] = store.Row{
					Number:        r.Number,
					Size:          r.Size(),
					MetadataBytes: int64(len(r.Metadata)),
					Live:          true,
				}
			}
		}
		var err error
		if plan, err = planner.Plan(part, rows); err != nil {
			return Outcome{}, err
		}
		if err := recorder.Record(s.t.Context(), part, plan); err != nil {
			return Outcome{}, err
		}
		s.writePlan(plan)
	}
	outcome, err := recorder.Finish(s.t.Context(), plan, version)
	s.totals = outcome.Totals
	return outcome, err
}

func (s *testStore) writePlan(plan store.Plan) {
	for _, number := range plan.Deletes {
		delete(s.records, s.keyOf[number])
		delete(s.keyOf, number)
	}
	for _, put := range plan.Puts {
		s.records[put.Key], s.keyOf[put.Number] = put.Record, put.Key
	}
	for _, patch := range plan.Patches {
		r := s.records[patch.Key]
		r.Metadata = patch.Metadata
		s.records[patch.Key] = r
	}
}

func (s *testStore) commit(batch store.Batch) Outcome {
	s.t.Helper()
	outcome, err := s.tryCommit(batch)
	enginetest.Must(s.t, err)
	if !s.mayMiscount {
		s.checkCounters()
	}
	return outcome
}

// origin moves the clock on. A run whose id is "x/y" has the user x.
func (s *testStore) origin(run string, mode store.HistoryMode) *store.Origin {
	s.now = s.now.Add(time.Second)
	label := store.RunLabel{ID: run, Name: "crew"}
	if user, _, ok := strings.Cut(run, "/"); ok {
		label.User, label.UserDigest = user, record.UserDigest(user)
	}
	return &store.Origin{Time: s.now, KeyID: "key", Run: label, History: mode}
}

// write takes steps such as "a=text" for a put and "-a" for a delete.
func (s *testStore) write(run string, mode store.HistoryMode, steps ...string) Outcome {
	s.t.Helper()
	batch := store.Batch{Origin: s.origin(run, mode)}
	for _, step := range steps {
		if id, text, ok := strings.Cut(step, "="); ok {
			batch.Puts = append(batch.Puts, document(id, text))
		} else {
			batch.Deletes = append(batch.Deletes, keyOf(step[1:]))
		}
	}
	return s.commit(batch)
}

func (s *testStore) view() View { return View{Journal: s.memoryJournal, Now: s.now, Keep: s.keep} }

func (s *testStore) plan(options RevertOptions) RevertPlan {
	s.t.Helper()
	plan, err := s.view().PlanRevert(s.t.Context(), options)
	enginetest.Must(s.t, err)
	return plan
}

// revert commits a revert as the run with this id.
func (s *testStore) revert(id string, options RevertOptions) wire.Reverted {
	s.t.Helper()
	plan := s.plan(options)
	plan.Batch.Origin = s.origin(id, store.KeepOld)
	plan.Reply.Revertible = s.commit(plan.Batch).Result.Revertible
	return plan.Reply
}

func (s *testStore) sweep() (commits int) {
	s.t.Helper()
	for more := true; more; commits++ {
		s.commit(store.Batch{TrimAt: s.now})
		next, err := s.view().NextTrim(s.t.Context())
		enginetest.Must(s.t, err)
		more = !next.IsZero() && !next.After(s.now)
	}
	return commits
}

func (s *testStore) runs(pageSize int) (runs []wire.Run) {
	s.t.Helper()
	for page := (Page{Limit: pageSize}); ; {
		list, err := s.view().Runs(s.t.Context(), page)
		enginetest.Must(s.t, err)
		runs, page.Cursor = append(runs, list.Runs...), list.Next
		if list.Next == "" {
			return runs
		}
	}
}

// changes returns lines such as "changed a: old > new".
func (s *testStore) changes(run string, page Page) (lines []string) {
	s.t.Helper()
	textOf := func(state *wire.RecordState) string {
		if state == nil {
			return "-"
		}
		return state.Text
	}
	for {
		list, err := s.view().Changes(s.t.Context(), run, page)
		enginetest.Must(s.t, err)
		for _, c := range list.Changes {
			lines = append(lines, fmt.Sprintf("%s %s: %s > %s", c.Action, c.ID, textOf(c.Before), textOf(c.After)))
		}
		if page.Cursor = list.Next; list.Next == "" {
			return lines
		}
	}
}

// texts returns the records as "a=text b=text".
func (s *testStore) texts() string {
	var texts []string
	for key, r := range s.records {
		texts = append(texts, key.ID+"="+r.Text)
	}
	slices.Sort(texts)
	return strings.Join(texts, " ")
}

func (s *testStore) holds(text string) bool {
	return slices.ContainsFunc(s.entries, func(e store.Entry) bool {
		return bytes.Contains(e.Key, []byte(text)) || bytes.Contains(e.Value, []byte(text))
	})
}

func (s *testStore) head() head {
	s.t.Helper()
	var h head
	if at, ok := s.find(headKey()); ok {
		enginetest.Must(s.t, decode(s.entries[at].Value, &h))
	}
	return h
}

// checkCounters checks the head against the entries.
func (s *testStore) checkCounters() {
	s.t.Helper()
	var size int64
	var counts [256]int64
	for _, e := range s.entries {
		if counts[e.Key[0]]++; e.Key[0] != 'x' {
			size += e.Size()
		}
	}
	h := s.head()
	if h.bytes != size || h.writes != counts['w'] || h.traces != counts['k'] || h.states != counts['s'] ||
		counts['s'] != counts['b'] || counts['e'] != counts['g'] || (h.writes == 0 && size > 0) {
		s.t.Fatalf("the head is %+v, but there are %d bytes, and from b on these entries: %v", h, size, counts['b':'y'])
	}
}

func (s *testStore) export() (items [][]byte) {
	s.t.Helper()
	enginetest.Must(s.t, s.view().Export(s.t.Context(), func(item []byte) error {
		items = append(items, item)
		return nil
	}))
	return items
}

// withoutHistory returns a store with the same records.
func (s *testStore) withoutHistory() *testStore {
	other := *s
	other.memoryJournal = &memoryJournal{records: maps.Clone(s.records), keyOf: maps.Clone(s.keyOf), maxPage: s.maxPage}
	return &other
}

func (s *testStore) load(items [][]byte, atOnce int) error {
	for part := range slices.Chunk(items, atOnce) {
		err := Import(s.t.Context(), s.memoryJournal, part, func(r record.Record) error { return r.Validate(2) })
		if err != nil {
			return err
		}
	}
	return nil
}

func keyOf(id string) record.Key { return record.Key{Kind: record.Document, ID: id} }

func document(id, text string) record.Record {
	return record.Record{Key: keyOf(id), Text: text, Metadata: []byte(`{}`), Vector: []float32{1, float32(len(text))}}
}

func numbered(format string, count int) []string {
	steps := make([]string, count)
	for i := range steps {
		steps[i] = fmt.Sprintf(format, i)
	}
	return steps
}
