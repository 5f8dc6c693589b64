package httpapi

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"

	"crewmemory.dev/warm-operator/engine/archive"
	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/test/enginetest"
)

const (
	ownTenants = "GET /api/v1/tenants"
	eraseAcme  = "DELETE /api/v1/admin/tenants/acme"
	oneMore    = `[{"id": "more", "vector": [1, 0]}]`
)

// dataRequests has a valid body for each route that reads or changes a tenant's records.
var dataRequests = map[string]string{
	query:                           `{"query_vector": [1, 0]}`,
	search:                          `{"query": "fox"}`,
	recall:                          `{"query": "fox"}`,
	"GET /api/v1/stats":             "",
	all:                             "",
	list:                            `{}`,
	"POST /api/v1/documents/fetch":  `{"document_ids": ["a"]}`,
	count:                           `{}`,
	aggregate:                       `{"value_counts": ["k"]}`,
	"POST /api/v1/documents":        `{"id": "a", "vector": [1, 0]}`,
	batch:                           oneMore,
	change:                          `{"delete": {"all": true}}`,
	patch:                           `{"document_ids": ["a"], "set": {"k": 1}}`,
	"POST /api/v1/documents/touch":  `{"document_ids": ["a"], "set": {"k": "2026-01-02"}}`,
	remove:                          `{"document_ids": ["a"]}`,
	"DELETE /api/v1/documents/{id}": "",
	"POST /api/v1/index/maintain":   "",
	allNotes:                        "",
	"GET /api/v1/notes/{note}":      "",
	"DELETE /api/v1/notes/{note}":   "",
	removeNotes:                     `{"all": true}`,
	allRuns:                         "",
	"GET /api/v1/runs/{run}":        "",
	revert:                          sinceEver,
	forget:                          `{"user": "ann"}`,
	export:                          "",
}

func (a api) expectStorage(storage auth.Storage) {
	file := keysFile()
	file.Storage = storage
	content, err := json.Marshal(file)
	enginetest.Must(a.t, err)
	enginetest.Must(a.t, a.keys.Load(content))
}

// isHeld checks that every route and tool refuses the tenant, except those that can give it a store.
func (a api) isHeld() {
	a.t.Helper()
	for _, r := range a.server.routes {
		route := r.method + " " + r.path
		body, isListed := dataRequests[route]
		isForTenant := r.scope == auth.Read || r.scope == auth.Write
		isExempt := slices.Contains([]string{ownTenants, importNew}, route) || strings.Contains(route, "/replaced")
		if isListed {
			route = strings.NewReplacer("{id}", "a", "{note}", "1", "{run}", "r").Replace(route)
			a.with("Idempotency-Key", "key").refuses(route, body, 409, "data_lost", "restore a backup")
		} else if isForTenant && !isExempt {
			a.t.Errorf("dataRequests lacks %s", route)
		}
	}
	for tool, arguments := range map[string]string{
		"save_memory": `{"project": "p", "text": "fox"}`, "search": `{"query": "fox"}`,
		"timeline": `{"anchor": 1}`, "get_observations": `{"ids": [1]}`,
	} {
		got := a.result(toolCall(tool, arguments))
		if !got.IsError || !strings.Contains(got.Content[0].Text, "data is missing") {
			a.t.Errorf("%s: got %+v", tool, got)
		}
	}
}

func TestATenantThatShouldHaveAStoreIsRefusedUntilAnImportGivesItOne(t *testing.T) {
	for _, restore := range []string{importNew, importOver, importNew + "?merge=true"} {
		a := newFilledAPI(t)
		file := a.body(export, "")
		a.expectStorage(auth.Storage{ID: a.usage().StorageID, Stores: []string{"acme"}})
		a.gives(count, `{}`, `{"count":3}`)
		a.gives(eraseAcme, "", `{"deleted":true}`)

		a.isHeld()
		a.body("GET /api/v1/info", "")
		a.gives(listReplaced, "", `{"replaced":[]}`)
		a.refuses(restore, file[:len(file)-10], 422, "invalid_request", "")
		a.refuses(eraseAcme, "", 404, "not_found", "no store")
		a.gives(ownTenants, "", `{"tenants":[]}`)
		a.as(otherKey).gives(batch, oneMore, `{"added":1}`)

		a.body(restore, file)
		a.gives(batch, oneMore, `{"added":1}`)
		a.gives(count, `{}`, `{"count":4}`)
	}
}

