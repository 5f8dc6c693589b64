package retention_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/archive"
	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/registry"
	"crewmemory.dev/warm-operator/engine/registry/registrytest"
	"crewmemory.dev/warm-operator/engine/retention"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/history"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/test/bothstores"
	"crewmemory.dev/warm-operator/test/enginetest"
)

const (
	day = 24 * time.Hour
	// monthly is a keys file's retention under which acme's memories expire after 30 days.
	monthly = `"*": {"time_key": "used", "filter": {"kind": "memory"}}, "acme": {"unused_for": "30d"}`
)

var must = enginetest.Must

func TestMain(m *testing.M) { os.Exit(bothstores.Main(m.Run)) }

// A watchedBackend counts what a sweeper asks of its stores, and lets a test act in the middle of a turn.
type watchedBackend struct {
	store.Backend
	opens, scans atomic.Int64
	// These are set while no sweep runs.
	afterScan    func(context.Context)
	beforeExpiry func()
	damage       error
}

func (b *watchedBackend) Open(ctx context.Context, id string, space store.Space, create bool) (store.Store, error) {
	b.opens.Add(1)
	opened, err := b.Backend.Open(ctx, id, space, create)
	return watchedStore{opened, b}, err
}

type watchedStore struct {
	store.Store
	backend *watchedBackend
}

func (s watchedStore) ScanTouched(ctx context.Context, overlayBytes int64, visit func(record.Record) error) error {
	s.backend.scans.Add(1)
	err := s.Store.ScanTouched(ctx, overlayBytes, visit)
	if s.backend.afterScan != nil {
		s.backend.afterScan(ctx)
	}
	return err
}

func (s watchedStore) Snapshot(
	ctx context.Context, skipVector func(record.Record) bool, visit func(record.Record) error,
) (store.Version, error) {
	if s.backend.damage != nil {
		return 0, s.backend.damage
	}
	return s.Store.Snapshot(ctx, skipVector, visit)
}

func (s watchedStore) Lock(ctx context.Context) (store.WriteLock, error) {
	lock, err := s.Store.Lock(ctx)
	return watchedLock{lock, s.backend}, err
}

type watchedLock struct {
	store.WriteLock
	backend *watchedBackend
}

func (l watchedLock) Commit(ctx context.Context, batch store.Batch) (store.Result, error) {
	if !batch.ExpiredAt.IsZero() && l.backend.beforeExpiry != nil {
		l.backend.beforeExpiry()
	}
	return l.WriteLock.Commit(ctx, batch)
}

// A replica is a registry with a sweeper, whose clock the test moves.
type replica struct {
	registrytest.Server
	backend *watchedBackend
	keys    *auth.Keyring
	sweeper *retention.Sweeper
	log     bytes.Buffer
	now     time.Time
}

func newReplica(t *testing.T, rules string) *replica {
	return replicaOn(t, bothstores.Backend(t, t.TempDir(), slog.Default()), rules)
}

func replicaOn(t *testing.T, backend store.Backend, rules string) *replica {
	r := &replica{backend: &watchedBackend{Backend: backend}, keys: auth.NewKeyring(""), now: time.Now()}
	r.Server = registrytest.NewServer(t, r.backend, registry.Config{})
	r.sweeper = retention.NewSweeper(retention.Config{
		Keys: r.keys, Memory: 1 << 20, Log: slog.New(slog.NewTextHandler(&r.log, nil)),
		Now: func() time.Time { return r.now },
	})
	r.setRules(rules)
	return r
}

// another returns a second replica, or the same one after a restart. It has no tenant open.
func (r *replica) another(rules string) *replica { return replicaOn(r.T, r.backend.Backend, rules) }

func (r *replica) setRules(rules string) {
	must(r.T, r.keys.Load([]byte(`{"keys": [], "retention": {`+rules+`}}`)))
}

func (r *replica) sweepAfter(passed time.Duration) time.Duration {
	r.now = r.now.Add(passed)
	return r.sweeper.Sweep(r.T.Context(), r.Registry)
}

func (r *replica) usedAgo(ago time.Duration) string {
	return fmt.Sprintf(`"used":%q`, r.now.Add(-ago).UTC().Format("2006-01-02T15:04:05"))
}

func documentWith(id, metadata string) record.Record {
	document := registrytest.Document(id, 0, make([]float32, registrytest.Dimension))
	document.Metadata = []byte("{" + metadata + "}")
	return document
}

func (r *replica) memory(id string, unused time.Duration) record.Record {
	return documentWith(id, `"kind":"memory",`+r.usedAgo(unused))
}

func (r *replica) touch(id string, ago time.Duration) int {
	touched, err := r.Tenant("acme").
		Touch(r.T.Context(), tenant.Selection{IDs: []string{id}}, []byte("{"+r.usedAgo(ago)+"}"))
	if err != nil {
		r.T.Error(err)
	}
	return touched
}

