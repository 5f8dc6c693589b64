package history

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/enginetest"
)

// model is history with everything in plain lists, and nothing ever trimmed.
type model struct {
	lives  map[record.Key]*life
	log    []*event
	merges []*merge
	runs   []string
	// step counts writes.
	step int
}

// life is a record from its first add until someone deletes it on purpose.
type life struct {
	key      record.Key
	now      *version
	versions []*version
	hasEnded bool
	// isMergedAway means that the latest write to it has merged it into others.
	isMergedAway bool
}

// version is nil for a record that is absent.
type version struct {
	record.Record
	madeAt            int
	isKept, isTainted bool
}

type event struct {
	life          *life
	before, after *version
	run           string
	time          time.Time
	isPassedOver  bool
}

type merge struct {
	step             int
	sources, targets map[*life]bool
}

// erase drops the kept versions of a life and of all that was merged into it, and those that its text went into.
func (m *model) erase(root *life) {
	whole, since := map[*life]bool{root: true}, m.mergedInto(root)
	for range m.merges {
		for _, g := range m.merges {
			for t := range g.targets {
				if whole[t] {
					maps.Copy(whole, g.sources)
				}
			}
		}
	}
	for _, l := range m.lives {
		for _, v := range l.versions {
			if holdsText := since[l] > 0 && v.madeAt >= since[l]; whole[l] || holdsText {
				v.isKept, v.isTainted = false, v.isTainted || (holdsText && v == l.now)
			}
		}
	}
}

// mergedInto returns the step at which a life's text first reached each other life.
func (m *model) mergedInto(root *life) map[*life]int {
	since := map[*life]int{}
	for _, g := range m.merges {
		hasText := false
		for l := range g.sources {
			hasText = hasText || l == root || since[l] > 0
		}
		for t := range g.targets {
			if hasText && since[t] == 0 {
				since[t] = g.step
			}
		}
	}
	return since
}

func (m *model) unlink(l *life) {
	for _, g := range m.merges {
		delete(g.sources, l)
		delete(g.targets, l)
	}
}

func (m *model) end(l *life) {
	m.unlink(l)
	l.hasEnded = true
	delete(m.lives, l.key)
}

func (m *model) move(l *life, to *version, origin *store.Origin) {
	e := &event{life: l, before: l.now, after: to, isPassedOver: origin == nil || origin.History == store.SkipRevert}
	if !e.isPassedOver {
		e.run, e.time = origin.Run.ID, origin.Time
		if e.run != "" && !slices.Contains(m.runs, e.run) {
			m.runs = append(m.runs, e.run)
		}
	}
	if l.now != nil {
		l.now.isKept = !e.isPassedOver && origin.History == store.KeepOld && !l.now.isTainted
	}
	if to != nil {
		to.isKept = false
	}
	l.now, m.log = to, append(m.log, e)
	l.isMergedAway = false
}

// commit takes the records as they are after the batch.
func (m *model) commit(batch store.Batch, after map[record.Key]record.Record) {
	m.step++
	keeps := batch.Origin != nil && batch.Origin.History == store.KeepOld
	g := &merge{step: m.step, sources: map[*life]bool{}, targets: map[*life]bool{}}
	m.eraseKeys(batch.Deletes, func(*life) bool { return !keeps })
	for _, key := range batch.Deletes {
		l := m.lives[key]
		if l != nil && l.now != nil {
			m.move(l, nil, batch.Origin)
			g.sources[l] = true
		}
		if l != nil && !keeps {
			m.end(l)
		}
	}
	m.eraseKeys(batch.Purges, func(*life) bool { return true })
	for _, key := range batch.Purges {
		if l := m.lives[key]; l != nil && l.now == nil {
			m.end(l)
		}
	}
	keys, isPut := m.written(batch)
	m.eraseKeys(keys, func(l *life) bool { return !keeps && l.now != nil })
	for _, key := range keys {
		if m.lives[key] == nil {
			m.lives[key] = &life{key: key}
		}
		l := m.lives[key]
		v := &version{Record: after[key], madeAt: m.step, isTainted: !isPut[key] && l.now.isTainted}
		if !keeps && l.now != nil && isPut[key] {
			m.unlink(l)
		}
		l.versions = append(l.versions, v)
		m.move(l, v, batch.Origin)
		g.targets[l] = true
	}
	if keeps {
		m.merges = append(m.merges, g)
		for l := range g.sources {
			l.isMergedAway = l.now == nil && batch.KeyCount() > len(batch.Deletes)
		}
	}
}

