//go:build privileged

package soak

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/internal/crewlayout"
)

// The pace leaves most of a core idle.
const (
	workers             = 8
	operationsPerSecond = 50
)

// A tenant is a crew that uses the engine, with a model of what it has been promised.
type tenant struct {
	client
	// size is the number of documents at which it levels off.
	size int

	// mu is held for the whole of an operation, retries included. So the model is exact whenever mu is free.
	mu     sync.Mutex
	model  *model
	random generator
}

func newTenant(c client, size int, seed uint64) *tenant {
	return &tenant{client: c, size: size, model: newModel(), random: newGenerator(seed, c.tenant, max(3, size/10))}
}

// act makes one operation of the usual mix.
func (t *tenant) act(ctx context.Context) {
	const largestToReload = 100
	t.mu.Lock()
	defer t.mu.Unlock()
	user := t.random.user()
	switch percent := t.random.IntN(100); {
	case percent < 45:
		t.recall(ctx, user)
	case percent < 80 && t.model.documentCount() > t.size:
		t.forget(ctx, object{"filter": inScope("/users/" + user)}, t.model.documentsOf[user])
	case percent < 80:
		t.remember(ctx, user)
	case percent < 84:
		ids := append([]string{}, t.model.documentsOf[user]...)
		ids = ids[:min(1, len(ids))]
		t.forget(ctx, object{"document_ids": ids}, ids)
	case percent < 88:
		t.listScopes(ctx, "/users", slices.Sorted(maps.Keys(t.model.documentsOf)))
	case percent < 98 || t.size > largestToReload:
		t.handOff(ctx)
	default:
		t.reset(ctx)
		t.load(ctx)
	}
}

// load brings the tenant up to its size, in batches.
func (t *tenant) load(ctx context.Context) {
	for t.model.documentCount() < t.size {
		batch := make([]memory, min(200, t.size-t.model.documentCount()))
		for i := range batch {
			batch[i] = t.random.memory(t.random.id(), t.random.user())
		}
		if !t.write(ctx, "batches", nil, batch) {
			return
		}
	}
}

// fillDisk writes long texts until not even one is taken.
func (t *tenant) fillDisk(ctx context.Context) {
	for count := 16; count > 0; {
		batch := make([]memory, count)
		for i := range batch {
			batch[i] = t.random.memory(t.random.id(), t.random.user())
			batch[i].Text = strings.Repeat(*batch[i].ID, 2<<10)
		}
		if !t.write(ctx, "batches", nil, batch) {
			count /= 4
		}
	}
}

func (t *tenant) recall(ctx context.Context, user string) {
	const topK = 5
	var reply wire.Recalled
	request := object{
		"query": t.random.words(6), "query_vector": t.random.vector(), "top_k": topK,
		"filter": inScope("/users/" + user),
	}
	candidates := len(t.model.documentsOf[user])
	if t.random.IntN(3) == 0 {
		request["filter"], candidates = inScope("/users"), t.model.documentCount()
	}
	if !t.do(ctx, call{route: "POST /api/v1/recall", body: request, reply: &reply}) {
		return
	}
	t.report.count("recalls")
	var ids []string
	for _, hit := range reply.Hits {
		if _, isStored := t.model.userOf[hit.ID]; isStored {
			ids = append(ids, hit.ID)
		}
	}
	if want := min(topK, candidates); len(ids) != want || len(reply.Hits) != want {
		t.fail(
			"a recall differs from the model",
			"%d hits, of which %d exist; want %d",
			len(reply.Hits),
			len(ids),
			want,
		)
	}
	if len(ids) > 0 {
		touch := object{"document_ids": ids, "set": object{lastAccessedKey: now()}}
		t.do(ctx, call{route: "POST /api/v1/documents/touch", body: touch})
	}
}

// remember makes CrewAI's calls for a save. Now and then it merges the two nearest memories into one.
func (t *tenant) remember(ctx context.Context, user string) {
	t.listScopes(ctx, "/", []string{"users"}[:min(1, t.model.documentCount())])
	fresh := t.random.memory(t.random.id(), user)
	var similar wire.Matches
	request := object{"query_vector": fresh.Vector, "top_k": 5, "filter": inScope("/users/" + user)}
	if !t.do(ctx, call{route: "POST /api/v1/query", body: request, reply: &similar}) {
		return
	}
	if len(similar.Matches) < 2 || t.random.IntN(4) > 0 {
		t.write(ctx, "saves", nil, []memory{fresh})
		return
	}
	merged := t.random.memory(similar.Matches[0].ID, user)
	t.write(ctx, "consolidations", []string{similar.Matches[1].ID}, []memory{merged, fresh})
}

