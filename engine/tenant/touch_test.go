package tenant_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"crewmemory.dev/warm-operator/engine/archive"
	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/registry"
	"crewmemory.dev/warm-operator/engine/registry/registrytest"
	"crewmemory.dev/warm-operator/engine/tenant"
)

// usedIn is the metadata of a document that was last used in a year.
func usedIn(year int) []byte { return fmt.Appendf(nil, `{"used":"%d-01-02T03:04:05.000006"}`, year) }

// usedTenant leaves acme closed, with documents that were all used in 2000.
func usedTenant(t *testing.T, count int) (*watched, []record.Record, []string) {
	w, _ := tenantOf(t, 1, 1)
	source, documents, ids := rand.New(rand.NewPCG(1, 1)), make([]record.Record, count), make([]string, count)
	for i := range documents {
		ids[i] = fmt.Sprint(i)
		documents[i] = document(ids[i], i%3, randomVector(source))
		documents[i].Metadata = usedIn(2000)
	}
	s := newServer(t, w, registry.Config{})
	must(t, s.Put("acme", documents...))
	s.Close()
	return w, documents, ids
}

func touch(s server, year int, ids ...string) int {
	s.T.Helper()
	touched, err := s.Tenant("acme").Touch(s.T.Context(), tenant.Selection{IDs: ids}, usedIn(year))
	must(s.T, err)
	return touched
}

func patchWith(s server, set []byte, ids ...string) {
	s.T.Helper()
	patch := tenant.Patch{Selection: tenant.Selection{IDs: ids}, Set: set}
	_, err := s.Tenant("acme").Patch(s.T.Context(), patch, tenant.WriteOptions{})
	must(s.T, err)
}

func selecting(t *testing.T, condition []byte) tenant.Selection {
	f, err := filter.Parse(t.Context(), condition)
	must(t, err)
	return tenant.Selection{Filter: f}
}

func exportedMetadata(s server) map[string]string {
	var file bytes.Buffer
	download := tenant.Download{To: &file, Space: tenant.Space{Dimension: dimension}, Explain: error.Error}
	must(s.T, s.Tenant("acme").Export(s.T.Context(), download))
	reader, err := archive.NewReader(&file)
	must(s.T, err)
	metadata := map[string]string{}
	for {
		r, err := reader.NextRecord()
		if errors.Is(err, io.EOF) {
			return metadata
		}
		must(s.T, err)
		metadata[r.ID] = string(r.Metadata)
	}
}

// expectMetadata checks a fetch, a filter and an export. No other document may have the metadata of a wanted one.
func expectMetadata(s server, want map[string]string) {
	s.T.Helper()
	exported := exportedMetadata(s)
	for id, metadata := range want {
		page, err := s.Tenant("acme").List(s.T.Context(),
			tenant.Listing{Selection: selecting(s.T, []byte(metadata)), Limit: 2}, tenant.Include{})
		must(s.T, err)
		if page.Total != 1 || page.Records[0].ID != id || string(page.Records[0].Metadata) != metadata {
			s.T.Errorf("%s selects %d documents, want only %s with just that", metadata, page.Total, id)
		}
		if exported[id] != metadata {
			s.T.Errorf("%s is exported with %s, want %s", id, exported[id], metadata)
		}
	}
}

func TestEveryReadSeesATouchUntilAWriteReplacesIt(t *testing.T) {
	t.Parallel()
	w, documents, _ := usedTenant(t, 5)
	s, other := newServer(t, w, registry.Config{}), newServer(t, w, registry.Config{})
	other.IDs("acme")
	patchWith(s, []byte(`{"used":"never"}`), "4")
	for i := range 4 {
		if touched := touch(s, 2010+i, fmt.Sprint(i), "4", "absent"); touched != 1 {
			t.Errorf("%d documents were touched", touched)
		}
	}
	must(t, other.Put("acme", documents[1]))
	patchWith(other, usedIn(1999), "2")
	patchWith(other, []byte(`{"n":1}`), "3")
	want := map[string]string{
		"0": string(usedIn(2010)), "1": string(usedIn(2000)), "2": string(usedIn(1999)),
		"3": `{"used":"2013-01-02T03:04:05.000006","n":1}`, "4": `{"used":"never"}`,
	}
	expectMetadata(s, want)
	expectMetadata(other, want)
	expectMetadata(newServer(t, w, registry.Config{}), want)
}

