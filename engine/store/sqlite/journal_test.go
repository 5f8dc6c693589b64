package sqlite

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	random "math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/history"
	"crewmemory.dev/warm-operator/engine/store/sqlite/scrub"
	"crewmemory.dev/warm-operator/engine/store/storetest"
)

// keeping is a write of a run, whose old states are kept.
func keeping(run string, documents ...record.Record) store.Batch {
	return storetest.InRun(run, store.KeepOld, store.Batch{Puts: documents})
}

func (s testStore) keptStates() (count int64) {
	must(s, s.ReadJournal(s.Context(), func(journal store.JournalReader) error {
		stats, err := history.ReadStats(s.Context(), journal)
		count = stats.KeptStates
		return err
	}))
	return count
}

func TestNothingThatHasLeftTheJournalIsLeftInTheFiles(t *testing.T) {
	t.Parallel()
	s, source, marks := newTestStore(t), random.New(random.NewPCG(1, 1)), regexp.MustCompile(`<[a-z]\d+>`)
	someKey := func() record.Key { return document(fmt.Sprintf("<i%d>", source.IntN(60)), "", 0).Key }
	for round := range 3 {
		for commit := range 20 {
			serial, user := round*20+commit, fmt.Sprintf("<u%d>", source.IntN(8))
			batch := keeping(fmt.Sprint(serial))
			batch.Origin.Run.User, batch.Origin.Run.UserDigest = user, record.UserDigest(user)
			for i := range 8 {
				// Sizes run from many values in a page to several pages in a value.
				mark := fmt.Sprintf("<t%d>", serial*8+i)
				text := strings.Repeat(mark+"     ", 1<<source.IntN(10))
				batch.Puts = append(batch.Puts, document(someKey().ID, text, 2))
			}
			switch source.IntN(8) {
			case 0:
				batch = store.Batch{Deletes: []record.Key{someKey(), someKey(), someKey()}}
			case 1:
				batch = store.Batch{Purges: []record.Key{someKey()}, ForgetUser: record.UserDigest(user)}
			case 2:
				batch.Origin.History = store.EraseOld
			case 3:
				batch.Deletes = []record.Key{someKey()}
			}
			s.mustCommit(batch)
		}
		_, err := s.file.writer.trimStep(5000)
		must(t, err)
		s.clean()
		left := map[string]bool{}
		for _, mark := range marks.FindAll(s.files(), -1) {
			left[string(mark)] = true
		}
		strike := func(text string) {
			for _, mark := range marks.FindAllString(text, -1) {
				delete(left, mark)
			}
		}
		must(t, s.pool.read(t.Context(), func(c *connection) error {
			return errors.Join(
				scanWhole(t.Context(), c, func(r record.Record) error { strike(r.ID + r.Text); return nil }),
				scanEntries(t.Context(), c, func(e store.Entry) error { strike(string(e.Value)); return nil },
					selectEntries))
		}))
		if len(left) > 0 || s.keptStates() == 0 {
			t.Fatalf("round %d left %v, beside %d kept states", round, slices.Sorted(maps.Keys(left)), s.keptStates())
		}
	}
}

func TestOnlyErasingMarksAStoreForScrubbing(t *testing.T) {
	s := newTestStore(t)
	for i := range 3 {
		s.mustCommit(keeping("run", document(fmt.Sprint(i), "old", 2)))
	}
	if !isGone(s.state.files.scrubMarker) {
		t.Error("saves have marked the store")
	}
	s.mustCommit(keeping("run", document("0", "new", 2)))
	s.clean()
	s.mustCommit(store.Batch{Purges: []record.Key{document("0", "", 2).Key}})
	if isGone(s.state.files.scrubMarker) {
		t.Error("a purge has not marked the store")
	}
}

func TestADeleteWritesLittleHoweverMuchHistoryItErases(t *testing.T) {
	s, long := newTestStore(t), document("a", strings.Repeat("x", 200_000), 2)
	for i := range 20 {
		s.mustCommit(keeping(fmt.Sprint(i), long))
	}
	s.clean()
	s.mustCommit(store.Batch{Deletes: []record.Key{long.Key}})
	if size := s.state.files.logBytes(); size > commitBytes+journalCommitBytes {
		t.Errorf("the delete wrote %d bytes of log", size)
	}
	if size := s.clean(); size > checkpointBytes {
		t.Errorf("cleanup let the log reach %d bytes", size)
	}
	if size := len(s.files()); size > newStoreBytes {
		t.Errorf("the store still has %d bytes", size)
	}
}

