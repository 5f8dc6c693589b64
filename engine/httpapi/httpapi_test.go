package httpapi

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/registry"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/bothstores"
	"crewmemory.dev/warm-operator/test/enginetest"
)

const (
	batch = "POST /api/v1/documents/batch"
	query = "POST /api/v1/query"
	all   = "GET /api/v1/documents"
)

var (
	acmeKey, otherKey             = auth.NewToken("acme"), auth.NewToken("other")
	readKey, writeKey, metricsKey = auth.NewToken("read"), auth.NewToken("write"), auth.NewToken("metrics")
)

func TestMain(m *testing.M) { os.Exit(bothstores.Main(m.Run)) }

type api struct {
	t       testing.TB
	server  *Server
	keys    *auth.Keyring
	tenants *registry.Registry
	dataDir string
	header  http.Header
}

func keysFile() (file auth.File) {
	for token, key := range map[string]auth.Key{
		acmeKey:    {Tenants: []string{"acme"}, Scopes: []auth.Scope{auth.Admin}},
		otherKey:   {Tenants: []string{"other"}, Scopes: []auth.Scope{auth.Read, auth.Write}},
		metricsKey: {Tenants: []string{"*"}, Scopes: []auth.Scope{auth.Metrics}},
		readKey:    {Tenants: []string{"acme"}, Scopes: []auth.Scope{auth.Read}},
		writeKey:   {Tenants: []string{"acme"}, Scopes: []auth.Scope{auth.Write}},
	} {
		key.ID, key.Hash = auth.TokenID(token), auth.Hash(token)
		file.Keys = append(file.Keys, key)
	}
	return file
}

func newAPI(t testing.TB, changes ...func(*Config)) api {
	content, err := json.Marshal(keysFile())
	enginetest.Must(t, err)
	keys := auth.NewKeyring("master")
	enginetest.Must(t, keys.Load(content))
	config := Config{
		Dimension: 2, Model: "m", Revision: "r", MaxTopK: 5,
		MaxBatch: wire.DefaultMaxBatch, MaxBodyBytes: wire.DefaultMaxBodyBytes,
		BodyTimeout: time.Minute, QueueTimeout: time.Minute, IdempotencyTTL: time.Hour, Memory: budget.Divide(1 << 30),
		Keys: keys, Log: slog.New(slog.DiscardHandler),
	}
	for _, change := range changes {
		change(&config)
	}
	a := api{t: t, dataDir: t.TempDir(), server: New(config), keys: keys}
	a.tenants = registry.New(bothstores.Backend(t, a.dataDir, config.Log), registry.Config{
		Space: store.Space{Dimension: config.Dimension}, Memory: config.Memory.Tenants, Log: config.Log,
		Expected: keys,
	})
	t.Cleanup(a.tenants.Close)
	a.server.Serve(a.tenants)
	return a.as(acmeKey)
}

func (a api) as(token string, tenants ...string) api {
	a.header = http.Header{"Authorization": {"bearer " + token}, "X-Tenant-Id": tenants}
	return a
}

func (a api) send(route, body string) *httptest.ResponseRecorder {
	method, path, _ := strings.Cut(route, " ")
	request, reply := httptest.NewRequest(method, path, strings.NewReader(body)), httptest.NewRecorder()
	request.Header = a.header
	a.server.ServeHTTP(reply, request)
	return reply
}

func (a api) gives(route, body, want string) {
	a.t.Helper()
	reply := a.send(route, body)
	if got := strings.TrimSpace(reply.Body.String()); reply.Code != http.StatusOK || got != want {
		a.t.Errorf("%s: got %d %s\nwant %s", route, reply.Code, got, want)
	}
}

func (a api) refuses(route, body string, status int, code, message string) {
	a.t.Helper()
	reply := a.send(route, body)
	var got wire.Problem
	enginetest.Must(a.t, json.Unmarshal(reply.Body.Bytes(), &got))
	if reply.Code != status || got.Summary.Code != code || !strings.Contains(got.Summary.Message, message) ||
		reply.Header().Get("Content-Type") != "application/problem+json" ||
		got.RequestID != reply.Header().Get("X-Request-Id") {
		a.t.Errorf("%s %.60s: got %d %s\nwant %d %s %q", route, body, reply.Code, reply.Body, status, code, message)
	}
}

