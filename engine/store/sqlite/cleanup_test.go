package sqlite

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/sqlite/scrub"
	"crewmemory.dev/warm-operator/engine/store/storetest"
	"crewmemory.dev/warm-operator/test/enginetest"
)

// testStore is a store that is cleaned only when the test says so.
type testStore struct {
	*testing.T
	*tenantStore
}

func newTestStore(t *testing.T) testStore { return testStoreIn(t, newDirectory(t)) }

func testStoreIn(t *testing.T, d *Directory) testStore {
	d.stop()
	return openTenant(t, d, "a")
}

func openTenant(t *testing.T, d *Directory, tenant string) testStore {
	opened, err := d.Open(t.Context(), tenant, storetest.Space, true)
	must(t, err)
	t.Cleanup(func() { must(t, opened.Close()) })
	return testStore{t, opened.(*tenantStore)}
}

func (s testStore) mustCommit(batch store.Batch) store.Version {
	result, err := s.Commit(s.Context(), batch)
	must(s, err)
	return result.Version
}

// clean does all the cleanup, and returns the largest that the log has been between steps.
func (s testStore) clean() (largestLog int64) {
	for more := true; more; {
		var err error
		more, err = s.file.writer.cleanupStep()
		must(s, err)
		largestLog = max(largestLog, s.state.files.logBytes())
	}
	if s.state.needsCleanup.Load() {
		s.Fatal("cleanup stopped before it was done")
	}
	var verdict string
	must(s, s.get(&verdict, `PRAGMA integrity_check`))
	if verdict != "ok" {
		s.Fatal(verdict)
	}
	return largestLog
}

// get takes the writer's lock, since the background cleaner uses its connection too.
func (s testStore) get(value any, query string) error {
	w := s.file.writer
	w.acquire()
	defer w.release()
	return w.conn.Get([]any{value}, query)
}

func (s testStore) files() []byte {
	file, fileErr := os.ReadFile(s.state.files.database)
	log, logErr := os.ReadFile(s.state.files.log)
	must(s, errors.Join(fileErr, logErr))
	return append(file, log...)
}

func document(id, text string, dimension int) record.Record {
	return record.Record{
		Key:      record.Key{Kind: record.Document, ID: id},
		Text:     text,
		Metadata: []byte(`{}`),
		Vector:   make([]float32, dimension),
	}
}

// This much churn leaves copies behind under secure_delete alone.
func TestNothingDeletedOrReplacedIsLeftInTheFiles(t *testing.T) {
	s, source, marks := newTestStore(t), rand.New(rand.NewPCG(1, 1)), regexp.MustCompile(`<[a-z]\d+>`)
	for round := range 4 {
		for commit := range 40 {
			var batch store.Batch
			for i := range 40 {
				serial := (round*40+commit)*40 + i
				id := fmt.Sprintf("<i%d>", source.IntN(1500))
				r := document(id, strings.Repeat(fmt.Sprintf("<t%d>", serial), 1+source.IntN(80)), 2)
				switch source.IntN(10) {
				case 0, 1:
					batch.Deletes = append(batch.Deletes, r.Key)
				case 2:
					metadata := fmt.Appendf(nil, `{"k":"<m%d>"}`, serial)
					batch.Patches = append(batch.Patches, store.Patch{Key: r.Key, Metadata: metadata})
				case 3:
					r.Text = strings.Repeat(r.Text, 12) // past one page
					fallthrough
				default:
					batch.Puts = append(batch.Puts, r)
				}
			}
			s.mustCommit(batch)
		}
		s.clean()
		left := map[string]bool{}
		for _, mark := range marks.FindAll(s.files(), -1) {
			left[string(mark)] = true
		}
		_, err := s.Snapshot(t.Context(), nil, func(r record.Record) error {
			for _, mark := range marks.FindAllString(r.ID+r.Text+string(r.Metadata), -1) {
				delete(left, mark)
			}
			return nil
		})
		must(t, err)
		if len(left) > 0 {
			t.Fatalf("round %d left %v", round, slices.Sorted(maps.Keys(left)))
		}
	}
}

