package model

import (
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/httpapi"
	"crewmemory.dev/warm-operator/engine/registry"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/postgres"
	"crewmemory.dev/warm-operator/engine/store/sqlite"
)

const (
	dimension = 3
	// maxDocuments is more documents than a tenant ever has.
	maxDocuments = 1000
	token        = "master"
)

var quiet = slog.New(slog.DiscardHandler)

type backend interface {
	store.Backend
	Close() error
}

// An opener opens the storage for one replica.
type opener func(*rapid.T) backend

func embedded(t *rapid.T) []opener {
	path, err := os.MkdirTemp("", "model")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(path)) })
	return []opener{func(t *rapid.T) backend {
		directory, err := sqlite.Lock(path, quiet)
		must(t, err)
		return directory
	}}
}

func twoOnPostgres(url, schema string) []opener {
	open := func(t *rapid.T) backend {
		database, err := postgres.Connect(postgres.Config{URL: url, Schema: schema, Log: quiet})
		must(t, err)
		must(t, database.Prepare(t.Context()))
		return database
	}
	return []opener{open, open}
}

// A server is the engine's handlers on real storage. They take the requests in turn.
type server struct {
	keys     *auth.Keyring
	replicas []*replica
	requests int
}

type replica struct {
	opener   opener
	backend  backend
	registry *registry.Registry
	handler  *httpapi.Server
}

func newServer(t *rapid.T, openers []opener) *server {
	s := &server{keys: auth.NewKeyring(token)}
	for _, opener := range openers {
		r := &replica{opener: opener}
		r.open(t, s.keys)
		t.Cleanup(func() { r.close(t) })
		s.replicas = append(s.replicas, r)
	}
	return s
}

// next is the replica that gets the next request.
func (s *server) next() *replica { return s.replicas[s.requests%len(s.replicas)] }

func (r *replica) open(t *rapid.T, keys *auth.Keyring) {
	memory := budget.Divide(1 << 30)
	r.backend = r.opener(t)
	r.registry = registry.New(r.backend, registry.Config{
		Space: store.Space{Dimension: dimension}, Memory: memory.Tenants, Log: quiet,
	})
	r.handler = httpapi.New(httpapi.Config{
		Dimension: dimension, MaxTopK: maxDocuments, MaxBatch: maxDocuments, MaxBodyBytes: 1 << 20,
		BodyTimeout: time.Hour, QueueTimeout: time.Hour, IdempotencyTTL: time.Hour,
		Memory: memory, Keys: keys, Log: quiet,
	})
	r.handler.Serve(r.registry)
}

func (r *replica) close(t *rapid.T) {
	r.registry.Close()
	must(t, r.backend.Close())
}

func (s step) reopen() {
	r := s.next()
	s.checkIndex() // before it is built afresh
	s.Log("reopen")
	r.close(s.T)
	r.open(s.T, s.keys)
}

func (s step) cleanup() {
	s.Log("cleanup")
	switch b := s.next().backend.(type) {
	case *sqlite.Directory:
		b.Cleanup(s.Context())
	case *postgres.Database:
		must(s.T, b.Cleanup(s.Context()))
	}
}

func (s step) setQuota() {
	s.quota = []int{0, max(1, len(s.documents)-1), len(s.documents) + 1, len(s.documents) + 3}[s.intN(4)]
	s.Logf("%s: quota of %d records", s.name, s.quota)
	file := auth.File{Keys: []auth.Key{}, Quotas: map[string]auth.Quota{}}
	for _, tenant := range s.tenants {
		file.Quotas[tenant.name] = auth.Quota{Records: int64(tenant.quota)}
	}
	must(s.T, s.keys.Load([]byte(encode(file))))
}

// send takes a method and a path below /api/v1, such as "POST query". Headers are names and values in turn.
func (s step) send(route, body, idempotencyKey string, headers ...string) *httptest.ResponseRecorder {
	method, path, _ := strings.Cut(route, " ")
	request, reply := httptest.NewRequest(method, "/api/v1/"+path, strings.NewReader(body)), httptest.NewRecorder()
	request.Header.Set("Authorization", "Bearer "+token)
	request.Header.Set("X-Tenant-ID", s.name)
	if idempotencyKey != "" {
		request.Header.Set("Idempotency-Key", idempotencyKey)
	}
	for header := range slices.Chunk(headers, 2) {
		request.Header.Set(header[0], header[1])
	}
	s.next().handler.ServeHTTP(reply, request)
	s.requests++
	s.Logf("%s: %s %s %s %.2000s\n\t%d %.500q", s.name, route, idempotencyKey, headers, body, reply.Code, reply.Body)
	return reply
}

// call sends a request that must succeed.
func (s step) call(route string, body, into any, headers ...string) {
	reply := s.send(route, encode(body), "", headers...)
	s.assertEqual("status", reply.Code, http.StatusOK)
	must(s.T, json.Unmarshal(reply.Body.Bytes(), into))
}

func (s step) assertEqual(what string, engine, model any) {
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
