package engine

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/wire"
)

// everyRequest has, for each route, requests that succeed and requests that fail, with word wherever it can go.
func everyRequest(s *server, word string) []request {
	d := s.document(word, word, object{word: word})
	own, ids := object{word: word}, []string{word}
	pastQuota := generate(5, func(i int) document { return s.document(fmt.Sprint(word, i), word, own) })
	requests := []request{
		{putOne, d},
		{putBatch, []document{d}},
		{putBatch, pastQuota},
		{putOne, object{"id": word, "text": word, "vector": []int{1}}},
		{putOne, s.document("hms:"+word, word, own)},
		{putOne, s.document(word, strings.Repeat(word, 20000), own)},
		{query, object{"query_vector": d.Vector, "filter": own, "document_ids": ids}},
		{query, object{"query": word}},
		{search, object{"query": word, "include": []string{"text", "metadata"}}},
		{list, object{"filter": own, "sort": object{"key": word}}},
		{list, object{"sort": object{"key": word, "order": word}, "after": word}},
		{fetch, object{"document_ids": ids}},
		{count, object{"filter": own}},
		{count, object{"filter": object{word: object{"$" + word: word}}}},
		{aggregate, object{"value_counts": ids, "min_max": ids}},
		{patch, object{"document_ids": ids, "set": own}},
		{write, object{"delete": object{"document_ids": ids}, "put": []document{d}}},
		{deleteMany, object{"filter": own, "dry_run": true}},
		{deleteOne + word, nil},
		{deleteOne + word, nil},
		{putOne, d},
	}
	badBodies := []string{
		`{"W": W`, `{"W": "W", "W": 1}`, `"W"`, `{"filter": "W", "vector": "W"}`, strings.Repeat(`{"W":`, 200),
	}
	for _, route := range []string{
		putOne, putBatch, write, patch, deleteMany, list, fetch, count, aggregate, query, search,
	} {
		for _, body := range badBodies {
			requests = append(requests, request{route, []byte(strings.ReplaceAll(body, "W", word))})
		}
	}
	for _, route := range []string{
		"GET /api/v1/documents?after=W", "GET /api/v1/documents?limit=W", "GET /api/v1/documents/W",
		"GET /api/v1/documents/W/chunks/0", "GET /W", "W /api/v1/documents", "POST /api/v1/memory/W",
		"GET /api/v1/stats", "GET /api/v1/info", "POST /api/v1/index/maintain", "GET /api/v1/admin/tenants",
		"POST /api/v1/admin/keys/reload", "POST /api/v1/admin/tls/reload", "GET /metrics", "GET /readyz?W",
	} {
		requests = append(requests, request{strings.ReplaceAll(route, "W", word), nil})
	}
	return requests
}

func expectNoSecret(t *testing.T, hidden []string, where, content string) {
	t.Helper()
	for line := range strings.Lines(content) {
		if slices.ContainsFunc(hidden, func(text string) bool { return strings.Contains(line, text) }) {
			t.Errorf("%s gives away a secret: %.500s", where, line)
		}
	}
}

func TestKeysAndMemoryReachNoLogMetricOrOtherTenant(t *testing.T) {
	t.Parallel()
	tokens := map[string]string{
		"owner": auth.NewToken("owner"), "other": auth.NewToken("other"), "unknown": auth.NewToken("owner"),
	}
	var keys auth.File
	for _, id := range []string{"owner", "other"} {
		keys.Keys = append(keys.Keys, auth.Key{
			ID: id, Hash: auth.Hash(tokens[id]), Tenants: []string{id}, Scopes: []auth.Scope{auth.Admin},
		})
	}
	keysPath := filepath.Join(t.TempDir(), "keys.json")
	must(t, os.WriteFile(keysPath, encode(keys), 0o600))
	s := start(t, 4, "--keys-file="+keysPath, "--log-level=debug", "--max-documents-per-tenant=3")
	hidden := []string{secret, masterKey}
	for _, token := range tokens {
		hidden = append(hidden, token[strings.Index(token, ".")+1:])
	}
	owner, other := caller{s, "owner", tokens["owner"]}, caller{s, "other", tokens["other"]}
	wrongKey, unknownKey := caller{s, "owner", tokens["other"]}, caller{s, "owner", tokens["unknown"]}
	statuses := map[int]bool{}
	exercise := func() {
		for _, c := range []caller{owner, s.as("owner"), wrongKey, unknownKey} {
			for _, request := range everyRequest(s, secret) {
				r, _ := c.send(request.route, request.body)
				statuses[r.Status] = true
				_, _ = c.send(request.route, request.body, wire.IdempotencyKeyHeader, secret)
			}
		}
		for _, c := range []caller{other, wrongKey, unknownKey} {
			for _, request := range everyRequest(s, "plain") {
				r, _ := c.send(request.route, request.body)
				expectNoSecret(t, hidden, "the reply to "+request.route, fmt.Sprint(r.Header, string(r.Body)))
			}
		}
		if metrics := other.ok(t, "GET /metrics", nil).Body; bytes.Contains(metrics, []byte("owner")) {
			t.Errorf("another tenant's metrics name the owner:\n%s", metrics)
		}
		for _, route := range []string{"GET /metrics", "GET /readyz"} {
			expectNoSecret(t, hidden, route, string(s.as("owner").ok(t, route, nil).Body))
		}
		must(t, s.Stop(syscall.SIGTERM))
		expectNoSecret(t, hidden, "the log", s.Log(t))
	}
	exercise()

	// Errors about a damaged record, or a token pasted in place of its hash, are logged whole.
	store, err := os.ReadFile(s.storePath("owner"))
	must(t, err)
	damaged := bytes.ReplaceAll(store, []byte(`"}`+secret), []byte(`"]`+secret))
	must(t, os.WriteFile(s.storePath("owner"), damaged, 0o600))
	s.start(t)
	keys.Keys[0].Hash = tokens["owner"]
	must(t, os.WriteFile(keysPath, encode(keys), 0o600))
	s.AwaitLog(t, "reload failed")
	exercise()
	for _, status := range []int{200, 400, 401, 403, 404, 405, 409, 422, 429, 500, 501} {
		if !statuses[status] {
			t.Errorf("no request got %d, so its path is not covered", status)
		}
	}
}