func TestATouchNeverTakesMetadataPastItsLimit(t *testing.T) {
	t.Parallel()
	w, _, _ := usedTenant(t, 2)
	s := newServer(t, w, registry.Config{})
	padded := func(metadata []byte) []byte {
		padding := strings.Repeat("x", record.MaxMetadataBytes-len(metadata)-len(`,"x":""`))
		return fmt.Appendf(nil, `%s,"x":%q}`, metadata[:len(metadata)-1], padding)
	}
	short := padded([]byte(`{"used":"2000-01-01"}`))
	patchWith(s, short, "0")
	patchWith(s, padded(usedIn(2000)), "1")
	if touched := touch(s, 2010, "0", "1"); touched != 1 {
		t.Errorf("%d documents were touched", touched)
	}
	expectMetadata(s, map[string]string{"0": string(short), "1": string(padded(usedIn(2010)))})
}

func TestTheTouchLogStaysShortAndLosesNothing(t *testing.T) {
	t.Parallel()
	const rounds = 600
	w, _, ids := usedTenant(t, 400)
	s := newServer(t, w, registry.Config{})
	touch(s, 1990, ids[0])
	for round := range rounds {
		touch(s, 3000+round, ids[2:]...)
		if round == rounds/2 {
			touch(s, 1991, ids[1])
		}
		if round%100 == 99 {
			s.Close() // this waits for a compaction
			s = newServer(t, w, registry.Config{})
		}
	}
	touch(s, 1992, ids[2])
	s.Close()
	log, err := os.Stat(filepath.Join(w.tenantDir, "touches"))
	must(t, err)
	if log.Size() > 250<<10 {
		t.Errorf("the log has %d bytes, after about 420 KiB were appended", log.Size())
	}
	s = newServer(t, w, registry.Config{})
	expectMetadata(
		s,
		map[string]string{"0": string(usedIn(1990)), "1": string(usedIn(1991)), "2": string(usedIn(1992))},
	)
	if count, err := s.Tenant("acme").Count(t.Context(), selecting(t, usedIn(2999+rounds))); count != len(ids)-3 {
		t.Errorf("%d documents have the last touch: %v", count, err)
	}
}

// countSteps counts how often a step is reached from now on, and acts at the first of another.
func countSteps(backend *hookedBackend, counted, trigger string, act func()) *atomic.Int64 {
	var count atomic.Int64
	var hasActed atomic.Bool
	backend.setHook(func(step string) error {
		if step == counted {
			count.Add(1)
		}
		if step == trigger && !hasActed.Swap(true) {
			act()
			count.Store(0)
		}
		return nil
	})
	return &count
}

// withFewCachedVectors opens acme in so little memory that a search reads vectors from the store.
func withFewCachedVectors(t *testing.T, w *watched) (server, *hookedBackend) {
	s := newServer(t, w, registry.Config{})
	s.IDs("acme")
	charge := s.Status().Open["acme"].Memory
	s.Close()
	backend := &hookedBackend{Backend: w.Backend}
	return newServer(t, backend, registry.Config{Memory: charge + charge/10}), backend
}

func TestATouchOrAPatchRestartsNoSearch(t *testing.T) {
	t.Parallel()
	w, documents, ids := usedTenant(t, 900)
	searches := map[string]func(s server, selection tenant.Selection) (record.Record, error){
		"search": func(s server, selection tenant.Selection) (record.Record, error) {
			query := tenant.Query{Selection: selection, Vector: documents[800].Vector, K: 5, IsExact: true}
			found, err := s.Tenant("acme").Search(t.Context(), query)
			return append(found, tenant.Match{})[0].Record, err
		},
		"recall": func(s server, selection tenant.Selection) (record.Record, error) {
			query := tenant.RecallQuery{Selection: selection, Vector: documents[800].Vector, K: 5, IsExact: true}
			found, err := s.Tenant("acme").Recall(t.Context(), "", query)
			return append(found, tenant.Recalled{})[0].Record, err
		},
	}
	writes := map[string]func(server){
		"touch": func(s server) { touch(s, 2010, ids...) },
		"patch": func(s server) { patchWith(s, usedIn(2010), ids...) },
	}
	s, backend := withFewCachedVectors(t, w)
	for searchName, search := range searches {
		for writeName, write := range writes {
			for _, when := range []string{"vectors", "fetch"} {
				locks := countSteps(backend, "lock", when, func() {
					write(s)
					must(t, s.Put("acme", document(searchName+writeName+when, 0, documents[0].Vector)))
				})
				best, err := search(s, selecting(t, []byte(`{"used":{"$gt":"1999-01-01"}}`)))
				if err != nil || best.ID != "800" || locks.Load() > 0 {
					t.Errorf("after a %s during %q, a %s found %q and locked writes out %d times: %v",
						writeName, when, searchName, best.ID, locks.Load(), err)
				}
			}
		}
	}
}

