package storetest

import (
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/google/go-cmp/cmp"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// fixture is what each case gets: a new back end, and the open store of the tenant "acme".
type fixture struct {
	*testing.T
	backend store.Backend
	store   store.Store
}

func (f fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f fixture) equal(want, got any) {
	f.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		f.Fatalf("(-want +got):\n%s", diff)
	}
}

func (f fixture) failsWith(want, got error) {
	f.Helper()
	if !errors.Is(got, want) {
		f.Fatalf("got error %v, want %v", got, want)
	}
}

func (f fixture) open(tenant string) store.Store {
	s, err := f.backend.Open(f.Context(), tenant, Space, true)
	f.must(err)
	f.Cleanup(func() { f.must(s.Close()) })
	return s
}

func (f fixture) commit(batch store.Batch) store.Result {
	f.Helper()
	result, err := f.store.Commit(f.Context(), batch)
	f.must(err)
	return result
}

func (f fixture) put(records ...record.Record) store.Result {
	f.Helper()
	return f.commit(store.Batch{Puts: records})
}

// contents lists the store as "number id text".
func (f fixture) contents() []string {
	var lines []string
	_, err := f.store.Snapshot(f.Context(), nil, func(r record.Record) error {
		lines = append(lines, fmt.Sprint(r.Number, " ", r.ID, " ", r.Text))
		return nil
	})
	f.must(err)
	return lines
}

func (f fixture) usage(tenant string) store.Usage {
	usage, err := f.backend.Usage(f.Context(), tenant, Space)
	f.must(err)
	return usage
}

func (f fixture) tenants() []string {
	tenants, err := f.backend.Tenants(f.Context())
	f.must(err)
	return tenants
}

func (f fixture) changes(since store.Version) ([]store.Change, store.Version, error) {
	var changes []store.Change
	version, err := f.store.Changes(f.Context(), since, func(c store.Change) error {
		changes = append(changes, c)
		return nil
	})
	return changes, version, err
}

func (f fixture) draft(records ...record.Record) store.Draft {
	f.Helper()
	draft, err := f.backend.Draft(f.Context(), "acme", Space)
	f.must(err)
	f.Cleanup(func() { f.must(draft.Close()) })
	for _, r := range records {
		f.must(draft.Add(f.Context(), []record.Record{r}))
	}
	return draft
}

// swapping closes the store for a swap, and opens whichever is the tenant's after it.
func (f *fixture) swapping(work func() (store.Swap, error)) (store.Swap, error) {
	f.must(f.store.Close())
	defer func() { f.store = f.open("acme") }()
	return work()
}

func (f *fixture) publish(replace bool, records ...record.Record) (store.Swap, error) {
	draft := f.draft(records...)
	return f.swapping(func() (store.Swap, error) { return draft.Publish(f.Context(), replace) })
}

func (f *fixture) restore(id string) (store.Swap, error) {
	return f.swapping(func() (store.Swap, error) { return f.backend.Restore(f.Context(), "acme", Space, id) })
}

func (f fixture) replaced(tenant string) (ids []string) {
	kept, err := f.backend.Replaced(f.Context(), tenant)
	f.must(err)
	for _, r := range kept {
		ids = append(ids, fmt.Sprint(r.ID, " ", r.Records))
	}
	return ids
}

func (f fixture) nextNumber(id string) int64 {
	return f.commit(store.Batch{Inserts: []record.Record{document(id, "")}}).Numbers[0]
}

func (f fixture) saveCache(from store.Version, meanwhile func()) error {
	return f.store.Cache().Save(f.Context(), from, 5, func(w io.Writer) error {
		meanwhile()
		_, err := io.WriteString(w, "codes")
		return err
	})
}

func (f fixture) cached() (content string) {
	err := f.store.Cache().Load(f.Context(), func(r io.Reader) error {
		data, err := io.ReadAll(r)
		content = string(data)
		return err
	})
	if f.store.Cache().Exists() {
		f.must(err)
	} else {
		f.failsWith(store.ErrNotExist, err)
	}
	return content
}
