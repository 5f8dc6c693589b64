package tenant_test

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/sqlite"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/test/enginetest"
)

const dimension = 37

var must = enginetest.Must

// opener returns a function that opens one tenant afresh, as another replica would.
func opener(t *testing.T) func() *tenant.Tenant {
	directory, err := sqlite.Lock(t.TempDir())
	must(t, err)
	t.Cleanup(func() { must(t, directory.Close()) })
	return func() *tenant.Tenant {
		registry := tenant.NewRegistry(directory, store.Space{Dimension: dimension})
		t.Cleanup(func() { must(t, registry.Close()) })
		return registry.Tenant("acme")
	}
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
	open := opener(t)
	writer, follower, laggard := open(), open(), open()
	model := map[string]record.Record{}
	check := func(reader *tenant.Tenant) {
		query, group, k := randomVector(source), source.IntN(3), 1+source.IntN(20)
		want := slices.DeleteFunc(slices.Collect(maps.Values(model)), func(r record.Record) bool { return r.Text != fmt.Sprint(group) })
		slices.SortFunc(want, func(a, b record.Record) int { return cmp.Compare(cosine(query, b.Vector), cosine(query, a.Vector)) })
		got, err := reader.Search(t.Context(), query, k, inGroup(t, group))
		must(t, err)
		if !slices.EqualFunc(got, want[:min(k, len(want))], func(m tenant.Match, r record.Record) bool {
			return m.ID == r.ID && m.Text == r.Text && math.Abs(float64(m.Cosine)-cosine(query, r.Vector)) < 1e-6
		}) {
			t.Fatalf("top %d of group %d: got %v", k, group, got)
		}
	}
	for step := range 2 * store.History {
		id := fmt.Sprint(source.IntN(60))
		if source.IntN(4) == 0 {
			_, err := writer.Delete(t.Context(), tenant.Selection{IDs: []string{id}})
			must(t, err)
			delete(model, id)
		} else {
			model[id] = document(id, source.IntN(3), randomVector(source))
			must(t, writer.Put(t.Context(), []record.Record{model[id]}))
		}
		check(writer)
		if step%7 == 0 {
			check(follower)
		}
		if step == 10 {
			check(laggard) // and not again until the store has forgotten this version
		}
	}
	check(laggard)
	check(open())
}

func TestSearchNeverMixesTwoVersionsOfARecord(t *testing.T) {
	acme, vector, first := opener(t)(), randomVector(rand.New(rand.NewPCG(2, 2))), inGroup(t, 0)
	var group sync.WaitGroup
	group.Go(func() {
		for i := range 100 {
			if err := acme.Put(t.Context(), []record.Record{document("a", i%2, vector)}); err != nil {
				t.Error(err)
			}
		}
	})
	for range 3 {
		group.Go(func() {
			for range 100 {
				matches, err := acme.Search(t.Context(), vector, 1, first)
				if err != nil || (len(matches) == 1 && matches[0].Text != "0") {
					t.Errorf("got %v, %v", matches, err)
				}
			}
		})
	}
	group.Wait()
}