func TestQueryFiltersBeforeRankingAndBreaksTiesByID(t *testing.T) {
	a := newAPI(t)
	a.gives(query, `{"query_vector": [1, 0]}`, `{"matches":[]}`)
	a.gives(batch, `[
		{"id": "b", "vector": [1e300, 0]}, {"id": "a", "vector": [1e-300, 0], "text": null, "metadata": null},
		{"id": "zero", "vector": [0, 0]},
		{"id": "far", "vector": [-2, 0], "text": " <記憶>\n",
			"metadata": {"n": 1.0, "big": 12345678901234567890}, "new": 1}
	]`, `{"added":4}`)
	a.gives(query, `{"query_vector": [3, 0]}`, `{"matches":[{"id":"a","text":"","metadata":{},"score":1},`+
		`{"id":"b","text":"","metadata":{},"score":1},{"id":"zero","text":"","metadata":{},"score":0}]}`)
	far := `{"matches":[{"id":"far","text":" <記憶>\n","metadata":{"n":1.0,"big":12345678901234567890},"score":-1}]}`
	a.gives(query, `{"query_vector": [1, 0], "top_k": 1, "filter": {"n": 1.0}}`, far)
	a.gives(query, `{"query_vector": [1, 0], "document_ids": ["far", "absent"]}`, far)
	a.gives(query, `{"query_vector": [1, 0], "document_ids": ["far"], "filter": {"n": 1}}`, `{"matches":[]}`)
}

func TestAQueryGoesOnAfterItsCursor(t *testing.T) {
	a := newAPI(t)
	a.gives(batch, `[{"id": "c", "vector": [3, 4]}, {"id": "a", "vector": [3, 4]},
		{"id": "d", "vector": [1, 0]}, {"id": "b", "vector": [0, 1]}]`, `{"added":4}`)
	// As a float64, 0.6 is below the float32 that it stands for.
	for after, want := range map[string]string{
		`null`:                           `d 1`,
		`{"score": 1e300, "id": "z"}`:    `d 1`,
		`{"score": 1, "id": "d"}`:        `a 0.6`,
		`{"score": 0.6, "id": ""}`:       `a 0.6`,
		`{"score": 0.6, "id": "a"}`:      `c 0.6`,
		`{"score": 0.6, "id": "absent"}`: `c 0.6`,
		`{"score": 0.6, "id": "c"}`:      `b 0`,
		`{"score": -0.0, "id": "a"}`:     `b 0`,
	} {
		id, score, _ := strings.Cut(want, " ")
		a.gives(query, `{"query_vector": [1, 0], "top_k": 1, "after": `+after+`}`,
			`{"matches":[{"id":"`+id+`","text":"","metadata":{},"score":`+score+`}]}`)
	}
	a.gives(query, `{"query_vector": [1, 0], "after": {"score": 0, "id": "b"}}`, `{"matches":[]}`)
	for after, message := range map[string]string{
		`{"score": 1}`: "needs the score and the id", `{"score": null, "id": "a"}`: "needs the score and the id",
		`{"score": "1", "id": "a"}`: "after/score: a score must be a number",
		`"a"`:                       "after does not take a JSON string",
	} {
		a.refuses(query, `{"query_vector": [1, 0], "after": `+after+`}`, 400, "invalid_json", message)
	}
}

func TestAnyIDCanBeDeletedByPath(t *testing.T) {
	a := newAPI(t)
	for _, id := range []string{"crew/a", "a//b/../c", "..", "a b#c?d%2Fe", "batch", "x/chunks/0", "記憶"} {
		a.gives("POST /api/v1/documents", fmt.Sprintf(`{"id": %q, "vector": [1, 0]}`, id), `{"added":1}`)
		a.gives("DELETE /api/v1/documents/"+url.PathEscape(id), "", `{"deleted":true}`)
		a.refuses("DELETE /api/v1/documents/"+url.PathEscape(id), "", 404, "not_found", "no such document")
	}
	a.gives("POST /api/v1/documents", `{"id": "half/escaped|", "vector": [1, 0]}`, `{"added":1}`)
	a.gives("DELETE /api/v1/documents/half%2Fescaped|", "", `{"deleted":true}`)
}

