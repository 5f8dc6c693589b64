package tenant_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/registry"
	"crewmemory.dev/warm-operator/engine/tenant"
)

func withText(id, text string) record.Record {
	r := document(id, 0, make([]float32, dimension))
	r.Text = text
	return r
}

func note(id, text string) record.Record {
	return record.Record{Key: record.Key{Kind: record.Note, ID: id}, Text: text, Metadata: []byte(`{"project":"p"}`)}
}

func searchWords(s server, words string) (ids []string) {
	s.T.Helper()
	matches, err := s.Tenant("acme").SearchWords(s.T.Context(), words, 10, tenant.Selection{}, true)
	must(s.T, err)
	for _, match := range matches {
		ids = append(ids, match.ID)
	}
	return ids
}

func TestASearchByWordsSeesOneVersionThoughAWriteComesWhileTextsAreRead(t *testing.T) {
	for name, change := range map[string]tenant.Change{
		"replaced": {Puts: []record.Record{withText("a", "hen"), withText("b", "fox")}},
		"deleted":  {Delete: &tenant.Selection{IDs: []string{"a"}}, Puts: []record.Record{withText("b", "fox")}},
		"deleted and added again": {
			Delete: &tenant.Selection{IDs: []string{"a", "b"}},
			Puts:   []record.Record{withText("a", "hen"), withText("b", "fox")},
		},
	} {
		t.Run(name, func(t *testing.T) {
			backend := &hookedBackend{Backend: newBackend(t)}
			s := newServer(t, backend, registry.Config{Memory: smallBudget})
			must(t, s.Put("acme", wordy(), withText("c", "owl"), withText("a", "fox"), withText("b", "hen")))
			searchWords(s, "owl")
			backend.onNth(1, "fetch", func() error {
				_, err := s.Tenant("acme").Write(t.Context(), change, tenant.WriteOptions{})
				return err
			})
			if found := searchWords(s, "fox owl"); !slices.Equal(found, []string{"b", "c"}) {
				t.Errorf("found %v", found)
			}
		})
	}
}

// wordy has more distinct words than smallBudget can index.
func wordy() record.Record {
	var text strings.Builder
	for i := range 100_000 {
		fmt.Fprintf(&text, "w%x ", i)
	}
	return withText("w", text.String())
}

// countReads counts the records that are read from a snapshot, and the fetches.
func countReads(backend *hookedBackend) *atomic.Int64 {
	var reads atomic.Int64
	backend.setHook(func(step string) error {
		if step == "snapshot record" || step == "fetch" {
			reads.Add(1)
		}
		return nil
	})
	return &reads
}

func TestASearchByWordsReadsOnlyItsHitsAfterAStartADeleteOrPatches(t *testing.T) {
	backend := &hookedBackend{Backend: newBackend(t)}
	before := newServer(t, backend, registry.Config{})
	must(t, before.Put("acme", append(numbered(0, 600), withText("a", "fox"), withText("b", "fox"))...))
	before.Close()
	s := newServer(t, backend, registry.Config{})
	s.IDs("acme")
	check := func(want ...string) {
		reads := countReads(backend)
		if found := searchWords(s, "fox"); !slices.Equal(found, want) || reads.Load() != 1 {
			t.Errorf("found %v with %d reads", found, reads.Load())
		}
	}
	check("a", "b")
	s.Delete("acme", tenant.Selection{IDs: []string{"b"}})
	for i := range 300 {
		patch := tenant.Patch{Selection: tenant.Selection{IDs: []string{"a"}}, Set: fmt.Appendf(nil, `{"n":%d}`, i)}
		_, err := s.Tenant("acme").Patch(t.Context(), patch, tenant.WriteOptions{})
		must(t, err)
	}
	check("a")
}

func TestASearchByWordsFollowsFewChangesOrMany(t *testing.T) {
	backend := newBackend(t)
	s, other := newServer(t, backend, registry.Config{}), newServer(t, backend, registry.Config{})
	must(t, s.Put("acme", withText("first", "fox")))
	present := "first"
	for id, changes := range map[string]int{"few": 3, "many": 3000, "none": 0} {
		if found := searchWords(s, "fox"); !slices.Equal(found, []string{present}) {
			t.Fatalf("before %q: found %v", id, found)
		}
		other.Delete("acme", tenant.Selection{IDs: []string{present}})
		must(t, other.Put("acme", append(numbered(0, changes), withText(id, "fox"))...))
		present = id
	}
	if found := searchWords(s, "fox"); !slices.Equal(found, []string{present}) {
		t.Errorf("found %v", found)
	}
}

func recallIDs(s server, words string, vector []float32) (ids []string) {
	s.T.Helper()
	found, err := s.Tenant("acme").Recall(s.T.Context(), words, tenant.RecallQuery{Vector: vector, K: 5, MinCosine: -1})
	must(s.T, err)
	for _, each := range found {
		ids = append(ids, each.ID)
	}
	return ids
}

func TestKeywordsAreChargedAndAreDroppedIfTheyDoNotFit(t *testing.T) {
	backend := &hookedBackend{Backend: newBackend(t)}
	roomy := newServer(t, backend, registry.Config{})
	must(t, roomy.Put("acme", append(numbered(0, 50), wordy(), withText("z", "fox"))...))
	vector := slices.Repeat([]float32{1}, dimension)
	want := recallIDs(roomy, "fox w7", vector)
	if used := roomy.Status().Open["acme"].Memory; used < smallBudget {
		t.Fatalf("with its keywords, the tenant is charged only %d bytes", used)
	}
	if roomy.Status().Open["acme"].LacksKeywords {
		t.Error("keywords that fit are reported as dropped")
	}
	roomy.Close()

	s := newServer(t, backend, registry.Config{Memory: smallBudget})
	for range 2 {
		if found := recallIDs(s, "fox w7", vector); !slices.Equal(found, want) {
			t.Errorf("found %v, want %v", found, want)
		}
		backend.onNth(1, "snapshot", func() error { return errors.New("the tenant is loaded again, to no purpose") })
	}
	if used := s.Status().Open["acme"].Memory; used > smallBudget {
		t.Errorf("the tenant is charged %d bytes, and the limit is %d", used, smallBudget)
	}
	if !s.Status().Open["acme"].LacksKeywords {
		t.Error("the dropped keywords are not reported")
	}
}

func TestARecallSeesOneVersionThoughAWriteComesWhileVectorsAreRead(t *testing.T) {
	w, documents := largeTenant(t, 1)
	first, second := documents[2000], documents[2001]
	first.Text, second.Text = "fox", "hen"
	other := newServer(t, w, registry.Config{})
	must(t, other.Put("acme", first, second))
	other.Close()

	// Until the store is verified, the cache lacks the vectors that the load skipped.
	backend, verifying := &hookedBackend{Backend: w.Backend}, newGate()
	defer verifying.open()
	backend.onNth(2, "snapshot", verifying.pass)
	s, other := newServer(t, backend, registry.Config{}), newServer(t, w.Backend, registry.Config{})
	s.IDs("acme")
	<-verifying.reached
	backend.onNth(1, "vectors", func() error {
		first.Text, second.Text = "hen", "fox"
		return other.Put("acme", first, second)
	})
	found := recallIDs(s, "fox", documents[5].Vector)
	if !slices.Contains(found, second.ID) || slices.Contains(found, first.ID) {
		t.Errorf("found %v", found)
	}
}