func (m *model) eraseKeys(keys []record.Key, when func(*life) bool) {
	for _, key := range keys {
		if l := m.lives[key]; l != nil && when(l) {
			m.erase(l)
		}
	}
}

// written returns the keys that a batch writes after its deletes, and which of them get a text.
func (m *model) written(batch store.Batch) (keys []record.Key, isPut map[record.Key]bool) {
	isPut = map[record.Key]bool{}
	isLive := func(key record.Key) bool { return isPut[key] || m.lives[key] != nil && m.lives[key].now != nil }
	for i, r := range slices.Concat(batch.Puts, batch.Inserts) {
		if !isPut[r.Key] && (i < len(batch.Puts) || !isLive(r.Key)) {
			keys, isPut[r.Key] = append(keys, r.Key), true
		}
	}
	for _, patch := range batch.Patches {
		if batch.Origin != nil && isLive(patch.Key) && !slices.Contains(keys, patch.Key) {
			keys = append(keys, patch.Key)
		}
	}
	return keys, isPut
}

// byLife groups the chosen events, in order.
func (m *model) byLife(isChosen func(*event) bool) (groups [][]*event) {
	for _, e := range m.log {
		if !e.isPassedOver && isChosen(e) {
			i := slices.IndexFunc(groups, func(g []*event) bool { return g[0].life == e.life })
			if i < 0 {
				i, groups = len(groups), append(groups, nil)
			}
			groups[i] = append(groups[i], e)
		}
	}
	return groups
}

func (l *life) visibleID() string {
	if l.now != nil || slices.ContainsFunc(l.versions, func(v *version) bool { return v.isKept }) {
		return l.key.ID
	}
	return ""
}

func (m *model) revert(options RevertOptions, origin *store.Origin) wire.Reverted {
	m.step++
	reply := wire.Reverted{Revertible: true}
	isChosen := func(e *event) bool {
		return options.Run != "" && e.run == options.Run || options.Run == "" && !e.time.Before(options.Since)
	}
	var removed, restored []*event
	for _, events := range m.byLife(isChosen) {
		l, want := events[0].life, events[0].before
		isChanged := l.now != events[len(events)-1].after
		for i := range events[1:] {
			isChanged = isChanged || events[i].after != events[i+1].before
		}
		isMergedLater := want == nil && events[len(events)-1].after != nil && l.isMergedAway && !l.hasEnded
		skipped := wire.SkippedRecord{Kind: kindName(l.key.Kind), ID: l.visibleID(), Reason: wire.SkippedNotKept}
		switch {
		case l.now == want && (!isMergedLater || options.Force):
		case isChanged && !options.Force && (skipped.ID != "" || isMergedLater):
			skipped.Reason = wire.SkippedChanged
			fallthrough
		case want != nil && !want.isKept:
			reply.Skipped++
			reply.SkippedRecords = append(reply.SkippedRecords, skipped)
		case want == nil:
			reply.Removed++
			removed = append(removed, events[0])
		case l.now == nil:
			reply.Added++
			restored = append(restored, events[0])
		default:
			reply.Changed++
			restored = append(restored, events[0])
		}
	}
	for _, e := range slices.Concat(removed, restored) {
		reply.Revertible = reply.Revertible && (e.life.now == nil || !e.life.now.isTainted)
		m.move(e.life, e.before, origin)
	}
	return reply
}

func (m *model) forget(user string) {
	m.runs = slices.DeleteFunc(m.runs, func(run string) bool { return strings.HasPrefix(run, user+"/") })
	for _, e := range m.log {
		if strings.HasPrefix(e.run, user+"/") {
			e.run = ""
		}
	}
}