func TestASearchReturnsNoRecordThatAWriteHasMadeWrong(t *testing.T) {
	t.Parallel()
	for name, write := range map[string]func(s server, far record.Record){
		"patched out of the filter": func(s server, far record.Record) { patchWith(s, usedIn(2010), far.ID) },
		"put, and then patched": func(s server, far record.Record) {
			must(s.T, s.Put("acme", far))
			patchWith(s, []byte(`{"n":1}`), far.ID)
		},
		"deleted, and put again": func(s server, far record.Record) {
			s.Delete("acme", tenant.Selection{IDs: []string{far.ID}})
			must(s.T, s.Put("acme", far))
		},
	} {
		for _, when := range []string{"vectors", "fetch"} {
			w, documents, _ := usedTenant(t, 600)
			s, backend := withFewCachedVectors(t, w)
			far := documents[500]
			far.Vector = documents[0].Vector
			countSteps(backend, "", when, func() { write(s, far) })
			query := tenant.Query{
				Selection: selecting(t, usedIn(2000)),
				Vector:    documents[500].Vector,
				K:         3,
				IsExact:   true,
			}
			if found := searchIDs(s, query); len(found) != 3 || slices.Contains(found, far.ID) {
				t.Errorf("a search found %v, though %s was %s during %q", found, far.ID, name, when)
			}
		}
	}
}

func TestARecallAndItsTouchWaitForNoCheckOfTheStore(t *testing.T) {
	t.Parallel()
	w, documents, _ := usedTenant(t, large)
	backend := &hookedBackend{Backend: w.Backend}
	verifying := newGate()
	defer verifying.open()
	backend.onNth(2, "snapshot", verifying.pass) // the first is the load
	s := newServer(t, backend, registry.Config{})
	found := searchIDs(s, tenant.Query{Vector: documents[2000].Vector, K: 1})
	<-verifying.reached
	touch(s, 2010, found...)
	expectMetadata(s, map[string]string{"2000": string(usedIn(2010))})
}

func TestATouchWaitsForNoWrite(t *testing.T) {
	t.Parallel()
	for _, step := range []string{"fetch", "change"} {
		w, _, _ := usedTenant(t, 2)
		backend := &hookedBackend{Backend: w.Backend}
		s := newServer(t, backend, registry.Config{})
		writing := newGate()
		backend.onNth(1, step, writing.pass)
		var group sync.WaitGroup
		group.Go(func() { patchWith(s, usedIn(2005), "1") })
		<-writing.reached
		touch(s, 2010, "0")
		writing.open()
		group.Wait()
		expectMetadata(s, map[string]string{"0": string(usedIn(2010)), "1": string(usedIn(2005))})
	}
}

func TestAFullTenantCanBeTouchedAndPatchedButNotWithoutEnd(t *testing.T) {
	t.Parallel()
	w, _, ids := usedTenant(t, 10)
	s := newServer(t, w, registry.Config{Memory: registrytest.SmallMemory / 4})
	withKeys := func(id string, value func(key int) string) record.Record {
		members := make([]string, 5)
		for key := range members {
			members[key] = fmt.Sprintf(`"k%d":%q`, key, value(key))
		}
		r := document(id, 0, make([]float32, dimension))
		r.Metadata = []byte("{" + strings.Join(members, ",") + "}")
		return r
	}
	// These share their values, so each touch of one adds to the index.
	var sharing []record.Record
	for i := range 1000 {
		sharing = append(sharing, withKeys(fmt.Sprint("s", i), func(int) string { return "2000-01-01" }))
	}
	must(t, s.Put("acme", sharing...))
	for i, size := 0, 28<<10; size > 0; i++ {
		filler := document(fmt.Sprint("f", i), 0, make([]float32, dimension))
		filler.Metadata = fmt.Appendf(nil, `{"k":"%d%s"}`, i, strings.Repeat("x", size))
		if err := s.Put("acme", filler); errors.Is(err, record.ErrMemoryFull) {
			size /= 2
		} else {
			must(t, err)
		}
	}

	want := map[string]string{}
	for i, id := range ids {
		if i%2 == 0 {
			touch(s, 2010+i, id)
		} else {
			patchWith(s, usedIn(2010+i), id)
		}
		want[id] = string(usedIn(2010 + i))
	}
	expectMetadata(s, want)

	for i := range 5 * len(sharing) {
		set := fmt.Appendf(nil, `{"k%d":"%d-01-01"}`, i%5, 3000+i/5)
		touched, err := s.Tenant("acme").Touch(t.Context(), tenant.Selection{IDs: []string{sharing[i/5].ID}}, set)
		must(t, err)
		if i < 5 && (touched == 1) != (i < 4) {
			t.Errorf("a touch of a document's key %d changed %d documents", i+1, touched)
		}
	}
	if status := s.Status(); status.Open["acme"].Memory > status.MemoryBudget*11/10 {
		t.Errorf("the tenant takes %d bytes of %d", status.Open["acme"].Memory, status.MemoryBudget)
	}
}