func TestOnOtherStorageOnlyTheTenantsWithAStoreAreServed(t *testing.T) {
	a := newFilledAPI(t)
	other := a.as(otherKey)
	other.gives(count, `{}`, `{"count":0}`)
	a.expectStorage(auth.Storage{ID: "ANOTHER"})

	other.isHeld()
	a.gives(batch, oneMore, `{"added":1}`)
	a.as("master").refuses(ownTenants, "", 409, "data_lost", "not the one")
	usage := a.usage()
	if len(usage.Tenants) != 1 {
		t.Errorf("a refused request has made a store: %+v", usage)
	}

	a.expectStorage(auth.Storage{ID: usage.StorageID})
	other.gives(batch, oneMore, `{"added":1}`)
	other.gives(ownTenants, "", `{"tenants":["other"]}`)
}

func TestANoteIDIsNotGivenAgainAfterAnErasureOrAnAcceptedLoss(t *testing.T) {
	a := newAPIWithNotes(t, "p", "q")
	a.gives(eraseAcme, "", `{"deleted":true}`)
	a.saves("p", "after the erasure", 3)
	a.refuses("GET /api/v1/notes/1", "", 404, "not_found", "")

	skipsAhead := func(a api) {
		t.Helper()
		saved := a.result(toolCall("save_memory", `{"project": "p", "text": "after the loss"}`)).Content[0].Text
		if !regexp.MustCompile(`#\d{10,}:`).MatchString(saved) {
			t.Errorf("got %q", saved)
		}
	}
	refused, named := a.as(otherKey), a.as("master", "named")
	a.expectStorage(auth.Storage{Stores: []string{"other"}})
	refused.refuses(allNotes, "", 409, "data_lost", "")
	a.expectStorage(auth.Storage{Lost: []string{"named"}})
	skipsAhead(refused)
	skipsAhead(named)
	a.as("master", "new").saves("p", "the first", 1)
}

func TestAnEraseThatNamesAStoreErasesNoOther(t *testing.T) {
	a := newFilledAPI(t)
	first := a.usage().Tenants["acme"].Store
	second := a.swaps(importOver, a.body(export, "")).Store
	for _, id := range []string{first, "%00%ff'"} {
		a.refuses(eraseAcme+"?store="+id, "", 409, "store_changed", "")
	}
	for _, parameters := range []string{"store=", "store=a&store=" + second, "store=%zz"} {
		a.refuses(eraseAcme+"?"+parameters, "", 422, "invalid_request", "")
	}
	a.gives(count, `{}`, `{"count":3}`)
	if replaced := a.body(listReplaced, ""); !strings.Contains(replaced, first) {
		t.Errorf("a refused erase has left %s", replaced)
	}
	a.gives(eraseAcme+"?store="+second, "", `{"deleted":true}`)
	a.gives(listReplaced, "", `{"replaced":[]}`)
	a.refuses(eraseAcme+"?store="+second, "", 404, "not_found", "no store")
}

func TestAnImportMayNameAFormerModel(t *testing.T) {
	a := newAPI(t, func(c *Config) { c.FormerModels = []string{"mistyped"} })
	file := func(header archive.Header) string { return fileOf(t, header, 1, func(*record.Record) {}) }
	a.swaps(importNew, file(archive.Header{Model: "mistyped"}))
	a.refuses(importOver, file(archive.Header{Model: "another"}), 422, "invalid_request", "was made for")
}