func TestDeletingHalfGivesItsSpaceBackInSmallSteps(t *testing.T) {
	for name, c := range map[string]struct {
		count, dimension int
		isDeleted        func(i, count int) bool
	}{
		"the older half":      {4000, 384, func(i, count int) bool { return i < count/2 }},
		"every other":         {4000, 384, func(i, _ int) bool { return i%2 == 0 }},
		"every other, larger": {600, 3072, func(i, _ int) bool { return i%2 == 0 }},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestStore(t)
			var fill, deletion store.Batch
			for i := range c.count {
				fill.Puts = append(fill.Puts, document(fmt.Sprint(i), strings.Repeat("x", 300), c.dimension))
				if c.isDeleted(i, c.count) {
					deletion.Deletes = append(deletion.Deletes, fill.Puts[i].Key)
				}
			}
			s.mustCommit(fill)
			s.clean()
			before := len(s.files())
			s.mustCommit(deletion)
			limit := int64(8*scrub.PageBytes + len(deletion.Deletes)*reservePerRecord/2)
			if size := s.state.files.logBytes(); size > limit {
				t.Errorf("the delete wrote %d bytes of log", size)
			}
			if size := s.clean(); size > checkpointBytes {
				t.Errorf("cleanup let the log reach %d bytes", size)
			}
			if after := len(s.files()); after > before*6/10 {
				t.Errorf("the store went from %d bytes to %d", before, after)
			}
			if _, err := s.Snapshot(t.Context(), nil, func(record.Record) error { return nil }); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestAReaderBehindDroppedDeletionsIsTold(t *testing.T) {
	s, a := newTestStore(t), document("a", "", 2)
	since := s.mustCommit(store.Batch{Puts: []record.Record{a}})
	s.mustCommit(store.Batch{Deletes: []record.Key{a.Key}})
	for commits, want := range []error{store.KeptVersions - 1: nil, store.KeptVersions: store.ErrChangesGone} {
		if commits >= store.KeptVersions-1 {
			s.clean()
			if _, err := s.Changes(t.Context(), since, func(store.Change) error { return nil }); !errors.Is(err, want) {
				t.Errorf("%d commits after the delete: got %v, want %v", commits, err, want)
			}
		}
		s.mustCommit(store.Batch{Puts: []record.Record{a}})
	}
}

func TestHolesMadeDuringARepackAreClosedToo(t *testing.T) {
	s := newTestStore(t)
	var fill store.Batch
	var deletions [2]store.Batch
	for i := range 3000 {
		fill.Puts = append(fill.Puts, document(fmt.Sprint(i), "", 384))
		if quarter := i % 4; quarter%2 == 0 {
			deletions[quarter/2].Deletes = append(deletions[quarter/2].Deletes, fill.Puts[i].Key)
		}
	}
	s.mustCommit(fill)
	s.clean()
	before := len(s.files())
	s.mustCommit(deletions[0])
	for from := int64(0); from < 2700; {
		worked, err := s.file.writer.cleanupStep()
		must(t, errors.Join(err, s.get(&from, `SELECT repack_from FROM store`)))
		if !worked {
			t.Fatal("there was no repack")
		}
	}
	s.mustCommit(deletions[1])
	s.clean()
	if after := len(s.files()); after > before*6/10 {
		t.Errorf("the store went from %d bytes to %d", before, after)
	}
}

func TestOneTenantsCleanupDoesNotWaitForAnothers(t *testing.T) {
	t.Parallel()
	d := newDirectory(t)
	stuck, other, secret := openTenant(t, d, "stuck"), openTenant(t, d, "other"), document("a", "secret", 2)
	stuck.mustCommit(store.Batch{Puts: []record.Record{secret}})
	stuck.file.writer.acquire()
	defer stuck.file.writer.release()
	stuck.state.needsCleanup.Store(true)
	d.cleaner.start(d.catalog.dir("stuck"))

	other.mustCommit(store.Batch{Puts: []record.Record{secret}})
	other.mustCommit(store.Batch{Deletes: []record.Key{secret.Key}})
	d.cleaner.reclaim(t.Context(), "other")
	other.mustCommit(store.Batch{Puts: []record.Record{secret}})
	other.mustCommit(store.Batch{Deletes: []record.Key{secret.Key}})
	enginetest.Eventually(t, func() error { return checkErased(other.state.files.dir, secret.Text) })
}

func TestAfterACrashTheCleanerLeavesAStoreToItsTenantsLoad(t *testing.T) {
	d := newDirectory(t)
	s := testStoreIn(t, d)
	stored := record.Record{Key: record.Key{Kind: record.Document, ID: "a"}, Metadata: []byte(`{}`)}
	s.mustCommit(store.Batch{Puts: []record.Record{stored}})
	s.mustCommit(store.Batch{Deletes: []record.Key{stored.Key}})
	must(t, s.Close())
	dir := d.catalog.dir("a")
	dir.state.reset() // as a new process finds it

	hasStopped := false
	file, err := dir.openToVerify(t.Context(), &storetest.Space, func() { hasStopped = true })
	if file == nil {
		t.Fatalf("the cleaner does not verify the store: %v", err)
	}
	openTenant(t, d, "a")
	must(t, dir.release())
	must(t, dir.verify(t.Context(), &storetest.Space))
	if !hasStopped || dir.state.isVerified.Load() {
		t.Error("the cleaner reads a store that its tenant is loading")
	}
}
