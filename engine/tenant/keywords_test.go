package tenant_test

import (
	"slices"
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
		// The first search reads a snapshot, and a later one fetches the records that have changed.
		for _, step := range []string{"snapshot", "fetch"} {
			t.Run(name+" before a "+step, func(t *testing.T) {
				backend := &hookedBackend{Backend: newBackend(t)}
				s := newServer(t, backend, registry.Config{})
				must(t, s.Put("acme", withText("c", "owl")))
				if step == "fetch" {
					searchWords(s, "owl")
				}
				must(t, s.Put("acme", withText("a", "fox"), withText("b", "hen")))
				backend.onNth(1, step, func() error {
					_, err := s.Tenant("acme").Write(t.Context(), change, tenant.WriteOptions{})
					return err
				})
				if found := searchWords(s, "fox owl"); !slices.Equal(found, []string{"b", "c"}) {
					t.Errorf("found %v", found)
				}
			})
		}
	}
}

func TestASearchByWordsFollowsFewChangesOrMany(t *testing.T) {
	backend := newBackend(t)
	s, other := newServer(t, backend, registry.Config{}), newServer(t, backend, registry.Config{})
	must(t, s.Put("acme", withText("first", "fox")))
	present := "first"
	for id, changes := range map[string]int{"few": 3, "more than the log holds": 3000, "none": 0} {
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

func TestAKeywordIndexIsNotKeptIfItsChangeLogWouldNotFit(t *testing.T) {
	// The log of this many documents is charged 360 kB, and the limit is too low by most of that.
	const documents, shortfall = 30000, 300 << 10
	backend := newBackend(t)
	roomy := newServer(t, backend, registry.Config{})
	must(t, roomy.Put("acme", append(numbered(0, documents), withText("a", "fox"))...))
	searchWords(roomy, "fox")
	limit := roomy.Status().Open["acme"].Memory - shortfall
	roomy.Close()

	s := newServer(t, backend, registry.Config{Memory: limit})
	if found := searchWords(s, "fox"); !slices.Equal(found, []string{"a"}) {
		t.Errorf("found %v", found)
	}
	if used := s.Status().Open["acme"].Memory; used > limit {
		t.Errorf("the tenant is charged %d bytes, and the limit is %d", used, limit)
	}
}
