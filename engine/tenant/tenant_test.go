package tenant_test

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/registry"
	"crewmemory.dev/warm-operator/engine/registry/registrytest"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/sqlite"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/test/enginetest"
)

const dimension = registrytest.Dimension

type server = registrytest.Server

var (
	must       = enginetest.Must
	newBackend = registrytest.NewBackend
	newServer  = registrytest.NewServer
	document   = registrytest.Document
	heavy      = registrytest.Heavy
)

func randomVector(source *rand.Rand) []float32 {
	v := make([]float32, dimension)
	for i := range v {
		v[i] = float32(source.NormFloat64())
	}
	return v
}

func inGroup(t *testing.T, group int) tenant.Selection {
	f, err := filter.Parse(t.Context(), fmt.Appendf(nil, `{"group":%d}`, group))
	must(t, err)
	return tenant.Selection{Filter: f}
}

func cosine(a, b []float32) float64 {
	var ab, aa, bb float64
	for i := range a {
		x, y := float64(a[i]), float64(b[i])
		ab, aa, bb = ab+x*y, aa+x*x, bb+y*y
	}
	return ab / math.Sqrt(aa*bb)
}

func TestSearchMatchesBruteForceThroughChurn(t *testing.T) {
	source := rand.New(rand.NewPCG(1, 1))
	backend := newBackend(t)
	open := func() server { return newServer(t, backend, registry.Config{}) }
	writer, follower, lagging := open(), open(), open()
	model := map[string]record.Record{}
	check := func(reader server) {
		query, group, k := randomVector(source), source.IntN(3), 1+source.IntN(20)
		isOutside := func(r record.Record) bool { return r.Text != fmt.Sprint(group) }
		want := slices.DeleteFunc(slices.Collect(maps.Values(model)), isOutside)
		slices.SortFunc(want, func(a, b record.Record) int {
			return cmp.Compare(cosine(query, b.Vector), cosine(query, a.Vector))
		})
		search := tenant.Query{Vector: query, K: k, Selection: inGroup(t, group)}
		got, err := reader.Tenant("acme").Search(t.Context(), search)
		must(t, err)
		if !slices.EqualFunc(got, want[:min(k, len(want))], func(m tenant.Match, r record.Record) bool {
			return m.ID == r.ID && m.Text == r.Text && math.Abs(float64(m.Score)-cosine(query, r.Vector)) < 1e-6
		}) {
			t.Fatalf("top %d of group %d: got %v", k, group, got)
		}
	}
	for step := range 2 * store.KeptVersions {
		id := fmt.Sprint(source.IntN(60))
		if source.IntN(4) == 0 {
			writer.Delete("acme", tenant.Selection{IDs: []string{id}})
			delete(model, id)
		} else {
			model[id] = document(id, source.IntN(3), randomVector(source))
			must(t, writer.Put("acme", model[id]))
		}
		check(writer)
		if step%7 == 0 {
			check(follower)
		}
		if step == 10 {
			check(lagging) // and not again until the store has forgotten this version
		}
	}
	backend.(*sqlite.Directory).Cleanup(t.Context())
	check(lagging)
	check(open())
}

func TestSearchNeverMixesTwoVersionsOfARecord(t *testing.T) {
	s := newServer(t, newBackend(t), registry.Config{})
	vector := randomVector(rand.New(rand.NewPCG(2, 2)))
	first := inGroup(t, 0)
	var group sync.WaitGroup
	group.Go(func() {
		for i := range 100 {
			if err := s.Put("acme", document("a", i%2, vector)); err != nil {
				t.Error(err)
			}
		}
	})
	for range 3 {
		group.Go(func() {
			for range 100 {
				search := tenant.Query{Vector: vector, K: 1, Selection: first}
				matches, err := s.Tenant("acme").Search(t.Context(), search)
				if err != nil || (len(matches) == 1 && matches[0].Text != "0") {
					t.Errorf("got %v, %v", matches, err)
				}
			}
		})
	}
	group.Wait()
}

func TestConcurrentPatchesLoseNoKey(t *testing.T) {
	s := newServer(t, newBackend(t), registry.Config{})
	must(t, s.Put("acme", document("a", 0, make([]float32, dimension))))
	var group sync.WaitGroup
	for i := range 20 {
		group.Go(func() {
			patch := tenant.Patch{Set: fmt.Appendf(nil, `{"%d":1}`, i)}
			_, err := s.Tenant("acme").Patch(t.Context(), patch, tenant.WriteOptions{})
			if err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	found, err := s.Tenant("acme").Fetch(t.Context(), []string{"a"}, tenant.Include{Text: true})
	must(t, err)
	if fields, _ := filter.ParseFields(found[0].Metadata); len(fields) != 21 {
		t.Errorf("got %s", found[0].Metadata)
	}
}

func TestAWriteThatRequiresADocumentNeverRevivesIt(t *testing.T) {
	s, a := newServer(t, newBackend(t), registry.Config{}), document("a", 0, make([]float32, dimension))
	replacement := tenant.Change{Required: tenant.Selection{IDs: []string{"a"}}, Puts: []record.Record{a}}
	for round := range 50 {
		must(t, s.Put("acme", a))
		var group sync.WaitGroup
		for range 3 {
			group.Go(func() {
				_, err := s.Tenant("acme").Write(t.Context(), replacement, tenant.WriteOptions{})
				if err != nil && !errors.Is(err, record.ErrMissing) {
					t.Error(err)
				}
			})
		}
		s.Delete("acme", tenant.Selection{IDs: []string{"a"}})
		group.Wait()
		if count, err := s.Count("acme"); count != 0 || err != nil {
			t.Fatalf("round %d leaves %d documents: %v", round, count, err)
		}
	}
}

func TestAFullTenantStillReplaysSearchesAndDeletes(t *testing.T) {
	s, worded := newServer(t, newBackend(t), registry.Config{Memory: registrytest.SmallMemory}), heavy(-1)
	for i := range 9000 {
		worded.Text += fmt.Sprintf(" w%d", i)
	}
	first := func(sent record.Record) (tenant.Result, error) {
		idempotency := tenant.IdempotencyRecord{Key: "k", Digest: []byte("d"), Expires: time.Now().Add(time.Hour)}
		options := tenant.WriteOptions{Idempotency: &idempotency}
		return s.Tenant("a").Write(t.Context(), tenant.Change{Puts: []record.Record{sent}}, options)
	}
	search := func() {
		found, err := s.Tenant("a").SearchWords(t.Context(), "w77", 5, tenant.Selection{}, false)
		if err != nil || len(found) != 1 || found[0].ID != worded.ID {
			t.Errorf("found %d documents: %v", len(found), err)
		}
	}
	_, err := first(worded)
	must(t, err)
	search()
	if withWords, without := s.Fill("a"), s.Fill("b"); withWords < without-1 {
		t.Errorf("the keyword index kept records out: %d went in, against %d", withWords, without)
	}
	search()
	// The idempotency record alone decides, so this stands for a retry that no longer fits.
	if result, err := first(heavy(-2)); !result.Replayed {
		t.Errorf("the retry got %v", err)
	}
	must(t, s.Put("a", heavy(0))) // in place of itself
	s.Delete("a", tenant.Selection{IDs: slices.DeleteFunc(s.IDs("a"), func(id string) bool { return id == worded.ID })})
	withoutWords := s.Status().Open["a"].Memory
	search()
	if s.Status().Open["a"].Memory <= withoutWords {
		t.Error("the keyword index was not built again, though there is room")
	}
	must(t, s.Put("a", heavy(0)))
}