func (m *model) listRuns() (runs []wire.Run) {
	for _, id := range slices.Backward(m.runs) {
		r := wire.Run{ID: id}
		for _, events := range m.byLife(func(e *event) bool { return e.run == id }) {
			switch before, after := events[0].before, events[len(events)-1].after; {
			case before != nil && after != nil:
				r.Changed++
			case before != nil:
				r.Removed++
			case after != nil:
				r.Added++
			}
		}
		runs = append(runs, r)
	}
	return runs
}

func (m *model) listChanges(run string) (lines []string) {
	for _, e := range m.log {
		textOf := func(v *version) string {
			if v == nil || (!v.isKept && v != e.life.now) {
				return "-"
			}
			return v.Text
		}
		action := wire.ActionChanged
		if e.before == nil {
			action = wire.ActionAdded
		} else if e.after == nil {
			action = wire.ActionRemoved
		}
		if e.run == run {
			lines = append(
				lines,
				fmt.Sprintf("%s %s: %s > %s", action, e.life.visibleID(), textOf(e.before), textOf(e.after)),
			)
		}
	}
	return lines
}

// trial makes random writes to a store.
type trial struct {
	*testStore
	random *rand.Rand
	made   int
}

func newTrial(t *testing.T, seed uint64) *trial {
	tr := &trial{testStore: newStore(t), random: rand.New(rand.NewPCG(seed, 1))}
	tr.maxPage = 1 + tr.random.IntN(6)
	return tr
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (tr *trial) someKey() record.Key {
	kind := pick(tr.random, record.Document, record.Document, record.Document, record.Note)
	return record.Key{Kind: kind, ID: fmt.Sprintf("<id %d %d>", kind, tr.random.IntN(5))}
}

func (tr *trial) someRun() string {
	// Runs overlap, and each ends in time.
	return fmt.Sprint(pick(tr.random, "ann/", "bob/", "crew"), tr.made/40+tr.random.IntN(2))
}

func (tr *trial) someBatch() (batch store.Batch) {
	some := func(most int, add func(record.Record)) {
		for range max(0, tr.random.IntN(most+3)-2) {
			tr.made++
			r := record.Record{Key: tr.someKey(), Text: fmt.Sprintf("<text %d>", tr.made)}
			user := []string{`"a"`, `"b"`, `["a"]`}[tr.made%3]
			r.Metadata = fmt.Appendf(nil, `{"n":%d,"warm_user":%s}`, tr.made, user)
			if r.Kind == record.Document {
				r.Vector = []float32{1, float32(tr.made)}
			}
			add(r)
		}
	}
	mode := pick(tr.random, store.KeepOld, store.KeepOld, store.KeepOld, store.KeepOld, store.KeepOld, store.EraseOld)
	if tr.random.IntN(20) == 0 {
		mode = store.SkipRevert
	}
	batch.Origin = tr.origin(pick(tr.random, tr.someRun(), tr.someRun(), tr.someRun(), ""), mode)
	some(2, func(r record.Record) { batch.Deletes = append(batch.Deletes, r.Key) })
	some(4, func(r record.Record) { batch.Puts = append(batch.Puts, r) })
	some(1, func(r record.Record) { batch.Inserts = append(batch.Inserts, r) })
	some(1, func(r record.Record) {
		batch.Patches = append(batch.Patches, store.Patch{Key: r.Key, Metadata: r.Metadata})
	})
	if mode == store.EraseOld {
		some(1, func(r record.Record) { batch.Purges = append(batch.Purges, r.Key) })
		if tr.random.IntN(4) == 0 {
			batch.Origin, batch.Patches = nil, nil
		}
	}
	return batch
}

func (tr *trial) someRevert(runs []wire.Run) RevertOptions {
	options := RevertOptions{
		Force: tr.random.IntN(4) == 0,
		Since: tr.now.Add(-time.Duration(tr.random.IntN(12)) * time.Second),
	}
	if len(runs) > 0 && tr.random.IntN(3) > 0 {
		options.Run, options.Since = runs[tr.random.IntN(min(len(runs), 5))].ID, time.Time{}
	}
	return options
}

func TestHistoryAgreesWithANaiveModel(t *testing.T) {
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			tr, m := newTrial(t, seed), &model{lives: map[record.Key]*life{}}
			for step := range 80 {
				tr.stepBoth(m, step)
				tr.compare(m)
			}
			tr.now = tr.now.Add(tr.keep)
			tr.sweep()
			if len(tr.entries) != 1 {
				t.Errorf("trimming everything left %d entries", len(tr.entries))
			}
		})
	}
}

