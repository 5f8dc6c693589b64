package tenant_test

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/sqlite"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/test/enginetest"
)

const dimension = 37

var must = enginetest.Must

func newBackend(t *testing.T) store.Backend {
	directory, err := sqlite.Lock(t.TempDir(), slog.Default())
	must(t, err)
	t.Cleanup(func() { must(t, directory.Close()) })
	return directory
}

// A server is a registry. Several on one backend are like replicas.
type server struct {
	*tenant.Registry
	t *testing.T
}

func newServer(t *testing.T, backend store.Backend, config tenant.Config) server {
	config.Space, config.Log = store.Space{Dimension: dimension}, slog.Default()
	config.Memory, config.MaxOpen = cmp.Or(config.Memory, 1<<30), cmp.Or(config.MaxOpen, 64)
	s := server{tenant.NewRegistry(backend, config), t}
	t.Cleanup(s.Close)
	return s
}

func (s server) tenant(id string) tenant.Tenant {
	return s.Tenant(id, budget.NewPool(1<<30, 0).Account().Reservation(), nil)
}

func (s server) put(id string, documents ...record.Record) error {
	_, err := s.tenant(id).Write(s.t.Context(), tenant.Change{Puts: documents}, tenant.WriteOptions{})
	return err
}

func (s server) delete(id string, selection tenant.Selection) {
	_, err := s.tenant(id).Write(s.t.Context(), tenant.Change{Delete: &selection}, tenant.WriteOptions{})
	must(s.t, err)
}

func randomVector(source *rand.Rand) []float32 {
	v := make([]float32, dimension)
	for i := range v {
		v[i] = float32(source.NormFloat64())
	}
	return v
}

func document(id string, group int, vector []float32) record.Record {
	return record.Record{
		Key:      record.Key{Kind: record.Document, ID: id},
		Text:     fmt.Sprint(group),
		Metadata: fmt.Appendf(nil, `{"group":%d}`, group),
		Vector:   vector,
	}
}

func inGroup(t *testing.T, group int) tenant.Selection {
	f, err := filter.Parse(fmt.Appendf(nil, `{"group":%d}`, group))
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
	open := func() server { return newServer(t, backend, tenant.Config{}) }
	writer, follower, laggard := open(), open(), open()
	model := map[string]record.Record{}
	check := func(reader server) {
		query, group, k := randomVector(source), source.IntN(3), 1+source.IntN(20)
		want := slices.DeleteFunc(slices.Collect(maps.Values(model)), func(r record.Record) bool { return r.Text != fmt.Sprint(group) })
		slices.SortFunc(want, func(a, b record.Record) int { return cmp.Compare(cosine(query, b.Vector), cosine(query, a.Vector)) })
		got, err := reader.tenant("acme").Search(t.Context(), tenant.Query{Vector: query, K: k, Selection: inGroup(t, group)})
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
			writer.delete("acme", tenant.Selection{IDs: []string{id}})
			delete(model, id)
		} else {
			model[id] = document(id, source.IntN(3), randomVector(source))
			must(t, writer.put("acme", model[id]))
		}
		check(writer)
		if step%7 == 0 {
			check(follower)
		}
		if step == 10 {
			check(laggard) // and not again until the store has forgotten this version
		}
	}
	backend.(*sqlite.Directory).Cleanup(t.Context())
	check(laggard)
	check(open())
}

func TestSearchNeverMixesTwoVersionsOfARecord(t *testing.T) {
	s, vector, first := newServer(t, newBackend(t), tenant.Config{}), randomVector(rand.New(rand.NewPCG(2, 2))), inGroup(t, 0)
	var group sync.WaitGroup
	group.Go(func() {
		for i := range 100 {
			if err := s.put("acme", document("a", i%2, vector)); err != nil {
				t.Error(err)
			}
		}
	})
	for range 3 {
		group.Go(func() {
			for range 100 {
				matches, err := s.tenant("acme").Search(t.Context(), tenant.Query{Vector: vector, K: 1, Selection: first})
				if err != nil || (len(matches) == 1 && matches[0].Text != "0") {
					t.Errorf("got %v, %v", matches, err)
				}
			}
		})
	}
	group.Wait()
}

func TestConcurrentPatchesLoseNoKey(t *testing.T) {
	s := newServer(t, newBackend(t), tenant.Config{})
	must(t, s.put("acme", document("a", 0, make([]float32, dimension))))
	var group sync.WaitGroup
	for i := range 20 {
		group.Go(func() {
			if _, err := s.tenant("acme").Patch(t.Context(), tenant.Patch{Set: fmt.Appendf(nil, `{"%d":1}`, i)}, tenant.WriteOptions{}); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	found, err := s.tenant("acme").Fetch(t.Context(), []string{"a"}, tenant.Include{Text: true})
	must(t, err)
	if fields, _ := filter.ParseFields(found[0].Metadata); len(fields) != 21 {
		t.Errorf("got %s", found[0].Metadata)
	}
}

func TestAWriteThatRequiresADocumentNeverRevivesIt(t *testing.T) {
	s, a := newServer(t, newBackend(t), tenant.Config{}), document("a", 0, make([]float32, dimension))
	replacement := tenant.Change{Required: tenant.Selection{IDs: []string{"a"}}, Puts: []record.Record{a}}
	for round := range 50 {
		must(t, s.put("acme", a))
		var group sync.WaitGroup
		for range 3 {
			group.Go(func() {
				if _, err := s.tenant("acme").Write(t.Context(), replacement, tenant.WriteOptions{}); err != nil && !errors.Is(err, record.ErrMissing) {
					t.Error(err)
				}
			})
		}
		s.delete("acme", tenant.Selection{IDs: []string{"a"}})
		group.Wait()
		if count, err := s.count("acme"); count != 0 || err != nil {
			t.Fatalf("round %d leaves %d documents: %v", round, count, err)
		}
	}
}
