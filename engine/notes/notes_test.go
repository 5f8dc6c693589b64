package notes_test

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"

	"crewmemory.dev/warm-operator/engine/keyword"
	"crewmemory.dev/warm-operator/engine/notes"
	"crewmemory.dev/warm-operator/engine/notes/notestest"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/test/bothstores"
	"crewmemory.dev/warm-operator/test/enginetest"
)

var must = enginetest.Must

func TestMain(m *testing.M) { os.Exit(bothstores.Main(m.Run)) }

func idsOf(found []notes.Note) (ids []int64) {
	for _, note := range found {
		ids = append(ids, note.ID)
	}
	return ids
}

func TestWhatMakesTwoSavesTheSame(t *testing.T) {
	service := notestest.Open(t, notestest.Backend(t), 1<<30)
	for _, c := range []struct {
		project, title, text, metadata string
		id                             int64
		outcome                        notes.Outcome
	}{
		{"p", "", "a", `{"sourceFingerprint":"f","platformSource":"Crew AI"}`, 1, notes.Added},
		{"p", "other", "other", `{"sourceFingerprint":"f","platformSource":" crew  ai "}`, 1, notes.SameFingerprint},
		{"P", "", "a", `{"sourceFingerprint":"f","platformSource":"crew-ai"}`, 2, notes.Added},
		{"p", "", "a", `{"sourceFingerprint":"g","platformSource":"crew-ai"}`, 3, notes.Added},
		{"p", "", "a", `{"sourceFingerprint":"f"}`, 4, notes.Added},
		{"p", "", "a", `{"sourceFingerprint":"f","platformSource":"Claude Code"}`, 4, notes.SameFingerprint},
		{"p", "", "a", `{"platformSource":1e999,"sourceFingerprint":"f"}`, 4, notes.SameFingerprint},
		{"p", "", "a", ``, 5, notes.Added},
		{"p", " a ", "\ta\n", `{"sourceFingerprint":"","platformSource":"x"}`, 5, notes.SameContent},
		{"p", "", "a", `{"sourceFingerprint":7}`, 5, notes.SameContent},
		{"p ", "", "a", ``, 6, notes.Added},
		{"p", "ab", "c", ``, 7, notes.Added},
		{"p", "a", "bc", ``, 8, notes.Added},
		{"pa", "b", "c", ``, 9, notes.Added},
	} {
		draft := notes.Draft{Project: c.project, Title: c.title, Text: c.text}
		if c.metadata != "" {
			draft.Metadata = []byte(c.metadata)
		}
		if got, err := service.Save(t.Context(), draft); err != nil || got.ID != c.id || got.Outcome != c.outcome {
			t.Errorf("%+v: got %+v, %v", c, got, err)
		}
	}
}

// The records are spelt out because they are part of the stored format.
func TestStoredNotesAreReadAndStayRepeats(t *testing.T) {
	backend := notestest.Backend(t)
	opened, err := backend.Open(t.Context(), notestest.Tenant, notestest.Space, true)
	must(t, err)
	_, err = opened.Commit(t.Context(), store.Batch{Inserts: []record.Record{{
		Key: record.Key{Kind: record.Note, ID: "QZ-mre14puszPS-IxW3vq5-x7IFZriqdSyx0aIufC7k"}, Text: "first",
		Metadata: []byte(`{"project":"p","title":"t","source":"crewai","saved_at":1772366400123,` +
			`"metadata":{"n":1.50}}`),
	}, {
		Key:      record.Key{Kind: record.Note, ID: "6-QUaTtlh03PXSY035OcuW2Q3oIjN7OG_wjHTXPafdU"},
		Text:     strings.Repeat("é", 61),
		Metadata: []byte(`{"project":"p","source":"claude","saved_at":0}`),
	}}})
	must(t, errors.Join(err, opened.Close()))
	service := notestest.Open(t, backend, 1<<30)
	for i, draft := range []notes.Draft{
		{Project: "p", Text: "other", Metadata: []byte(`{"platformSource":"crewai","sourceFingerprint":"f"}`)},
		{Project: "p", Text: strings.Repeat("é", 61)},
	} {
		if got, err := service.Save(t.Context(), draft); err != nil || got.ID != int64(i+1) {
			t.Errorf("draft %d: got %+v, %v", i, got, err)
		}
	}
	page, err := service.List(t.Context(), "", tenant.NoteListing{Order: tenant.OldestFirst, Limit: 5})
	must(t, err)
	first := page.Notes[0]
	got := fmt.Sprintf("%s %s %s %v %s %s",
		first.Project, first.Title, first.Text, first.SavedAt, first.Metadata, page.Notes[1].Title)
	want := `p t first 2026-03-01 12:00:00.123 +0000 UTC {"n":1.50} ` + strings.Repeat("é", 60) + "..."
	if got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
}