func (tr *trial) stepBoth(m *model, step int) {
	switch n := tr.random.IntN(40); {
	case n == 0:
		tr.commit(store.Batch{ForgetUser: record.UserDigest("ann")})
		m.forget("ann")
		if tr.holds("ann/") != slices.ContainsFunc(tr.runs(100), revertsRunOf("ann/")) {
			tr.t.Fatal("the journal holds a forgotten user's run")
		}
	case n == 1:
		imported := tr.withoutHistory()
		enginetest.Must(tr.t, imported.load(tr.export(), 1+tr.random.IntN(50)))
		same(tr.t, "the imported journal", tr.entries, imported.entries)
	case n < 12:
		options, id := tr.someRevert(tr.runs(100)), fmt.Sprint("revert", step)
		got := tr.revert(id, options)
		want := m.revert(options, &store.Origin{Time: tr.now, Run: store.RunLabel{ID: id}, History: store.KeepOld})
		same(
			tr.t,
			fmt.Sprintf("step %d: revert %+v", step, options),
			want,
			got,
			cmpopts.IgnoreFields(wire.SkippedRecord{}, "Run"),
			cmpopts.SortSlices(
				func(a, b wire.SkippedRecord) bool { return a.Kind+a.ID+a.Reason < b.Kind+b.ID+b.Reason },
			),
		)
		if again := tr.plan(options).Batch; again.KeyCount() > 0 {
			tr.t.Fatalf("step %d: a second revert %+v would change %d records", step, options, again.KeyCount())
		}
	default:
		batch := tr.someBatch()
		tr.commit(batch)
		m.commit(batch, tr.records)
	}
}

func revertsRunOf(prefix string) func(wire.Run) bool {
	return func(r wire.Run) bool { return r.Reverts != nil && strings.HasPrefix(r.Reverts.Run, prefix) }
}

func (tr *trial) compare(m *model) {
	live, keptMetadata := map[record.Key]record.Record{}, []string{}
	mayBeHeld := map[string]bool{}
	for key, l := range m.lives {
		if l.now != nil {
			live[key] = l.now.Record
		}
		for _, v := range l.versions {
			if v.isKept {
				keptMetadata = append(keptMetadata, key.ID+string(v.Metadata))
				mayBeHeld[key.ID], mayBeHeld[v.Text] = true, true
			}
		}
	}
	same(tr.t, "records", describe(live), describe(tr.records))
	visited := []string{}
	enginetest.Must(tr.t, VisitKept(tr.t.Context(), tr.memoryJournal, nil, func(r record.Record) {
		visited = append(visited, r.ID+string(r.Metadata))
	}))
	same(tr.t, "kept states", slices.Sorted(slices.Values(keptMetadata)), slices.Sorted(slices.Values(visited)))
	for _, entry := range tr.entries {
		for _, name := range names.FindAllString(string(entry.Value), -1) {
			if !mayBeHeld[name] {
				tr.t.Fatalf("%q holds %s, which is in no kept state", entry.Key, name)
			}
		}
	}
	runs := tr.runs(1 + tr.random.IntN(4))
	same(tr.t, "runs", describeCounts(m.listRuns()), describeCounts(runs))
	if len(runs) > 0 {
		id := runs[tr.random.IntN(min(len(runs), 4))].ID
		page := Page{Limit: 1 + tr.random.IntN(20), MaxBytes: tr.random.Int64N(100)}
		same(tr.t, "changes of "+id, m.listChanges(id), tr.changes(id, page))
	}
}

