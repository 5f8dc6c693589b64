package httpapi

import (
	"net/http"
	"strings"
	"testing"
)

const (
	list      = "POST /api/v1/documents/list"
	fetch     = "POST /api/v1/documents/fetch"
	count     = "POST /api/v1/documents/count"
	aggregate = "POST /api/v1/documents/aggregate"
	change    = "POST /api/v1/documents/write"
	patch     = "POST /api/v1/documents/patch"
	remove    = "POST /api/v1/documents/delete"
	search    = "POST /api/v1/search"
)

func (a api) with(name, value string) api {
	a.header = a.header.Clone()
	a.header.Set(name, value)
	return a
}

func newFilledAPI(t *testing.T, changes ...func(*Config)) api {
	a := newAPI(t, changes...)
	a.gives(batch, `[
		{"id": "a", "vector": "AACAPwAAAEA=", "text": "Deploys on Friday",
			"metadata": {"at": "2026-01-01T12:00:00+09:00", "tags": ["x", "y"]}},
		{"id": "b", "vector": [0, 1], "text": "Caf\u00e9 \ud83d\ude00",
			"metadata": {"at": "2026-01-01T04:00:00", "tags": "x"}},
		{"id": "c", "vector": [1, 0]}]`, `{"added":3}`)
	return a
}

func TestReadsReturnWhatWasStoredInTheFormAskedFor(t *testing.T) {
	a := newFilledAPI(t)
	a.gives(fetch, `{"document_ids": ["c", "absent", "b"]}`,
		`{"documents":[{"id":"c","metadata":{},"text":"","vector":[1,0]},`+
			`{"id":"b","metadata":{"at":"2026-01-01T04:00:00","tags":"x"},`+
			`"text":"Café 😀","vector":[0,1]}],"missing":["absent"]}`)
	a.gives(fetch, `{"document_ids": ["c"], "include": ["vector"], "vector_encoding": "base64"}`,
		`{"documents":[{"id":"c","metadata":{},"vector":"AACAPwAAAAA="}],"missing":[]}`)
	a.gives(query, `{"query_vector": "AACAPwAAAAA=", "top_k": 1}`,
		`{"matches":[{"id":"c","text":"","metadata":{},"score":1}]}`)
	a.gives(count, `{"filter": {"at": {"$lt": "2026-01-01T03:30:00Z"}}}`, `{"count":1}`)
	a.gives(aggregate, `{"value_counts": ["tags", "none"], "min_max": ["at", "none"]}`,
		`{"count":3,"value_counts":{"none":[],"tags":[{"value":"x","count":2},{"value":"y","count":1}]},`+
			`"min_max":{"at":{"min":"2026-01-01T12:00:00+09:00","max":"2026-01-01T04:00:00"},`+
			`"none":{"min":null,"max":null}}}`)
	a.gives(aggregate, `{"children": {"key": "tags"}}`, `{"count":3,"value_counts":{},"min_max":{},"children":["x"]}`)
	a.gives(aggregate, `{"children": {"key": "none"}}`, `{"count":3,"value_counts":{},"min_max":{},"children":[]}`)
	a.refuses(aggregate, `{"children": {"parent": "/"}}`, 422, "invalid_request", "children.key")
	a.gives(list, `{"sort": {"key": "at", "order": "desc"}, "offset": 2}`,
		`{"documents":[{"id":"c","metadata":{}}],"next_cursor":null,"count":3}`)
	a.gives(search, `{"query": "\"-*"}`, `{"hits":[]}`)
	got := a.send(search, `{"query": "CAFE", "include": ["text"]}`).Body.String()
	if !strings.HasPrefix(got, `{"hits":[{"id":"b","score":`) ||
		!strings.HasSuffix(got, `"text":"Café 😀"}]}`) {
		t.Errorf("search: %s", got)
	}
}

