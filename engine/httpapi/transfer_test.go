package httpapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"crewmemory.dev/warm-operator/engine/archive"
	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/enginetest"
)

const (
	export, importNew, importOver = "GET /api/v1/export", "POST /api/v1/import", "POST /api/v1/import?replace=true"
	listReplaced                  = "GET /api/v1/replaced"
)

func (a api) body(route, body string) string {
	a.t.Helper()
	reply := a.send(route, body)
	if reply.Code != http.StatusOK {
		a.t.Fatalf("%s: got %d %s", route, reply.Code, reply.Body)
	}
	return reply.Body.String()
}

func (a api) swaps(route, file string) (imported wire.Imported) {
	a.t.Helper()
	enginetest.Must(a.t, json.Unmarshal([]byte(a.body(route, file)), &imported))
	return imported
}

// everything is what a tenant's readers can see.
func (a api) everything() string {
	return a.body("POST /api/v1/documents/list", `{"include": ["text", "vector"]}`) + a.body("GET /api/v1/notes", "") +
		a.body(query, `{"query_vector": [1, 2]}`) + a.body("POST /api/v1/search", `{"query": "fox"}`)
}

// fileOf is an export of count records, each a plain document until change has had it.
func fileOf(t *testing.T, header archive.Header, count int, change func(*record.Record)) string {
	header.Dimension = cmp.Or(header.Dimension, 2)
	header.Model = cmp.Or(header.Model, "m")
	header.Revision = cmp.Or(header.Revision, "r")
	var file strings.Builder
	w, err := archive.NewWriter(&file, header)
	for i := 1; i <= count && err == nil; i++ {
		r := record.Record{
			Key: record.Key{Kind: record.Document, ID: fmt.Sprint(i)}, Number: int64(i),
			Metadata: []byte(`{}`), Vector: []float32{1, 0},
		}
		change(&r)
		err = w.Write(r)
	}
	enginetest.Must(t, errors.Join(err, w.Finish()))
	return file.String()
}

// largeFile takes several of an import's batches, and more than a connection's buffers.
func largeFile(t *testing.T) string {
	return fileOf(t, archive.Header{}, 200, func(r *record.Record) { r.Text = strings.Repeat("x", 60<<10) })
}

func newAPIWithBoth(t *testing.T) api {
	a := newAPIWithNotes(t, "p", "q")
	a.gives(batch, `[{"id": "a", "text": "red fox\u0000", "metadata": {"n": 1.50}, "vector": [0.1, 3e38]},
		{"id": "b", "vector": [0, 0]}]`, `{"added":2}`)
	return a
}

func TestAnExportGivesAnotherTenantTheSameAnswers(t *testing.T) {
	a := newAPIWithBoth(t)
	other := a.as(otherKey)
	other.refuses(export, "", 404, "not_found", "no store")
	imported := other.swaps(importNew, a.as(readKey).body(export, ""))
	if imported.Records != 4 || imported.Replaced != nil {
		t.Errorf("got %+v", imported)
	}
	if want, got := a.everything(), other.everything(); got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
	other.gives("GET /api/v1/tenants", "", `{"tenants":["other"]}`)
	a.as("master").gives("GET /api/v1/tenants", "", `{"tenants":["acme","other"],"digest":"`+a.usage().Digest+`"}`)
}

