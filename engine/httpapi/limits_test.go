package httpapi

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/httpapi/input"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/enginetest"
)

// endless repeats a string, and counts how much has been read.
type endless struct {
	unit string
	read int
}

func (e *endless) Read(into []byte) (int, error) {
	for i := range into {
		into[i] = e.unit[(e.read+i)%len(e.unit)]
	}
	e.read += len(into)
	return len(into), nil
}

// refusedWriter ends the body once the reply begins, so that what was read before can be told.
type refusedWriter struct {
	*httptest.ResponseRecorder
	rest *io.LimitedReader
}

func (w refusedWriter) WriteHeader(status int) {
	w.rest.N = 0
	w.ResponseRecorder.WriteHeader(status)
}

func TestABodyPastALimitIsRefusedBeforeItIsRead(t *testing.T) {
	const item = wire.MaxItemBytes + 2*input.ReadStep
	for _, c := range []struct {
		path, start, unit string
		status            int
		limit             string
		mostRead          int
	}{
		{"documents/batch", `[`, `{"id":"a","vector":[1,0]},`, 422, "1 to 1000", 3 * input.ReadStep},
		{"documents/batch", `[`, `{"id":"a","vector":[1]},`, 422, "takes 2", 2 * input.ReadStep},
		{"documents/batch", `[{"text":"`, `x`, 413, "8388608", item},
		{"documents/batch", `[{"vector":[`, `0,`, 413, "8388608", item},
		{"documents/batch", `[{"metadata":`, `{"a":`, 400, "limit of 128", 2 * input.ReadStep},
		{"documents/batch", `[`, `{"id":"a","vector":[1,0],"text":"` + strings.Repeat("x", 60000) + `"},`,
			413, "33554432", 33 << 20},
		{"documents/delete", `{"document_ids":[`, `"a",`,
			422, "document_ids has more than the limit of 1000", 2 * input.ReadStep},
		{"documents", `{"metadata":{"a":[`, `{"b":1},`, 413, "32768 object members", 10 * input.ReadStep},
		{"query", `{"ignored":[`, `{},`, 413, "4194304", wire.MaxRequestBytes + 2*input.ReadStep},
	} {
		a, source := newAPI(t), &endless{unit: c.unit}
		reply := refusedWriter{httptest.NewRecorder(), &io.LimitedReader{R: source, N: 1 << 30}}
		request := httptest.NewRequest(http.MethodPost, "/api/v1/"+c.path,
			io.MultiReader(strings.NewReader(c.start), reply.rest))
		request.Header = a.header
		a.server.ServeHTTP(reply, request)
		if reply.Code != c.status || !strings.Contains(reply.Body.String(), c.limit) || source.read > c.mostRead {
			t.Errorf("%s%.30s: after %d bytes got %d %s", c.start, c.unit, source.read, reply.Code, reply.Body)
		}
		a.gives(count, `{}`, `{"count":0}`)
	}
}

func TestValuesAtTheirLimitsComeBack(t *testing.T) {
	a := newAPI(t, func(c *Config) { c.Dimension = 8192 })
	vector := "[" + strings.Repeat("0.25,", 8191) + "1]"
	nested := strings.Repeat("[", wire.MaxNesting-3) + strings.Repeat("]", wire.MaxNesting-3)
	// Escaped, both are three times their limit. Brackets in strings are not nesting.
	text, padding := strings.Repeat("é", 32768), `\"`+strings.Repeat("[", 200)+strings.Repeat("é", 32532)
	metadata := `{"n":` + nested + `,"pad":"` + padding + `"  }`
	sent := `[{"id":"a","text":"` + text + `","metadata":` + metadata + `,"vector":` + vector + `}]`
	compact := strings.ReplaceAll(metadata, " ", "")
	a.gives(batch, strings.ReplaceAll(sent, "é", `\u00e9`), `{"added":1}`)
	a.gives(fetch, `{"document_ids": ["a"]}`,
		`{"documents":[{"id":"a","metadata":`+compact+`,"text":"`+text+`","vector":`+vector+`}],"missing":[]}`)
}