func TestAChangeOrPatchIsAllOrNothing(t *testing.T) {
	a := newFilledAPI(t)
	a.gives(remove, `{"all": true, "dry_run": true}`, `{"deleted":3,"dry_run":true}`)
	a.refuses(change, `{"delete": {"all": true}, "put": [{"id": "d", "vector": [1]}]}`,
		422, "invalid_request", "1 dimensions")
	a.refuses(change, `{"delete": {"filter": {"$and": []}}}`, 422, "invalid_request", "name the documents")
	a.refuses(remove, `{"all": true, "document_ids": []}`, 422, "invalid_request", "does not go with")
	a.refuses(patch, `{"all": true, "set": {"k": "`+strings.Repeat("x", 65500)+`"}}`,
		422, "invalid_request", "the limit is 65536")
	a.gives(count, `{"filter": {"k": {"$exists": false}}}`, `{"count":3}`)
	a.gives(change,
		`{"delete": {"filter": {"tags": "x"}}, `+
			`"put": [{"id": "a", "vector": [3, 4], "text": "A", "metadata": {"n": 1.50, "old": 1}}]}`,
		`{"added":1,"deleted":2}`)
	a.gives(patch, `{"document_ids": ["a", "b"], "set": {"new": 1e400}, "unset": ["old"]}`, `{"patched":1}`)
	a.gives(fetch, `{"document_ids": ["a"]}`,
		`{"documents":[{"id":"a","metadata":{"n":1.50,"new":1e400},"text":"A","vector":[3,4]}],"missing":[]}`)
}

func TestAWriteCanRequireAVersion(t *testing.T) {
	const upgrade = `{"require_ids": ["v"], "require_filter": {"version": 1}, ` +
		`"put": [{"id": "v", "metadata": {"version": 2}, "vector": [1, 0]}]}`
	a := newFilledAPI(t)
	a.gives(change, `{"put": [{"id": "v", "metadata": {"version": 1}, "vector": [1, 0]}]}`, `{"added":1,"deleted":0}`)
	a.refuses(change, `{"require_ids": ["v", "a"], "require_filter": {"version": 1}}`, 409, "document_missing", `"a"`)
	a.gives(change, upgrade, `{"added":1,"deleted":0}`)
	a.refuses(change, upgrade, 409, "document_missing", `"v"`)
	a.refuses(change, `{"require_filter": {"version": 2}}`, 422, "invalid_request", "require_ids")
	a.refuses(change, `{"require_ids": ["v"], "require_filter": {"version": {"$near": 2}}}`,
		422, "invalid_request", "$near")
}

func TestAWriteCanRequireDocuments(t *testing.T) {
	const move = `{"require_ids": ["a", "b"], "delete": {"document_ids": ["a"]}, ` +
		`"put": [{"id": "d", "vector": [1, 0]}]}`
	a := newFilledAPI(t)
	keyed := a.with("Idempotency-Key", "once")
	keyed.refuses(change,
		`{"require_ids": ["a", "d"], "delete": {"all": true}, "put": [{"id": "d", "vector": [1, 0]}]}`,
		409, "document_missing", `"d"`)
	a.refuses(change, `{"require_ids": null}`, 400, "invalid_json", "require_ids must not be null")
	a.refuses(change, `{"require_ids": ["a", ""]}`, 422, "invalid_request", "require_ids[1]")
	a.refuses(change, `{"require_ids": [`+strings.Repeat(`"a",`, 1000)+`"a"]}`, 422, "invalid_request", "limit of 1000")
	a.gives(change, `{"require_ids": []}`, `{"added":0,"deleted":0}`)
	a.gives(count, `{}`, `{"count":3}`)
	keyed.gives(change, move, `{"added":1,"deleted":1}`)
	a.refuses(change, move, 409, "document_missing", `"a"`)
	keyed.gives(change, move, `{"added":1,"deleted":1}`)
	a.as(otherKey).with("Idempotency-Key", "once").refuses(change, move, 409, "document_missing", `"a"`)
	a.as("master").refuses("DELETE /api/v1/admin/tenants/other", "", 404, "not_found", "no store")
}