func TestANoteMayReachEveryLimitAtOnce(t *testing.T) {
	service := notestest.Open(t, notestest.Backend(t), 1<<30)
	escaped := func(bytes int) string { return strings.Repeat("\x01", bytes-1) + "a" }
	metadata := func(source, bytes int) []byte {
		start := `{"platformSource":"` + strings.Repeat(`\u0001`, source) + `","a":"`
		return []byte(start + strings.Repeat("a", bytes-len(start)-2) + `"}`)
	}
	largest := notes.Draft{
		Project: escaped(notes.MaxProjectBytes), Title: escaped(notes.MaxTitleBytes),
		Text:     escaped(record.MaxNoteTextBytes),
		Metadata: metadata(256, notes.MaxMetadataBytes),
	}
	_, err := service.Save(t.Context(), largest)
	must(t, err)
	for cause, change := range map[string]func(*notes.Draft){
		"project has 1025 bytes": func(d *notes.Draft) { d.Project += "a" },
		"title has 4097 bytes":   func(d *notes.Draft) { d.Title += "a" },
		"text has 65537 bytes":   func(d *notes.Draft) { d.Text += "a" },
		"metadata has 32769 bytes": func(d *notes.Draft) {
			d.Metadata = metadata(1, notes.MaxMetadataBytes+1)
		},
		"metadata.platformSource has 257 bytes": func(d *notes.Draft) { d.Metadata = metadata(257, 2000) },
		"text is required":                      func(d *notes.Draft) { d.Text = "\ufeff\u00a0\n\u200b" },
		"project is required":                   func(d *notes.Draft) { d.Project = "\u3000" },
	} {
		draft := largest
		change(&draft)
		_, err := service.Save(t.Context(), draft)
		if !errors.Is(err, record.ErrInvalid) || !strings.HasPrefix(err.Error(), cause) {
			t.Errorf("got %v, want %s", err, cause)
		}
	}
}

// model answers by brute force, with a keyword index made afresh for each search.
type model []notes.Note

func (m model) list(words string, listing tenant.NoteListing) []int64 {
	x, selected := keyword.New(), roaring.New()
	for _, note := range m {
		if listing.Projects == nil || slices.Contains(listing.Projects, note.Project) {
			selected.Add(uint32(note.ID))
		}
		_ = x.Put(uint32(note.ID), note.Title+"\n"+note.Text, func(int64) error { return nil })
	}
	scores := map[int64]float64{}
	for id, score := range x.Score(keyword.ParseQuery(words), selected.ToDense()).All() {
		scores[int64(id)] = score
	}
	ids := idsOf(slices.DeleteFunc(slices.Clone(m), func(note notes.Note) bool {
		return (words != "" && scores[note.ID] == 0) || !selected.Contains(uint32(note.ID))
	}))
	if listing.Order != tenant.OldestFirst {
		slices.Reverse(ids)
	}
	if listing.Order == tenant.BestFirst {
		slices.SortStableFunc(ids, func(a, b int64) int { return cmp.Compare(scores[b], scores[a]) })
	}
	return ids
}

func (m model) check(t *testing.T, service notes.Service, source *rand.Rand) {
	selection := tenant.NoteSelection{Projects: [][]string{nil, {}, {"p0"}, {"p2", "p1"}}[source.IntN(4)]}
	listing := tenant.NoteListing{
		NoteSelection: selection, Order: tenant.NoteOrder(source.IntN(3)),
		Offset: source.IntN(4), Limit: 1 + source.IntN(9),
	}
	words := []string{"", "w1", "w2 w7 absent"}[source.IntN(3)]
	page, err := service.List(t.Context(), words, listing)
	must(t, err)
	all, end := m.list(words, listing), listing.Offset+listing.Limit
	want := all[min(listing.Offset, len(all)):min(end, len(all))]
	if !slices.Equal(idsOf(page.Notes), want) || page.Total != len(all) || page.HasMore != (end < len(all)) {
		t.Fatalf("%q, %+v: got %v of %d, want %v of %d", words, listing, idsOf(page.Notes), page.Total, want, len(all))
	}

	window := tenant.NoteWindow{
		NoteSelection: selection, Anchor: m[len(m)-1].ID - source.Int64N(30),
		Before: source.IntN(4), After: source.IntN(4),
	}
	found, err := service.Around(t.Context(), window)
	all = m.list("", tenant.NoteListing{NoteSelection: selection, Order: tenant.OldestFirst})
	if at := slices.Index(all, window.Anchor); at < 0 {
		if !errors.Is(err, record.ErrInvalid) {
			t.Fatalf("%+v: got %v for an anchor that is not selected", window, err)
		}
	} else if err != nil || found.Anchor.ID != window.Anchor ||
		!slices.Equal(idsOf(found.Before), all[max(0, at-window.Before):at]) ||
		!slices.Equal(idsOf(found.After), all[at+1:min(len(all), at+1+window.After)]) {
		t.Fatalf("%+v: got %+v, %v among %v", window, found, err, all)
	}
}