func TestAmbiguousJSONIsRefused(t *testing.T) {
	a := newAPI(t)
	a.refuses(batch, `[{"id": "\ud800", "vector": [1, 0]}]`, 400, "invalid_json", "in 0/id: invalid surrogate pair")
	a.refuses(remove, `{"filter": {"a": 1, "a": 2}}`, 400, "invalid_json", "duplicate")
	a.refuses(patch, `{"all": true, "unset": [null]}`, 400, "invalid_json", "null")
	a.refuses(remove, `{"filter": {"a": 1}, "document_ids": null}`,
		400, "invalid_json", "document_ids must not be null")
	a.refuses(change, `{"delete": {"filter": {"a": 1}, "document_ids": null}}`, 400, "invalid_json", "must not be null")
	a.refuses(remove, `{"all": true, "dry_run": null}`, 400, "invalid_json", "dry_run must not be null")
	a.refuses(count, `null`, 400, "invalid_json", "null")
	a.refuses(list, `{"sort": {"key": "k", "order": ""}}`, 422, "invalid_request", `"asc" or "desc"`)
	a.refuses(remove, `{"all": true} {}`, 400, "invalid_json", "after top-level value")
	a.refuses(query, `{"query_vector": [1, 0], "top_k": 1.5}`, 400, "invalid_json", "top_k takes a whole number")
	a.refuses(query, `{"query_vector": "AADAfwAAAAA="}`,
		422, "invalid_request", "query_vector: a vector must not hold NaN")
	a.refuses(query, `{"query_vector": "AAA="}`, 422, "invalid_request", "base64")
	a.refuses(list, `{"sort": {"key": "k"}, "after": "an id"}`, 422, "invalid_request", "next_cursor")
	a.refuses("DELETE /api/v1/documents/%FF", "", 422, "invalid_request", "UTF-8")
}

func TestAReplyTooLargeForMemoryIsPagedOrRefused(t *testing.T) {
	a := newAPI(t, func(c *Config) { c.Memory.Replies = 200 << 10 })
	for _, id := range []string{"a", "b", "c"} {
		a.gives(batch, fmt.Sprintf(`[{"id": %q, "vector": [1, 0], "text": %q}]`, id, strings.Repeat("x", 60<<10)),
			`{"added":1}`)
	}
	a.gives(list, `{"include": ["text"]}`,
		`{"documents":[{"id":"a","metadata":{},"text":"`+strings.Repeat("x", 60<<10)+`"}],"next_cursor":"a","count":3}`)
	a.refuses(query, `{"query_vector": [1, 0]}`, 413, "payload_too_large", "ask for fewer")
}

func TestAnAggregateReservesWhatItsReplyTakes(t *testing.T) {
	a := newAPI(t, func(c *Config) { c.Memory.Replies = 200 << 10 })
	long := strings.Repeat("x", 50<<10)
	for _, id := range []string{"a", "b", "c"} {
		a.gives(batch, fmt.Sprintf(`[{"id": %q, "vector": [1, 0], "metadata": {"k": "/top/%[1]s%s"}}]`, id, long),
			`{"added":1}`)
	}
	a.gives(aggregate, `{"children": {"key": "k"}}`, `{"count":3,"value_counts":{},"min_max":{},"children":["top"]}`)
	a.gives(aggregate, `{"document_ids": ["a", "b"], "children": {"key": "k", "parent": "top"}}`,
		`{"count":2,"value_counts":{},"min_max":{},"children":["a`+long+`","b`+long+`"]}`)
	for _, body := range []string{`{"children": {"key": "k", "parent": "top"}}`, `{"value_counts": ["k"]}`} {
		a.refuses(aggregate, body, 413, "payload_too_large", "select fewer")
	}
}

func (a api) setQuota(quota auth.Quota) {
	file := keysFile()
	file.Quotas = map[string]auth.Quota{"acme": quota}
	content, err := json.Marshal(file)
	enginetest.Must(a.t, err)
	enginetest.Must(a.t, a.keys.Load(content))
}

func TestQuotasFollowTheKeysFile(t *testing.T) {
	const one = `[{"id": "d", "vector": [1, 0]}]`
	a := newFilledAPI(t, func(c *Config) { c.Quota.Records = 3 })
	a.refuses(batch, one, 429, "quota_exceeded", "4 records; its limit is 3")
	a.as(otherKey).refuses(batch,
		strings.Replace(one, "[", `[{"id":"a","vector":[1,0]},{"id":"b","vector":[1,0]},{"id":"c","vector":[1,0]},`, 1),
		429, "quota_exceeded", "")
	a.as("master").gives("GET /api/v1/admin/tenants", "", `{"tenants":["acme"],"open":1}`)
	a.setQuota(auth.Quota{Records: 10, Bytes: 100})
	a.refuses(batch, one, 429, "quota_exceeded", "bytes; its limit is 100")
	if reply := a.send(batch, one); reply.Header().Get("Retry-After") != "60" {
		t.Errorf("got %v", reply.Header())
	}
	a.gives(remove, `{"document_ids": ["a"]}`, `{"deleted":1}`)
	a.gives(batch, one, `{"added":1}`)

	a.setQuota(auth.Quota{RequestsPerSecond: 1e-4})
	a.gives(count, `{}`, `{"count":3}`)
	a.as(readKey).refuses(count, `{}`, 429, "rate_limited", "0.0001 requests a second")
	reply := a.send("GET /api/v1/info", "")
	if reply.Code != http.StatusOK || a.send(count, `{}`).Header().Get("Retry-After") != "3600" {
		t.Errorf("over its rate, a tenant must pass its probe and be told to wait: %d", reply.Code)
	}
	for range 3 {
		a.as(otherKey).gives(count, `{}`, `{"count":0}`)
	}
	a.setQuota(auth.Quota{})
	a.gives(count, `{}`, `{"count":3}`)
}