func TestListingsAndStatsFollowEachDelete(t *testing.T) {
	a := newAPI(t)
	a.gives(batch, `[{"id": "c", "vector": [0.1, 7], "text": "C", "metadata": {"k": 1}}, {"id": "a", "vector": [1, 0]},
		{"id": "b", "vector": [1, 0], "metadata": {"k": 1}}, {"id": "b", "vector": [1, 0]}]`, `{"added":4}`)
	a.gives(all+"?limit=1", "", `{"documents":[{"id":"a","metadata":{}}],"next_cursor":"a","count":3}`)
	a.gives(remove, `{"document_ids": []}`, `{"deleted":0}`)
	a.gives(remove, `{"document_ids": ["a", "b"], "filter": {"k": 1}}`, `{"deleted":0}`)
	a.gives(remove, `{"document_ids": ["a", "a"]}`, `{"deleted":1}`)
	a.refuses(remove, `{"filter": {}}`, 422, "invalid_request", "name the documents")
	a.refuses(remove, `{"ids": ["b"], "filter": {"k": 1}}`, 400, "invalid_json", `unknown field "ids"`)
	a.gives(all+"?limit=2&after=a", "",
		`{"documents":[{"id":"b","metadata":{}},{"id":"c","metadata":{"k":1}}],"next_cursor":null,"count":2}`)
	a.gives(list, `{"filter": {"k": 1}, "include": ["text", "vector"]}`,
		`{"documents":[{"id":"c","metadata":{"k":1},"text":"C","vector":[0.1,7]}],"next_cursor":null,"count":1}`)
	a.gives(remove, `{"filter": {"k": 1}}`, `{"deleted":1}`)
	const state = `{"documentIndexTrained":false,` +
		`"vectorIndex":{"rows":1,"graph":false,"current":true,"staleMutations":0,"rebuildRecommended":false}`
	a.gives("POST /api/v1/index/maintain", `{}`, state+`}`)
	a.gives("GET /api/v1/stats", "",
		state+`,"tenant":"acme","documents":1,"vectors":1,"notes":0,"usedBytes":11,"capacityBytes":0,`+
			fmt.Sprintf(`"history_bytes":%d,`, a.historyBytes())+
			`"quota":{"records":0,"bytes":0,"requests_per_second":0},"writes_refused":null}`)
}

func TestBadInputIsNamedAndWritesNothing(t *testing.T) {
	a, good, long := newAPI(t), `{"id": "good", "vector": [1, 0]},`, strings.Repeat("x", 65537)
	for document, message := range map[string]string{
		`{"id": "a", "vector": [1, 2, 3]}`: "document 1: vector has 3 dimensions, but this server takes 2",

		`{"id": "a"}`:                                             "vector has 0 dimensions",
		`{"id": "", "vector": [1, 0]}`:                            "1 to 256",
		`{"id": "a\u0007", "vector": [1, 0]}`:                     "no control characters",
		`{"id": "hms:a", "vector": [1, 0]}`:                       "must not begin",
		`{"id": "a", "metadata": []}`:                             "metadata must be a JSON object",
		`{"id": "a", "text": "` + strings.Repeat(long, 16) + `"}`: "the limit is 1048576",
		`{"id":"a","metadata":{"` + long + `":1}}`:                "the limit is 65536",
		strings.Repeat(good, 999) + `{"id": "a"}`:                 "1 to 1000",
	} {
		a.refuses(batch, "["+good+document+"]", 422, "invalid_request", message)
	}
	for document, message := range map[string]string{
		`{"vector": [1, 0]}`:                  "has no id",
		`{"id": 1}`:                           "id does not take a JSON number",
		`{"id": "a", "vector": [1, null]}`:    "only numbers",
		`{"id": "a", "vector": [1, 1e999]}`:   "1e999",
		"{\"id\": \"a\", \"text\": \"\xff\"}": "invalid UTF-8",
		`{`:                                   "invalid character",
	} {
		a.refuses(batch, "["+good+document+"]", 400, "invalid_json", message)
	}
	for body, message := range map[string]string{
		`{"query_vector": [1]}`:                                "vector has 1 dimensions, but this server takes 2",
		`{}`:                                                   "query_vector is required",
		`{"query_vector": [1, 0], "top_k": 6}`:                 "top_k is 6; it must be from 1 to 5",
		`{"query_vector": [1, 0], "top_k": 0}`:                 "top_k is 0",
		`{"query_vector": [1, 0], "filter": "x"}`:              "filter must be",
		`{"query_vector": [1, 0], "document_ids": []}`:         "one or more ids",
		`{"query_vector": [1, 0], "document_ids": ["a", "a"]}`: "each once",
	} {
		a.refuses(query, body, 422, "invalid_request", message)
	}
	a.refuses(batch, `[]`, 422, "invalid_request", "1 to 1000")
	a.refuses(batch, strings.Repeat(" ", wire.DefaultMaxBodyBytes+1), 413, "payload_too_large", "33554432")
	a.refuses(all+"?limit=1001", "", 422, "invalid_request", "1 to 1000")
	a.refuses("PUT /api/v1/query", "", 405, "method_not_allowed", "POST")
	a.gives(all, "", `{"documents":[],"next_cursor":null,"count":0}`)
	a.as("master").gives("GET /api/v1/admin/tenants", "", `{"tenants":[],"open":0}`)
	if _, err := os.Stat(filepath.Join(a.dataDir, "tenants")); !os.IsNotExist(err) {
		t.Errorf("a store was made with nothing to put in it: %v", err)
	}
}