func TestATouchSucceedsThoughItsLogFails(t *testing.T) {
	t.Parallel()
	w, _, _ := usedTenant(t, 1)
	backend := &hookedBackend{Backend: w.Backend}
	s := newServer(t, backend, registry.Config{})
	for step, failure := range map[string]error{"touch": record.ErrDiskFull, "version read": record.ErrUnavailable} {
		backend.onNth(1, step, func() error { return failure })
		if touched := touch(s, 2010, "0"); touched != 0 {
			t.Errorf("%d documents were touched, though %q failed", touched, step)
		}
	}
	must(t, os.Mkdir(filepath.Join(w.tenantDir, "touches"), 0o700))
	s.Close()
	s = newServer(t, w, registry.Config{})
	touch(s, 2010, "0")
	expectMetadata(s, map[string]string{"0": string(usedIn(2000))})
}

func TestADeleteAndManyRecallsRebuildNoKeywords(t *testing.T) {
	t.Parallel()
	w, _, ids := usedTenant(t, 30)
	backend := &hookedBackend{Backend: w.Backend}
	s := newServer(t, backend, registry.Config{})
	searchWords(s, "1")
	reads := countSteps(backend, "snapshot", "", nil)
	s.Delete("acme", tenant.Selection{IDs: ids[1:2]})
	// Version 0.2.0 of the Python package touches with a patch.
	for i := range 300 {
		patchWith(s, usedIn(3000+i), ids[4])
		touch(s, 3000+i, ids[7])
	}
	w.Backend.(interface{ Cleanup(context.Context) }).Cleanup(t.Context())
	if found := searchWords(s, "1"); len(found) == 0 || reads.Load() > 0 {
		t.Errorf("finding %d documents read the whole store %d times", len(found), reads.Load())
	}
}

func TestTouchesAndPatchesLeaveSavedCodesOfUse(t *testing.T) {
	t.Parallel()
	w, documents, ids := usedTenant(t, large)
	s := newServer(t, w, registry.Config{})
	touch(s, 2010, ids[large-1000:]...)
	s.Close()
	s = w.reopen(t, documents, unsaved)
	patchWith(s, usedIn(2011), ids[large-1000:]...)
	s.Close()
	w.reopen(t, documents, unsaved)
}

func TestADeleteByTimeSeesTheTouchesOfAReplacedStore(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		filter string
		ids    []string
		want   []string
	}{
		{`{"used":{"$lt":"2005-01-01"}}`, nil, []string{"0"}},
		{`{"used":{"$lt":"2005"}}`, []string{"0", "1"}, []string{"0", "2"}},
		{`{"$not":` + string(usedIn(2010)) + `}`, nil, []string{"0"}},
		{`{"used":{"$in":["2010-01-02T03:04:05.000006"]}}`, nil, []string{"1", "2"}},
		{`{"used":{"$equiv":"2010-01-02T03:04:05.000006"}}`, nil, []string{"1", "2"}},
	} {
		w, _, _ := usedTenant(t, 3)
		s := newServer(t, w, registry.Config{})
		touch(s, 2010, "0")
		nothing := func(context.Context) (func() (archive.Item, error), error) {
			return func() (archive.Item, error) { return archive.Item{}, io.EOF }, nil
		}
		swap, err := s.Tenant("acme").Import(t.Context(), nothing, tenant.Quota{}, true)
		must(t, err)
		selection := selecting(t, []byte(c.filter))
		selection.IDs = c.ids
		s.Delete("acme", selection)
		_, err = s.Tenant("acme").Restore(t.Context(), swap.Replaced.ID)
		must(t, err)
		if left := s.IDs("acme"); !slices.Equal(left, c.want) {
			t.Errorf("%s among %v has left %v, want %v", c.filter, c.ids, left, c.want)
		}
	}
}