func describe(records map[record.Key]record.Record) (lines []string) {
	for _, r := range records {
		lines = append(lines, fmt.Sprint(r.Key, r.Text, string(r.Metadata), r.Vector))
	}
	slices.Sort(lines)
	return lines
}

func describeCounts(runs []wire.Run) (lines []string) {
	for _, r := range runs {
		lines = append(lines, fmt.Sprintf("%s +%d ~%d -%d", r.ID, r.Added, r.Changed, r.Removed))
	}
	return lines
}

func same[T any](t testing.TB, what string, want, got T, options ...cmp.Option) {
	t.Helper()
	if reflect.DeepEqual(want, got) {
		return
	}
	if diff := cmp.Diff(want, got, append(options, cmpopts.EquateEmpty())...); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// Each commit checks the counters, so this shows that no way of trimming leaves anything behind or counts it twice.
func TestTrimmingAtRandomKeepsTheJournalSound(t *testing.T) {
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			tr := newTrial(t, seed)
			tr.partSize = 1 + tr.random.IntN(2)
			tr.quota.Bytes = pick[int64](tr.random, 0, 1500, 5000)
			for step := range 100 {
				tr.stepWithTrimming(step)
				if size := tr.head().bytes; tr.quota.Bytes > 0 && size+tr.totals.Bytes > tr.quota.Bytes {
					t.Fatalf("%d bytes of history and %d of records pass the quota", size, tr.totals.Bytes)
				}
			}
		})
	}
}

func (tr *trial) stepWithTrimming(step int) {
	switch n := tr.random.IntN(30); {
	case n == 0:
		tr.keep = pick(tr.random, 0, day, 7*day, 10*day)
	case n == 1:
		tr.now = tr.now.Add(-time.Hour)
	case n == 2:
		before, want := tr.head().bytes, tr.random.Int64N(1000)
		freed, _, err := Free(tr.t.Context(), tr.memoryJournal, want)
		enginetest.Must(tr.t, err)
		if tr.checkCounters(); freed < min(before, want) || freed != before-tr.head().bytes {
			tr.t.Fatalf("freed %d of %d bytes, where %d were wanted", freed, before, want)
		}
	case n < 7:
		tr.now = tr.now.Add(time.Duration(tr.random.Int64N(int64(3 * day))))
		tr.checkSweep()
	case n < 12:
		options := tr.someRevert(tr.runs(100))
		_, err := tr.view().PlanRevert(tr.t.Context(), options)
		if options.Run != "" || !errors.Is(err, record.ErrInvalid) {
			tr.revert(fmt.Sprint("revert", step), options)
		}
	default:
		tr.commit(tr.someBatch())
	}
}

// checkSweep checks that a sweep drops just what reads no longer show, and just when NextTrim says so.
func (tr *trial) checkSweep() {
	shown := func() (lines []string) {
		runs := tr.runs(100)
		for _, r := range runs {
			reply := tr.plan(RevertOptions{Run: r.ID}).Reply
			lines = append(append(lines, fmt.Sprint(reply)), tr.changes(r.ID, Page{Limit: 100})...)
		}
		return append(lines, describeCounts(runs)...)
	}
	isDue := func() bool {
		next, err := tr.view().NextTrim(tr.t.Context())
		enginetest.Must(tr.t, err)
		return !next.IsZero() && !next.After(tr.now)
	}
	before, wasDue, size := shown(), isDue(), tr.head().bytes
	tr.sweep()
	same(tr.t, "what is shown after a sweep", before, shown())
	if hasShrunk := tr.head().bytes < size; isDue() || wasDue != hasShrunk {
		tr.t.Fatalf("a trim was due: %v; it dropped something: %v; one is still due: %v", wasDue, hasShrunk, isDue())
	}
}

const seeds = 12

// names finds the ids and texts of a trial.
var names = regexp.MustCompile(`<(id|text) [\d ]+>`)