func TestAReplacementIsAskedForAndCanBeUndone(t *testing.T) {
	a := newAPIWithBoth(t)
	backup, yesterday := a.body(export, ""), a.everything()
	a.saves("p", "after the backup", 5)
	today := a.everything()
	a.refuses(importNew, backup, 409, "tenant_not_empty", "replace=true")
	a.refuses(importNew+"?replace=yes", backup, 422, "invalid_request", "replace")

	replaced := a.swaps(importOver, backup).Replaced
	if a.everything() != yesterday || replaced.Records != 5 ||
		replaced.ExpiresAt.Sub(replaced.ReplacedAt).Hours() != 24 {
		t.Fatalf("got %s, in place of %+v", a.everything(), replaced)
	}
	a.overMCP().result(toolCall("save_memory", `{"project": "p", "text": "after the restore"}`))
	a.refuses("GET /api/v1/notes/5", "", 404, "not_found", "")
	restored := a.everything()
	if !strings.Contains(restored, "after the restore") {
		t.Fatal(restored)
	}

	undo := "POST /api/v1/replaced/" + replaced.Store + "/restore"
	a.as(otherKey).refuses(undo, "", 404, "not_found", "")
	a.as(otherKey).gives(listReplaced, "", `{"replaced":[]}`)
	displaced := a.swaps(undo, "").Replaced
	if a.everything() != today {
		t.Errorf("the undo gave %s", a.everything())
	}
	if a.swaps("POST /api/v1/replaced/"+displaced.Store+"/restore", ""); a.everything() != restored {
		t.Errorf("undoing the undo gave %s", a.everything())
	}
	for range tenant.MaxReplaced - 1 {
		a.swaps(importOver, backup)
	}
	a.refuses(importOver, backup, 429, "quota_exceeded", "discard one")
	a.gives("DELETE /api/v1/replaced/"+replaced.Store, "", `{"deleted":true}`)
	a.refuses(undo, "", 404, "not_found", "")
	a.swaps(importOver, backup)
}

func TestARefusedImportLeavesTheTenantAsItWas(t *testing.T) {
	a := newAPIWithBoth(t)
	before, large := a.everything(), largeFile(t)
	corrupt := func(change func(*record.Record)) string { return fileOf(t, archive.Header{}, 2, change) }
	for cause, file := range map[string]string{
		"empty":          "",
		"cut short":      large[:len(large)-1],
		"checksum":       large[:len(large)-100] + "y" + large[len(large)-99:],
		"3 dimensions":   fileOf(t, archive.Header{Dimension: 3}, 0, nil),
		`model "other"`:  fileOf(t, archive.Header{Model: "other"}, 0, nil),
		`revision "two"`: fileOf(t, archive.Header{Revision: "two"}, 0, nil),
		"same id":        corrupt(func(r *record.Record) { r.ID = "a" }),
		"control":        corrupt(func(r *record.Record) { r.ID += "\n" }),
		"UTF-8":          corrupt(func(r *record.Record) { r.Metadata = []byte("{\"a\":\"\xff\"}") }),
		"beyond any":     corrupt(func(r *record.Record) { r.Number += archive.MaxNumber - 2 }),
		"NaN":            corrupt(func(r *record.Record) { r.Vector[0] = float32(math.NaN()) }),
		"JSON object":    corrupt(func(r *record.Record) { r.Metadata = []byte(`[]`) }),
		"right form": corrupt(func(r *record.Record) {
			r.Kind = record.Note
			r.Vector = nil
			r.Metadata = []byte(`{"project":1}`)
		}),
	} {
		a.refuses(importOver, file, 422, "invalid_request", cause)
	}
	a.setQuota(auth.Quota{Records: 199})
	a.refuses(importOver, large, 429, "quota_exceeded", "199")
	a.gives(listReplaced, "", `{"replaced":[]}`)
	if after := a.everything(); after != before {
		t.Errorf("got %s\nwant %s", after, before)
	}
}

func TestAnImportThatCouldNotBeLoadedIsRefused(t *testing.T) {
	a := newAPI(t, func(c *Config) { c.Memory = budget.Plan{Tenants: 3 << 20, Requests: 1 << 20, Replies: 1 << 20} })
	wide := func(r *record.Record) { r.Metadata = fmt.Appendf(nil, `{"k":"%020000d"}`, r.Number) }
	a.refuses(importNew, fileOf(t, archive.Header{}, 250, wide), 507, "memory_full", "raise its memory limit")
	a.swaps(importNew, fileOf(t, archive.Header{}, 100, wide))
	a.gives("POST /api/v1/documents/count", `{}`, `{"count":100}`)
}