func TestDamageToTheJournalIsFound(t *testing.T) {
	for name, damage := range map[string]string{
		"a changed key":        `UPDATE journal SET key = x'fefe' WHERE number > 0`,
		"a changed value":      `UPDATE journal SET value = zeroblob(size) WHERE number = 0`,
		"a changed long value": `UPDATE journal_values SET value = zeroblob(length(value))`,
		"a lost long value":    `DELETE FROM journal_values`,
		"a lost entry":         `DELETE FROM journal WHERE number > 0`,
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestStore(t)
			s.mustCommit(keeping("first", document("a", strings.Repeat("x", 5000), 2)))
			s.mustCommit(keeping("second", document("a", "", 2)))
			must(t, s.verify(t.Context()))
			must(t, s.file.writer.conn.Exec(damage))
			if err := s.verify(t.Context()); !errors.Is(err, record.ErrDamaged) {
				t.Errorf("got %v, want ErrDamaged", err)
			}
		})
	}
}

func TestErasedHistoryLeavesAReplacedStoresFiles(t *testing.T) {
	t.Parallel()
	d := newDirectory(t)
	s, secret := testStoreIn(t, d), document("a", "a secret", 2)
	hers := keeping("hers", secret)
	hers.Origin.Run.User, hers.Origin.Run.UserDigest = "secret user", record.UserDigest("secret user")
	s.mustCommit(hers)
	merge := keeping("merge", document("b", "stays", 2))
	merge.Deletes = []record.Key{secret.Key}
	s.mustCommit(merge)
	must(t, s.Close())
	publish(t, d, "new")
	s = openTenant(t, d, "a")
	for text, batch := range map[string]store.Batch{
		secret.Text:   {Purges: []record.Key{secret.Key}},
		"secret user": {ForgetUser: hers.Origin.Run.UserDigest},
	} {
		if checkErased(d.disk.path, text) == nil {
			t.Fatalf("%q is not in the files to begin with", text)
		}
		s.mustCommit(batch)
		d.Cleanup(t.Context())
		must(t, checkErased(d.disk.path, text))
	}
}

// BenchmarkSave commits one memory at a time, with and without its history in turn.
func BenchmarkSave(b *testing.B) {
	d, err := Lock(b.TempDir(), slog.Default())
	must(b, err)
	defer d.Close()
	d.stop()
	ways := []struct {
		name  string
		apply func(*transaction, store.Batch) (store.Result, error)
		w     *writer
		spent time.Duration
		log   int64
	}{
		{name: "bare", apply: func(t *transaction, batch store.Batch) (store.Result, error) {
			if _, err := replay(t.conn, *batch.Idempotency); err != nil {
				return store.Result{}, err
			}
			plan, _, err := t.applyRecords(batch, nil)
			return plan.Result, errors.Join(err,
				saveResult(t.conn, *batch.Idempotency, plan.Result, true, store.KeptResults))
		}},
		{name: "history", apply: (*transaction).apply},
	}
	for i := range ways {
		opened, err := d.Open(b.Context(), ways[i].name, storetest.Space, true)
		must(b, err)
		defer opened.Close()
		ways[i].w = opened.(*tenantStore).file.writer
	}
	saves, run := 0, ""
	for b.Loop() {
		if saves%10 == 0 {
			run = rand.Text()
		}
		saves++
		batch := keyed(keeping(run, document(rand.Text(), strings.Repeat("x", 300), 1536)), rand.Text(), time.Hour)
		for i := range ways {
			way := &ways[i]
			log, began := way.w.state.files.logBytes(), time.Now()
			must(b, way.w.transact(func(t *transaction) error {
				_, err := way.apply(t, batch)
				return err
			}))
			way.spent += time.Since(began)
			way.log += max(0, way.w.state.files.logBytes()-log)
		}
	}
	for _, way := range ways {
		b.ReportMetric(float64(way.spent.Microseconds())/float64(saves), way.name+"-µs")
		b.ReportMetric(float64(way.log)/scrub.PageBytes/float64(saves), way.name+"-pages")
	}
	b.ReportMetric(float64(ways[1].spent)/float64(ways[0].spent), "ratio")
}