func TestReadsMatchBruteForceThroughChurn(t *testing.T) {
	source, backend := rand.New(rand.NewPCG(1, 1)), notestest.Backend(t)
	open := func() notes.Service { return notestest.Open(t, backend, 1<<30) }
	writer, follower, lagging := open(), open(), open()
	word := func() string { return fmt.Sprint(" w", source.IntN(9)) }
	var saved model
	for step := range 2 * store.KeptVersions {
		if len(saved) > 20 && source.IntN(4) == 0 {
			at := source.IntN(len(saved) - 3)
			three := tenant.NoteSelection{Numbers: idsOf(saved[at : at+3])}
			_, err := writer.Tenant.DeleteNotes(t.Context(), three, tenant.WriteOptions{})
			must(t, err)
			saved = slices.Delete(saved, at, at+3)
		} else {
			draft := notes.Draft{
				Project: fmt.Sprint("p", source.IntN(3)), Title: word(), Text: strings.Repeat(word(), 1+source.IntN(3)),
			}
			result, err := writer.Save(t.Context(), draft)
			must(t, err)
			if result.Outcome == notes.Added {
				note := notes.Note{ID: result.ID, Project: draft.Project, Title: draft.Title, Text: draft.Text}
				saved = append(saved, note)
			}
		}
		saved.check(t, writer, source)
		if step%7 == 0 {
			saved.check(t, follower, source)
		}
		for i := 0; i < 9 && (step == 0 || step == 2*store.KeptVersions-1); i++ {
			saved.check(t, lagging, source)
		}
	}
}

func TestAFullTenantStillRepeatsSearchesAndDeletes(t *testing.T) {
	const memory = 3 << 19
	backend := notestest.Backend(t)
	service := notestest.Open(t, backend, memory)
	draft := func(i int) notes.Draft {
		var text strings.Builder
		for j := range 50 {
			fmt.Fprintf(&text, "w%dx%d ", i, j)
		}
		return notes.Draft{Project: strings.Repeat("p", notes.MaxProjectBytes), Text: text.String()}
	}
	finds := func(service notes.Service, i int) {
		t.Helper()
		page, err := service.List(t.Context(), fmt.Sprintf("w%dx49", i), tenant.NoteListing{Limit: 5})
		if err != nil || !slices.Equal(idsOf(page.Notes), []int64{int64(i + 1)}) {
			t.Fatalf("note %d: got %v, %v", i, idsOf(page.Notes), err)
		}
	}
	accepted := 0
	for ; ; accepted++ {
		_, err := service.Save(t.Context(), draft(accepted))
		if errors.Is(err, record.ErrMemoryFull) {
			break
		}
		must(t, err)
		if accepted == 5 {
			finds(service, 5) // this builds a keyword index, which must later give way
		}
	}
	if accepted < 170 {
		t.Errorf("only %d notes were accepted", accepted)
	}
	if got, err := service.Save(t.Context(), draft(3)); err != nil || got.ID != 4 || got.Outcome != notes.SameContent {
		t.Errorf("a repeat got %+v, %v", got, err)
	}
	finds(service, accepted-1)
	finds(notestest.Open(t, backend, memory), accepted-1)
	_, err := service.Tenant.DeleteNotes(t.Context(), tenant.NoteSelection{Numbers: []int64{1}}, tenant.WriteOptions{})
	must(t, err)
	_, err = service.Save(t.Context(), draft(accepted))
	must(t, err)
	finds(service, accepted)
}

func TestATimelineTooLargeForMemoryIsCut(t *testing.T) {
	service := notestest.Open(t, notestest.Backend(t), 1<<30)
	for i := range 101 {
		draft := notes.Draft{Project: "p", Title: fmt.Sprint(i), Text: strings.Repeat("a", record.MaxNoteTextBytes)}
		_, err := service.Save(t.Context(), draft)
		must(t, err)
	}
	found, err := service.Around(t.Context(), tenant.NoteWindow{Anchor: 51, Before: 2, After: 50})
	if err != nil || !found.IsCut || found.Anchor.ID != 51 || len(found.Before) != 2 || len(found.After) != 25 {
		t.Errorf("got %v and %v, %v", idsOf(found.Before), idsOf(found.After), err)
	}
}