// supersede writes documents as a consolidation does.
func (r *replica) supersede(id string, documents ...record.Record) {
	origin := &store.Origin{Time: r.now, History: store.KeepOld}
	_, err := r.Tenant(id).Write(r.T.Context(), tenant.Change{Puts: documents},
		tenant.WriteOptions{Origin: origin, KeepHistory: 365 * day})
	must(r.T, err)
}

func (r *replica) expectIDs(id string, want ...string) {
	r.T.Helper()
	if got := r.IDs(id); !slices.Equal(got, want) {
		r.T.Fatalf("%s has %q, want %q; the log is %s", id, got, want, &r.log)
	}
}

func (r *replica) expectKept(id string, want ...string) {
	r.T.Helper()
	var got []string
	must(r.T, r.Visit(r.T.Context(), id, func(ctx context.Context, opened store.Store, _ *tenant.WriteLocks) error {
		return opened.ReadJournal(ctx, func(journal store.JournalReader) error {
			return history.VisitKept(ctx, journal, nil, func(kept record.Record) { got = append(got, kept.ID) })
		})
	}))
	if slices.Sort(got); !slices.Equal(got, want) {
		r.T.Fatalf("%s has the history of %q, want %q; the log is %s", id, got, want, &r.log)
	}
}

func (r *replica) expired() retention.Expired {
	inventory, err := r.Inventory(r.T.Context())
	must(r.T, err)
	return r.sweeper.Expired(inventory.Stores[0])
}

func TestOnlySelectedDocumentsWithAnOldTimestampExpire(t *testing.T) {
	r := newReplica(t, monthly)
	documents := []record.Record{
		r.memory("old", 31*day), r.memory("backdated", day), r.memory("recent", 29*day), r.memory("touched", 90*day),
		documentWith("unselected", r.usedAgo(90*day)),
		documentWith("no-time", `"kind":"memory"`),
		documentWith("number", `"kind":"memory","used":5`),
		documentWith("words", `"kind":"memory","used":"1999 or so"`),
		documentWith("array", `"kind":"memory","used":["1999-01-01"]`),
		documentWith("null", `"kind":"memory","used":null`),
	}
	must(t, r.Put("acme", documents...))
	must(t, r.Put("other", r.memory("old", 900*day)))
	r.touch("touched", day)
	r.touch("backdated", 40*day)

	r.sweepAfter(0)
	r.expectIDs("acme", "array", "no-time", "null", "number", "recent", "touched", "unselected", "words")
	r.expectIDs("other", "old")
	const line = `msg=audit action=expire outcome=done tenant=acme key_id="" count=2`
	if log := r.log.String(); strings.Count(log, "\n") != 1 || !strings.Contains(log, line) {
		t.Errorf("the log is %s", log)
	}

	r.sweepAfter(day + time.Minute)
	r.expectIDs("acme", "array", "no-time", "null", "number", "touched", "unselected", "words")
	if got := r.expired(); got.Documents != 3 || got.Here != 3 || !got.Last.Equal(r.now) {
		t.Errorf("got %+v at %v", got, r.now)
	}
}

func TestANoteNeverExpires(t *testing.T) {
	r := newReplica(t, `"acme": {"unused_for": "1s", "time_key": "used"}`)
	must(t, r.Put("acme", r.memory("old", day)))
	note := record.Record{Key: record.Key{Kind: record.Note, ID: "note"}, Metadata: []byte("{" + r.usedAgo(day) + "}")}
	must(t, r.Visit(t.Context(), "acme", func(ctx context.Context, opened store.Store, _ *tenant.WriteLocks) error {
		_, err := opened.Commit(ctx, store.Batch{Inserts: []record.Record{note}})
		return err
	}))
	r.sweepAfter(0)
	if usage, err := r.Usage(t.Context(), "acme"); err != nil || usage.Records != 1 || r.expired().Documents != 1 {
		t.Errorf("got %+v, %v", usage, err)
	}
}

func TestWhatIsWrittenOrTouchedDuringASweepSurvives(t *testing.T) {
	r := newReplica(t, monthly)
	other := r.another(monthly)
	for _, id := range []string{"idle", "patched", "put-again", "recreated", "touched", "touched-there"} {
		must(t, r.Put("acme", r.memory(id, 90*day)))
	}
	r.backend.afterScan = func(context.Context) {
		r.touch("touched", 0)
		other.touch("touched-there", 0)
		r.Delete("acme", tenant.Selection{IDs: []string{"recreated"}})
		must(t, other.Put("acme", r.memory("put-again", 0), r.memory("recreated", 0)))
		patch := tenant.Patch{Selection: tenant.Selection{IDs: []string{"patched"}}, Set: []byte(`{"kind":"kept"}`)}
		_, err := r.Tenant("acme").Patch(t.Context(), patch, tenant.WriteOptions{})
		must(t, err)
	}
	r.sweepAfter(0)
	for _, each := range []*replica{r, other} {
		each.expectIDs("acme", "patched", "put-again", "recreated", "touched", "touched-there")
	}
}

