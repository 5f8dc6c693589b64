package model

import (
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"strings"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/httpapi"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/sqlite"
	"crewmemory.dev/warm-operator/engine/tenant"
)

const (
	dimension = 3
	// everything is more documents than a tenant ever has.
	everything = 1000
	token      = "master"
)

// A server is the engine's handler on a real data directory.
type server struct {
	path      string
	keys      *auth.Keyring
	directory *sqlite.Directory
	registry  *tenant.Registry
	handler   *httpapi.Server
}

func newServer(t *rapid.T) *server {
	path, err := os.MkdirTemp("", "model")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(path)) })
	s := &server{path: path, keys: auth.NewKeyring(token)}
	s.open(t)
	t.Cleanup(func() { s.close(t) })
	return s
}

func (s *server) open(t *rapid.T) {
	log, memory := slog.New(slog.DiscardHandler), budget.Divide(1<<30)
	directory, err := sqlite.Lock(s.path, log)
	must(t, err)
	s.directory, s.registry = directory, tenant.NewRegistry(directory, tenant.Config{
		Space: store.Space{Dimension: dimension}, Memory: memory.Tenants, MaxOpen: 64, Log: log,
	})
	s.handler = httpapi.New(httpapi.Config{
		Dimension: dimension, MaxTopK: everything, MaxBatch: everything, MaxBodyBytes: 1 << 20,
		BodyTimeout: time.Hour, QueueTimeout: time.Hour, ReceiptTTL: time.Hour, Memory: memory, Keys: s.keys, Log: log,
	})
	s.handler.Serve(s.registry)
}

func (s *server) close(t *rapid.T) {
	s.registry.Close()
	must(t, s.directory.Close())
}

func (s step) reopen() {
	s.checkIndex() // before it is built afresh
	s.Log("reopen")
	s.close(s.T)
	s.open(s.T)
}

func (s step) tidy() {
	s.Log("tidy")
	s.directory.Tidy(s.Context())
}

func (s step) setQuota() {
	s.quota = []int{0, max(1, len(s.documents)-1), len(s.documents) + 1, len(s.documents) + 3}[s.below(4)]
	s.Logf("%s: quota of %d records", s.name, s.quota)
	file := auth.File{Keys: []auth.Key{}, Quotas: map[string]auth.Quota{}}
	for _, tenant := range s.tenants {
		file.Quotas[tenant.name] = auth.Quota{Records: int64(tenant.quota)}
	}
	must(s.T, s.keys.Load([]byte(encode(file))))
}

// send takes a method and a path below /api/v1, such as "POST query".
func (s step) send(route, body, idempotencyKey string) *httptest.ResponseRecorder {
	method, path, _ := strings.Cut(route, " ")
	request, reply := httptest.NewRequest(method, "/api/v1/"+path, strings.NewReader(body)), httptest.NewRecorder()
	request.Header.Set("Authorization", "Bearer "+token)
	request.Header.Set("X-Tenant-ID", s.name)
	if idempotencyKey != "" {
		request.Header.Set("Idempotency-Key", idempotencyKey)
	}
	s.handler.ServeHTTP(reply, request)
	s.Logf("%s: %s %s %.2000s\n\t%d %.500s", s.name, route, idempotencyKey, body, reply.Code, reply.Body.String())
	return reply
}

// ask sends a request that must succeed.
func (s step) ask(route string, body, into any) {
	reply := s.send(route, encode(body), "")
	s.agree("status", reply.Code, http.StatusOK)
	must(s.T, json.Unmarshal(reply.Body.Bytes(), into))
}

func (s step) agree(what string, engine, model any) {
	s.Helper()
	if !reflect.DeepEqual(engine, model) {
		s.Fatalf("%s (-model +engine):\n%s", what, cmp.Diff(model, engine))
	}
}

func must(t *rapid.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