func TestARetriedWriteTakesEffectOnce(t *testing.T) {
	a := newFilledAPI(t)
	keyed := a.with("Idempotency-Key", "once")
	for _, replayed := range []string{"", "true"} {
		reply := keyed.send("DELETE /api/v1/documents/c", "")
		if reply.Code != http.StatusOK || reply.Header().Get("Idempotent-Replayed") != replayed {
			t.Errorf("got %d %v", reply.Code, reply.Header())
		}
		a.gives(count, `{"document_ids": ["c"]}`, map[string]string{"": `{"count":0}`, "true": `{"count":1}`}[replayed])
		a.gives(batch, `[{"id": "c", "vector": [1, 0]}]`, `{"added":1}`)
	}
	keyed.refuses("DELETE /api/v1/documents/a", "", 422, "idempotency_key_reused", "different request")
	a.with("Idempotency-Key", "two words").refuses(remove, `{"all": true, "dry_run": true}`,
		422, "invalid_request", "Idempotency-Key")
	other := a.as(otherKey).with("Idempotency-Key", "once")
	other.gives(remove, `{"all": true}`, `{"deleted":0}`)
	other.refuses(remove, `{"all":  true}`, 422, "idempotency_key_reused", "")
}

func TestAnUnchangedListingIsNotSentAgain(t *testing.T) {
	a := newFilledAPI(t)
	for _, route := range []string{all, "GET /api/v1/stats"} {
		cached := a.with("If-None-Match", a.send(route, "").Header().Get("ETag"))
		unchanged := cached.send(route, "")
		a.gives(batch, `[{"id": "`+route+`", "vector": [1, 0]}]`, `{"added":1}`)
		changed := cached.send(route, "")
		if unchanged.Code != http.StatusNotModified || unchanged.Body.Len() > 0 || changed.Code != http.StatusOK {
			t.Errorf("%s: got %d and then %d", route, unchanged.Code, changed.Code)
		}
	}
}

func TestAnUnimplementedRouteSaysWhatToUse(t *testing.T) {
	a := newAPI(t)
	for route, advice := range map[string]string{
		"GET /api/v1/memory/a/b":           "no memory API",
		"POST /api/v1/memory/recall":       "/api/v1/query",
		"POST /api/v1/documents/stream":    "/documents/batch",
		"POST /api/v1/query/vector":        "base64",
		"POST /api/v1/snapshots":           "/api/v1/export",
		"PUT /api/v1/restore":              "no snapshots",
		"POST /api/v1/compaction":          "nothing to compact",
		"GET /api/v1/documents/a/chunks/0": "/documents/fetch",
	} {
		a.refuses(route, "", 501, "not_implemented", advice)
	}
	a.refuses(query, `{"query": "words"}`, 501, "not_implemented", "/api/v1/search")
	a.refuses(query, `{"query_vector": [1, 0], "index": "graph"}`, 501, "not_implemented", `"exact"`)
	a.gives("POST /api/v1/documents?import_identity=x",
		`{"id": "a", "vector": [1, 0], "import_identity": "x", "ID": "b"}`, `{"added":1}`)
	a.gives("DELETE /api/v1/documents/a?purge=true&synchronous=true", "", `{"deleted":true}`)
}

func TestSearchFiltersBeforeItRanks(t *testing.T) {
	a := newAPI(t)
	a.gives(batch, `[{"id": "best", "text": "fox fox", "vector": [1, 0]},
		{"id": "worst", "text": "a fox in a den", "vector": [1, 0], "metadata": {"k": 1}}]`, `{"added":2}`)
	for _, selection := range []string{`"filter": {"k": 1}`, `"document_ids": ["worst", "absent"]`} {
		got := a.send(search, `{"query": "fox", "top_k": 1, `+selection+`}`).Body.String()
		if !strings.HasPrefix(got, `{"hits":[{"id":"worst"`) {
			t.Errorf("%s: got %s", selection, got)
		}
	}
	a.gives(search, `{"query": "fox", "document_ids": []}`, `{"hits":[]}`)
}

func TestADeleteRefusesQueryParameters(t *testing.T) {
	a := newFilledAPI(t)
	before := a.everyDocument()
	a.refuses(remove+"?dry_run=true", `{"all": true}`, 422, "invalid_request", "dry_run")
	a.refuses("DELETE /api/v1/documents/a?dry_run=true", "", 422, "invalid_request", "dry_run")
	if a.everyDocument() != before {
		t.Error("something was deleted")
	}
}