func TestAWriteOrATouchThatMeetsAnExpiryComesAfterIt(t *testing.T) {
	first := newReplica(t, "")
	must(t, first.Put("acme", first.memory("put-again", 90*day), first.memory("touched", 90*day)))
	// The tenant is closed when the sweep begins, and these requests load it.
	r := first.another(monthly)
	var requests sync.WaitGroup
	var touched int
	var putErr error
	r.backend.beforeExpiry = func() {
		requests.Go(func() { touched = r.touch("touched", 0) })
		requests.Go(func() { putErr = r.Put("acme", r.memory("put-again", 0)) })
		r.AwaitOpen("acme")
		time.Sleep(50 * time.Millisecond) // for them to finish, if nothing keeps them out
	}
	r.sweepAfter(0)
	requests.Wait()
	must(t, putErr)
	r.expectIDs("acme", "put-again")
	if touched != 0 {
		t.Error("the touch of an erased document was acknowledged")
	}
}

func TestAnExpiryErasesItsDocumentsHistoryAndJudgesAReplacedStoreOnceItIsBack(t *testing.T) {
	r := newReplica(t, monthly)
	must(t, r.Put("acme", r.memory("gone", 90*day), r.memory("used", 90*day)))
	upload := func(context.Context) (func() (archive.Item, error), error) {
		ids := []string{"gone", "used"}
		return func() (archive.Item, error) {
			if len(ids) == 0 {
				return archive.Item{}, io.EOF
			}
			next := r.memory(ids[0], 90*day)
			next.Number, ids = int64(3-len(ids)), ids[1:]
			return archive.Item{Record: next}, nil
		}, nil
	}
	swap, err := r.Tenant("acme").Import(t.Context(), upload, tenant.Quota{}, true)
	must(t, err)
	r.supersede("acme", r.memory("gone", 60*day), r.memory("used", day))
	r.expectKept("acme", "gone", "used")

	r.sweepAfter(0)
	r.expectIDs("acme", "used")
	r.expectKept("acme", "used")
	_, err = r.Tenant("acme").Restore(t.Context(), swap.Replaced.ID)
	must(t, err)
	r.expectIDs("acme", "gone", "used")
	r.sweepAfter(0)
	r.expectIDs("acme")
}

func TestClosedTenantsAreSweptWithNoLoadAndOnlyWhenSomethingIsDue(t *testing.T) {
	first := newReplica(t, "")
	for _, id := range []string{"a", "b", "c"} {
		must(t, first.Put(id, first.memory("old", 90*day), first.memory("recent", 30*day-10*time.Hour)))
	}
	r := first.another(`"*": {"unused_for": "30d", "time_key": "used", "history": "7d"}`)
	expect := func(passed time.Duration, opens, scans int64) {
		t.Helper()
		r.sweepAfter(passed)
		gotOpens, gotScans := r.backend.opens.Swap(0), r.backend.scans.Swap(0)
		if open := r.Status().Open; gotOpens != opens || gotScans != scans || len(open) > 0 {
			t.Fatalf("%d opens and %d scans, want %d and %d; %v are loaded", gotOpens, gotScans, opens, scans, open)
		}
	}
	expect(0, 3, 3)
	expect(time.Hour, 3, 3) // its own commits have changed the stores
	expect(time.Hour, 0, 0)
	must(t, first.Put("b", r.memory("imported", 90*day)))
	expect(time.Minute, 1, 1)
	first.expectIDs("b", "recent")
	expect(8*time.Hour, 3, 3)
	first.expectIDs("c")
}

func TestAChangedRuleAppliesAtTheNextSweep(t *testing.T) {
	r := newReplica(t, "")
	must(t, r.Put("acme", r.memory("hour", time.Hour), r.memory("week", 7*day), r.memory("year", 365*day)))
	for _, step := range []struct {
		unusedFor string
		period    time.Duration
		left      []string
	}{
		{"0", time.Minute, []string{"hour", "week", "year"}},
		{"30d", time.Minute, []string{"hour", "week"}},
		{"1d", time.Minute, []string{"hour"}},
		{"5s", time.Second, nil},
	} {
		r.setRules(`"acme": {"time_key": "used", "unused_for": "` + step.unusedFor + `"}`)
		// A slow listing of the stores lengthens the period.
		if period := r.sweepAfter(0); period < step.period || (period == time.Minute) != (step.period == time.Minute) {
			t.Errorf("with %s, the period is %v", step.unusedFor, period)
		}
		r.expectIDs("acme", step.left...)
	}
}