// A hookedWriter runs hook before its second write, when an export's snapshot has begun.
type hookedWriter struct {
	http.ResponseWriter
	writes int
	hook   func()
}

func (w *hookedWriter) Write(data []byte) (int, error) {
	if w.writes++; w.writes == 2 {
		w.hook()
	}
	return w.ResponseWriter.Write(data)
}

func (w *hookedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (a api) exportWhile(t *testing.T, hook func()) (records int64, err error) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		a.server.ServeHTTP(&hookedWriter{ResponseWriter: w, hook: hook}, r)
	}))
	defer server.Close()
	engine, err := client.New(client.Config{URL: server.URL, APIKey: readKey})
	enginetest.Must(t, err)
	defer engine.Close()
	file, err := engine.Export(t.Context())
	enginetest.Must(t, err)
	defer file.Close()
	_, err = io.Copy(io.Discard, file)
	return file.Records(), err
}

func TestAnExportIsOfOneMomentWhileTheTenantServes(t *testing.T) {
	a := newAPI(t)
	a.swaps(importNew, largeFile(t))
	if records, err := a.exportWhile(t, func() {
		a.gives("POST /api/v1/documents/write", `{"delete": {"all": true}, "put": [{"id": "new", "vector": [1, 0]}]}`,
			`{"added":1,"deleted":200}`)
	}); records != 200 || err != nil {
		t.Errorf("got %d records and %v", records, err)
	}
}

func TestATransferEndsWithItsKey(t *testing.T) {
	a, large := newAPI(t), largeFile(t)
	master := a.as("master", "acme")
	revoke := func() { enginetest.Must(t, a.keys.Load([]byte(`{"keys": []}`))) }
	a.swaps(importNew, large)
	if _, err := a.exportWhile(t, revoke); err == nil || !strings.Contains(err.Error(), "unauthorized") {
		t.Errorf("the export gave %v", err)
	}

	keys, err := json.Marshal(keysFile())
	enginetest.Must(t, errors.Join(err, a.keys.Load(keys)))
	upload, sender := io.Pipe()
	go func() {
		_, _ = io.WriteString(sender, large[:2<<20])
		master.gives("POST /api/v1/documents/count", `{}`, `{"count":200}`)
		revoke()
		_, _ = io.Copy(sender, bytes.NewBufferString(large[2<<20:]))
		sender.Close()
	}()
	request := httptest.NewRequest(http.MethodPost, "/api/v1/import?replace=true", upload)
	reply := httptest.NewRecorder()
	request.Header = a.header
	if a.server.ServeHTTP(reply, request); reply.Code != http.StatusUnauthorized {
		t.Errorf("the import got %d %s", reply.Code, reply.Body)
	}
	master.gives(listReplaced, "", `{"replaced":[]}`)
}

func TestAnErasureStopsAnImportWhoseClientHasStalled(t *testing.T) {
	a, large := newAPIWithBoth(t), largeFile(t)
	server := httptest.NewServer(a.server)
	defer server.Close()
	upload, sender := io.Pipe()
	defer sender.Close()
	erased := make(chan struct{})
	go func() {
		defer close(erased)
		defer sender.Close()
		// This is more than the connection buffers, so the import has begun.
		_, _ = io.WriteString(sender, large[:len(large)-1])
		a.gives(eraseAcme, "", `{"deleted":true}`)
	}()
	request, err := http.NewRequestWithContext(t.Context(), post, server.URL+"/api/v1/import?replace=true", upload)
	enginetest.Must(t, err)
	request.Header = a.header
	reply, err := server.Client().Do(request)
	enginetest.Must(t, err)
	defer reply.Body.Close()
	if body, _ := io.ReadAll(reply.Body); !strings.Contains(string(body), "being erased") {
		t.Errorf("got %d %s", reply.StatusCode, body)
	}
	<-erased
	a.gives(ownTenants, "", `{"tenants":[]}`)
}