func TestAKeyReachesOnlyItsTenantAndScopes(t *testing.T) {
	a := newAPI(t)
	a.gives(batch, `[{"id": "a", "vector": [1, 0], "text": "acme's"}]`, `{"added":1}`)
	a.as(otherKey).gives(batch, `[{"id": "a", "vector": [1, 0], "text": "other's"}]`, `{"added":1}`)
	a.as(otherKey).gives("DELETE /api/v1/documents/a", "", `{"deleted":true}`)
	ofAnyScope := []string{"/api/v1/info", "/api/v1/revert", "/api/v1/users/forget"}
	for _, r := range a.server.routes {
		pathValues := strings.NewReplacer("{id}", "a", "{index}", "0", "{note}", "1", "{tenant}", "acme")
		route := r.method + " " + pathValues.Replace(r.path)
		if r.scope == public {
			continue
		}
		a.as(auth.NewToken("acme")).refuses(route, "", 401, "unauthorized", "")
		if r.path == "/api/v1/tenants" {
			a.as(otherKey, "acme").gives(route, "", `{"tenants":["other"]}`)
		} else if r.scope == auth.Read || r.scope == auth.Write || slices.Contains(ofAnyScope, r.path) {
			a.as(otherKey, "acme").refuses(route, "", 403, "tenant_forbidden", "acme")
		}
		if lacking, scoped := map[auth.Scope]string{auth.Read: writeKey, auth.Write: readKey}[r.scope]; scoped {
			a.as(lacking).refuses(route, "", 403, "forbidden", string(r.scope))
		}
	}
	a.as("").refuses("GET /nowhere", "", 401, "unauthorized", "")
	a.as("master", "../acme").refuses(all, "", 400, "invalid_tenant", "")
	a.as(otherKey, "other", "acme").refuses(all, "", 400, "invalid_tenant", "")
	for _, reader := range []api{a.as(readKey), a.as("master", "acme")} {
		reader.gives(query, `{"query_vector": [1, 0]}`,
			`{"matches":[{"id":"a","text":"acme's","metadata":{},"score":1}]}`)
	}
}

func TestInfoDescribesTheServerAndShowsItsKeysDigestAndHostOnlyToAnAdminOfAll(t *testing.T) {
	capabilities, err := json.Marshal(wire.Capabilities())
	enginetest.Must(t, err)
	common := `{"input_dim":2,"max_top_k":5,"embedding_model":"m","embedding_revision":"r",` +
		`"limits":{"batch":1000,"page":1000,"document_ids":1000,"id_bytes":256,"text_bytes":1048576,` +
		`"metadata_bytes":65536,"body_bytes":33554432,"item_bytes":8388608,"request_bytes":4194304,"nesting":128,` +
		`"filter_bytes":1048576,"filter_conditions":1024,"in_values":1024},"capabilities":` + string(capabilities)
	a := newAPI(t)
	a.gives("GET /api/v1/info", "", common+`,"tenant":"acme","scopes":["read","write","admin"]}`)
	host, err := os.Hostname()
	enginetest.Must(t, err)
	a.as("master").gives("GET /api/v1/info", "", common+`,"tenant":"default","scopes":["read","write","admin"],`+
		`"keys_digest":"`+a.keys.Digest()+`","instance":"`+host+`"}`)
}

func TestInfoListsTheCapabilitiesToEveryKey(t *testing.T) {
	a := newAPI(t)
	for _, key := range []string{readKey, writeKey, metricsKey} {
		var info wire.Info
		enginetest.Must(t, json.Unmarshal([]byte(a.as(key).body("GET /api/v1/info", "")), &info))
		if !slices.Equal(info.Capabilities, wire.Capabilities()) {
			t.Errorf("%s: got %q", auth.TokenID(key), info.Capabilities)
		}
	}
}

func TestOpenAPIDescribesEveryRoute(t *testing.T) {
	var document struct {
		Paths      map[string]map[string]any
		Components struct {
			Schemas map[string]struct{ Properties map[string]any }
		}
	}
	a := newAPI(t)
	enginetest.Must(t, json.Unmarshal(a.as("").send("GET /openapi.json", "").Body.Bytes(), &document))
	var described, served []string
	for path, methods := range document.Paths {
		for method := range methods {
			described = append(described, strings.ToUpper(method)+" "+path)
		}
	}
	for _, r := range a.server.routes {
		if r.path != wire.MCPPath { // MCP has its own specification
			served = append(served, r.method+" "+r.path)
		}
	}
	slices.Sort(described)
	slices.Sort(served)
	if !slices.Equal(described, served) {
		t.Errorf("described %q\nserved %q", described, served)
	}
	if document.Components.Schemas["QueryIn"].Properties["document_ids"] == nil {
		t.Error("WARM's client looks for QueryIn.properties.document_ids")
	}
}