func TestARuleThatIsRemovedDuringASweepErasesNothing(t *testing.T) {
	r := newReplica(t, monthly)
	must(t, r.Put("acme", r.memory("old", 90*day)))
	r.backend.afterScan = func(context.Context) { r.setRules("") }
	r.sweepAfter(0)
	r.expectIDs("acme", "old")
}

func TestALargeExpiryTakesTurnsWithOtherTenants(t *testing.T) {
	r := newReplica(t, `"*": {"unused_for": "30d", "time_key": "used"}`)
	r.sweeper.SetDocumentsPerTurn(256)
	many := make([]record.Record, 600)
	for i := range many {
		many[i] = r.memory(fmt.Sprint(i), 90*day)
	}
	must(t, r.Put("acme", many...))
	must(t, r.Put("zeta", many[0]))
	for turn, want := range []int{344, 88, 0} {
		wait := r.sweepAfter(0)
		if left, err := r.Count("acme"); err != nil || left != want || (wait == 0) != (left > 0) {
			t.Fatalf("after turn %d, %d are left (%v), and the next comes in %v", turn, left, err, wait)
		}
		r.expectIDs("zeta")
	}
}

func TestReplicasCountEachExpiryOnceAndAgreeAfterARestart(t *testing.T) {
	r := newReplica(t, monthly)
	other := r.another(monthly)
	must(t, r.Put("acme", r.memory("a", 90*day), r.memory("b", 90*day), r.memory("later", 29*day)))
	r.backend.afterScan = func(context.Context) { other.sweepAfter(0) }
	r.sweepAfter(0)
	r.backend.afterScan = nil
	r.sweepAfter(2 * day)
	other.sweepAfter(time.Minute)
	restarted := r.another(monthly)
	restarted.sweepAfter(0)
	for each, here := range map[*replica]int64{r: 1, other: 2, restarted: 0} {
		if got := each.expired(); got.Documents != 3 || got.Here != here || !got.Last.Equal(r.now) {
			t.Errorf("got %+v, want 3 documents at %v, and %d here", got, r.now, here)
		}
	}
}

func TestHistoryIsTrimmedByEachTenantsSetting(t *testing.T) {
	first := newReplica(t, "")
	for _, id := range []string{"default", "long", "shortened"} {
		must(t, first.Put(id, first.memory("a", 0)))
		first.supersede(id, first.memory("a", day))
	}
	r := first.another(`"long": {"history": "30d"}, "shortened": {"history": "30d"}`)
	r.sweepAfter(time.Minute)
	r.expectKept("shortened", "a")
	r.setRules(`"long": {"history": "30d"}, "shortened": {"history": 0}`)
	r.sweepAfter(0)
	r.expectKept("shortened")

	r.sweepAfter(6 * day)
	r.expectKept("default", "a")
	r.sweepAfter(day + time.Hour)
	r.expectKept("default")
	r.expectKept("long", "a")

	// The operator leaves the setting out for a while when the engine's image changes.
	r.setRules("")
	r.sweepAfter(0)
	r.sweepAfter(9 * time.Minute)
	r.expectKept("long", "a")
	r.sweepAfter(2 * time.Minute)
	r.expectKept("long")
	if open := r.Status().Open; len(open) > 0 {
		t.Errorf("%v are loaded", open)
	}
}

func TestAnErasureStopsASweepOfItsTenant(t *testing.T) {
	r := newReplica(t, monthly)
	must(t, r.Put("acme", r.memory("old", 90*day)))
	erased := make(chan error)
	r.backend.afterScan = func(ctx context.Context) {
		go func() {
			_, err := r.Erase(t.Context(), "acme", "")
			erased <- err
		}()
		<-ctx.Done()
	}
	r.sweepAfter(0)
	must(t, <-erased)
	if r.log.Len() > 0 {
		t.Errorf("the log is %s", &r.log)
	}
}

func TestADamagedStoreIsLeftAloneAndReportedOnceInAWhile(t *testing.T) {
	r := newReplica(t, monthly)
	must(t, r.Put("acme", r.memory("old", 90*day)))
	r.backend.damage = record.ErrDamaged
	r.sweepAfter(0)
	r.sweepAfter(time.Minute)
	r.expectIDs("acme", "old")
	if log := r.log.String(); strings.Count(log, "\n") != 1 || !strings.Contains(log, "damaged store") {
		t.Errorf("the log is %s", log)
	}
	r.backend.damage = nil
	r.sweepAfter(5 * time.Minute)
	r.expectIDs("acme")
}