func (t *tenant) listScopes(ctx context.Context, parent string, want []string) {
	var reply struct {
		Count    int      `json:"count"`
		Children []string `json:"children"`
	}
	request := object{
		"filter": crewlayout.OfKind(crewlayout.Memory), "value_counts": []string{categoriesKey},
		"children": object{"key": crewlayout.ScopeKey, "parent": parent},
	}
	if !t.do(ctx, call{route: "POST /api/v1/documents/aggregate", body: request, reply: &reply}) {
		return
	}
	t.report.count("scope listings")
	if reply.Count != t.model.documentCount() || !slices.Equal(reply.Children, want) {
		t.fail("a scope listing differs from the model", "%d documents in %d scopes, want %d in %d",
			reply.Count, len(reply.Children), t.model.documentCount(), len(want))
	}
}

// write deletes and puts at once. It requires what it deletes, so a retry that took effect twice would be refused.
func (t *tenant) write(ctx context.Context, name string, deleted []string, put []memory) bool {
	change := wire.Change{RequireIDs: deleted}
	if deleted != nil {
		change.Delete = &wire.Target{Selection: wire.Selection{DocumentIDs: deleted}}
	}
	for _, each := range put {
		change.Put = append(change.Put, each.Document)
	}
	if !t.do(ctx, call{route: "POST /api/v1/documents/write", kind: writes, body: change}) {
		return false
	}
	t.report.count(name)
	t.model.change(deleted, put)
	return true
}

func (t *tenant) reset(ctx context.Context) {
	t.forget(ctx, object{"all": true}, slices.Collect(maps.Keys(t.model.userOf)))
}

func (t *tenant) forget(ctx context.Context, target object, ids []string) {
	var reply wire.DeletedMany
	if !t.do(ctx, call{route: "POST /api/v1/documents/delete", kind: deletes, body: target, reply: &reply}) {
		return
	}
	t.report.count("deletes and resets")
	if reply.Deleted != len(ids) {
		t.fail("a delete differs from the model", "it deleted %d, want %d", reply.Deleted, len(ids))
	}
	t.model.change(ids, nil)
}

// handOff searches the notes and leaves one, or clears out the old ones.
func (t *tenant) handOff(ctx context.Context) {
	const mostNotes = 8
	if len(t.model.notes) >= mostNotes {
		old := wire.NoteDeletion{IDs: t.model.notes[:mostNotes/2]}
		if t.do(ctx, call{route: "POST /api/v1/notes/delete", kind: deletes, body: old}) {
			t.model.removeOldestNotes(len(old.IDs))
		}
		return
	}
	t.callTool(ctx, reads, "search", object{"query": t.random.words(3), "project": "soak"})
	text := t.random.id() + " " + t.random.words(60)
	reply, isSaved := t.callTool(ctx, writes, "save_memory", object{"text": text, "project": "soak"})
	if !isSaved {
		return
	}
	var number int64
	if _, err := fmt.Sscanf(reply, "Saved memory #%d", &number); err != nil {
		t.fail("a note has no id", "%q", reply)
	}
	t.report.count("notes")
	t.model.addNote(number, text)
}

// compare reads all that the tenant holds, and fails the run unless that is the model.
func (t *tenant) compare(ctx context.Context) {
	t.mu.Lock()
	defer t.mu.Unlock()
	stored, isRead := readAll(ctx, t.client)
	if !isRead {
		return
	}
	t.report.add("records compared", len(stored))
	if found := t.model.differences(stored); len(found) > 0 {
		t.fail("the store differs from the acknowledged writes", "%s, and %d more", found[0], len(found)-1)
	}
}

// export checks that an export, which is read over some time, is the tenant as it was at one moment.
func (t *tenant) export(ctx context.Context, over time.Duration) {
	t.mu.Lock()
	first := len(t.model.history) - 1
	t.mu.Unlock()
	sent := time.Now()
	sum, err := readExport(ctx, t.client, over)
	if ctx.Err() != nil {
		return
	}
	name := "fast exports"
	if over > 0 {
		name = "slow exports"
	}
	if err != nil {
		t.account("one of the "+name, sent, reads, err)
		return
	}
	t.report.count(name)
	t.mu.Lock()
	defer t.mu.Unlock()
	if moments := t.model.history[first:]; !slices.Contains(moments, sum) {
		t.fail("an export differs from the model", "it is none of the %d states that the tenant had", len(moments))
	}
}
