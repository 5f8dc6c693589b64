package httpapi

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"crewmemory.dev/warm-operator/engine/archive"
	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/enginetest"
)

const merge = "POST /api/v1/import?merge=true"

func (a api) merges(file io.Reader, added, skipped, records int64) {
	a.t.Helper()
	request, reply := httptest.NewRequest(http.MethodPost, "/api/v1/import?merge=true", file), httptest.NewRecorder()
	request.Header = a.header
	a.server.ServeHTTP(reply, request)
	var got wire.Merged
	enginetest.Must(a.t, json.Unmarshal(reply.Body.Bytes(), &got))
	if got.Added != added || got.Skipped != skipped || got.Records != records || got.Store == "" {
		a.t.Errorf("got %s\nwant %d added, %d skipped and %d records", reply.Body, added, skipped, records)
	}
}

func (a api) notesByText() map[string]int64 {
	var page wire.NotePage
	enginetest.Must(a.t, json.Unmarshal([]byte(a.body("GET /api/v1/notes", "")), &page))
	ids := map[string]int64{}
	for _, note := range page.Notes {
		ids[note.Text] = note.ID
	}
	return ids
}

func TestAMergeAddsWhatTheTenantLacksOnce(t *testing.T) {
	a := newAPI(t)
	a.gives(batch, `[{"id": "both", "text": "older", "vector": [1, 0]},
		{"id": "lost", "text": "fox", "vector": [0, 1]}]`, `{"added":2}`)
	a.saves("p", "in both", 3)
	file := a.body(export, "")

	other := a.as(otherKey)
	other.saves("p", "in both", 1)
	other.gives(batch, `[{"id": "both", "text": "newer", "vector": [1, 0]}]`, `{"added":1}`)
	other.refuses(importNew, file, 409, "tenant_not_empty", "merge=true")
	other.refuses(merge+"&replace=true", file, 422, "invalid_request", "does not go with")
	other.merges(strings.NewReader(file), 1, 2, 3)
	other.gives(query, `{"query_vector": [0, 1]}`, `{"matches":[{"id":"lost","text":"fox","metadata":{},"score":1},`+
		`{"id":"both","text":"newer","metadata":{},"score":0}]}`)
	once := other.everything()
	other.merges(strings.NewReader(file), 0, 3, 3)
	if twice := other.everything(); twice != once {
		t.Errorf("got %s\nwant %s", twice, once)
	}
	other.gives(listReplaced, "", `{"replaced":[]}`)
	a.as("master", "empty").merges(strings.NewReader(file), 3, 0, 3)
}

func TestAMergedNoteKeepsItsIDUnlessTheTenantHasGivenThat(t *testing.T) {
	a := newAPI(t)
	a.saves("p", "collides", 1)
	a.saves("p", "keeps its id", 2)
	other := a.as(otherKey)
	other.saves("p", "present", 1)
	other.merges(strings.NewReader(a.body(export, "")), 2, 0, 3)
	if ids := other.notesByText(); ids["present"] != 1 || ids["keeps its id"] != 2 || ids["collides"] < 1e9 {
		t.Errorf("got %v", ids)
	}
}

func TestARefusedMergeLeavesTheTenantAsItWas(t *testing.T) {
	a := newAPI(t, func(c *Config) { c.Memory = budget.Plan{Tenants: 4 << 20, Requests: 8 << 20, Replies: 8 << 20} })
	a.gives(batch, `[{"id": "1", "vector": [1, 0]}, {"id": "own", "vector": [1, 0]}]`, `{"added":2}`)
	before := a.everything()
	file := fileOf(t, archive.Header{}, 50, func(r *record.Record) { r.Text = strings.Repeat("x", 60<<10) })
	a.refuses(merge, file[:len(file)-1], 422, "invalid_request", "cut short")
	a.refuses(merge, file[:len(file)-100]+"y"+file[len(file)-99:], 422, "invalid_request", "checksum")
	wide := func(r *record.Record) { r.Metadata = fmt.Appendf(nil, `{"k":"%020000d"}`, r.Number) }
	a.refuses(merge, fileOf(t, archive.Header{}, 210, wide), 507, "memory_full", "raise its memory limit")
	a.setQuota(auth.Quota{Records: 50})
	a.refuses(merge, file, 429, "quota_exceeded", "50")
	if after := a.everything(); after != before {
		t.Errorf("got %.500s\nwant %s", after, before)
	}
	a.setQuota(auth.Quota{Records: 51})
	a.merges(strings.NewReader(file), 49, 1, 51)
}

// A pause is an empty reader that does something when it is reached.
type pause func()

func (p pause) Read([]byte) (int, error) {
	p()
	return 0, io.EOF
}

func TestWritesDuringAMergeAreKeptAndWin(t *testing.T) {
	a := newAPI(t)
	file := fileOf(t, archive.Header{}, 30, func(r *record.Record) { r.Text = strings.Repeat("x", 60<<10) })
	a.gives(batch, `[{"id": "30", "vector": [1, 0]}]`, `{"added":1}`)
	for _, tenant := range []api{a, a.as(otherKey)} { // the second is empty at first
		write := pause(func() {
			tenant.gives(batch, `[{"id": "1", "text": "newer", "vector": [0, 1]}, {"id": "30", "vector": [1, 0]},
				{"id": "new", "vector": [1, 0]}]`, `{"added":3}`)
		})
		end := len(file) - 10
		tenant.merges(io.MultiReader(strings.NewReader(file[:end]), write, strings.NewReader(file[end:])), 28, 2, 31)
		tenant.gives(query, `{"query_vector": [0, 1], "top_k": 1}`,
			`{"matches":[{"id":"1","text":"newer","metadata":{},"score":1}]}`)
	}
}
