package httpapi

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/test/enginetest"
)

const (
	allNotes    = "GET /api/v1/notes"
	removeNotes = "POST /api/v1/notes/delete"
	postMCP     = "POST /mcp"

	ping = `{"jsonrpc": "2.0", "id": 1, "method": "ping"}`
	pong = `{"jsonrpc":"2.0","id":1,"result":{}}`
)

func (a api) overMCP() api {
	return a.with("Content-Type", "application/json").with("Accept", "application/json, text/event-stream")
}

func toolCall(name, arguments string) string {
	return fmt.Sprintf(`{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": %q, "arguments": %s}}`,
		name, arguments)
}

type mcpResult struct {
	Content []struct{ Text string }
	IsError bool
	Tools   []struct{ Name string }
}

func (a api) result(message string) mcpResult {
	a.t.Helper()
	var got struct{ Result *mcpResult }
	reply := a.overMCP().send(postMCP, message)
	if json.Unmarshal(reply.Body.Bytes(), &got) != nil || reply.Code != http.StatusOK || got.Result == nil {
		a.t.Fatalf("%s: got %d %s", message, reply.Code, reply.Body)
	}
	return *got.Result
}

// toolGives compares the first line of a tool's text, with "error: " before it if the call failed.
func (a api) toolGives(name, arguments, want string) {
	a.t.Helper()
	result := a.result(toolCall(name, arguments))
	got, _, _ := strings.Cut(result.Content[0].Text, "\n")
	if result.IsError {
		got = "error: " + got
	}
	if got != want {
		a.t.Errorf("%s %s: got %s\nwant %s", name, arguments, got, want)
	}
}

func (a api) saves(project, text string, id int) {
	a.t.Helper()
	a.toolGives("save_memory", fmt.Sprintf(`{"project": %q, "text": %q}`, project, text),
		fmt.Sprintf("Saved memory #%d: %s. Project: %s.", id, text, project))
}

// lists compares a page as its ids, cursor and count.
func (a api) lists(parameters, want string) {
	a.t.Helper()
	var page struct {
		Notes  []struct{ ID int }
		Cursor json.RawMessage `json:"next_cursor"`
		Count  int
	}
	enginetest.Must(a.t, json.Unmarshal(a.send(allNotes+parameters, "").Body.Bytes(), &page))
	var ids []int
	for _, note := range page.Notes {
		ids = append(ids, note.ID)
	}
	if got := fmt.Sprintf("%v then %s of %d", ids, page.Cursor, page.Count); got != want {
		a.t.Errorf("%s: got %s, want %s", parameters, got, want)
	}
}

func (a api) counted(series ...string) {
	a.t.Helper()
	metrics := a.as(metricsKey).send("GET /metrics", "").Body.String()
	for _, line := range series {
		if !strings.Contains(metrics, "\n"+line+"\n") {
			a.t.Errorf("%s is missing", line)
		}
	}
}

func newAPIWithNotes(t *testing.T, projects ...string) api {
	a := newAPI(t)
	for i, project := range projects {
		a.saves(project, fmt.Sprint("note ", i+1), i+1)
	}
	return a
}

func TestNotesAreListedInPagesByExactProject(t *testing.T) {
	newAPI(t).gives(allNotes, "", `{"notes":[],"next_cursor":null,"count":0}`)
	a := newAPIWithNotes(t, "a", "b", "a,b", "A", "a", " a")
	for parameters, want := range map[string]string{
		"":                               "[1 2 3 4 5 6] then null of 6",
		"?limit=2":                       "[1 2] then 2 of 6",
		"?limit=2&after=2":               "[3 4] then 4 of 6",
		"?limit=2&after=4":               "[5 6] then null of 6",
		"?after=9223372036854775807":     "[] then null of 6",
		"?project=a":                     "[1 5] then null of 2",
		"?project=a&limit=1":             "[1] then 1 of 2",
		"?project=a&after=2":             "[5] then null of 2",
		"?project=b&project=a&project=b": "[1 2 5] then null of 3",
		"?project=a,b":                   "[3] then null of 1",
		"?project=%20a":                  "[6] then null of 1",
		"?project=":                      "[] then null of 0",
		"?project=absent":                "[] then null of 0",
	} {
		a.lists(parameters, want)
	}
	for parameters, message := range map[string]string{
		"?projects=a": `unknown parameter "projects"`, "?project=%zz": "percent-encoded",
		"?project=a;b": "percent-encoded",
		"?limit=0":     "1 to 1000", "?limit=1001": "1 to 1000",
		"?after=-1": "after must be", "?after=": "after must be",
		"?after=1&after=4": "after must be given only once", "?limit=9&limit=1": "limit must be given only once",
		"?date_from=2030-01-01": `unknown parameter "date_from"`,
	} {
		a.refuses(allNotes+parameters, "", 422, "invalid_request", message)
	}
	a.gives("DELETE /api/v1/notes/2", "", `{"deleted":true}`)
	a.lists("?limit=2&after=2", "[3 4] then 4 of 5")
	a.as(otherKey).lists("?project=a", "[] then null of 0")
}

func TestANoteIsFetchedAsItWasSaved(t *testing.T) {
	a := newAPIWithNotes(t, "p")
	a.result(toolCall("save_memory",
		`{"project": " p ", "title": "a|b", "text": "#7 — <記憶>\n\u001b", `+
			`"metadata": {"n": 1.0, "big": 12345678901234567890}}`))
	savedAt := regexp.MustCompile(`"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,3})?Z"`)
	const first = `{"id":1,"project":"p","title":"note 1","text":"note 1","metadata":{},"saved_at":TIME}`
	const second = `{"id":2,"project":" p ","title":"a|b","text":"#7 — <記憶>\n\u001b",` +
		`"metadata":{"n":1.0,"big":12345678901234567890},"saved_at":TIME}`
	for path, want := range map[string]string{
		"/1": first, "/2": second, "": `{"notes":[` + first + "," + second + `],"next_cursor":null,"count":2}`,
	} {
		if got := savedAt.ReplaceAllString(a.send(allNotes+path, "").Body.String(), "TIME"); got != want {
			t.Errorf("got %s\nwant %s", got, want)
		}
	}
	for _, route := range []string{"GET /api/v1/notes/", "DELETE /api/v1/notes/"} {
		for _, id := range []string{"3", "0", "-1"} {
			a.refuses(route+id, "", 404, "not_found", "no such note")
		}
		for _, id := range []string{"", "a", "1.0", "9223372036854775808"} {
			a.refuses(route+id, "", 422, "invalid_request", "whole number")
		}
		a.as(otherKey).refuses(route+"1", "", 404, "not_found", "no such note")
	}
	a.lists("", "[1 2] then null of 2")
}

func TestADeleteRemovesJustTheSelectedNotes(t *testing.T) {
	a := newAPIWithNotes(t, "a", "a", "a", "b", "b", "B", "c")
	a.gives("DELETE /api/v1/notes/1", "", `{"deleted":true}`)
	a.refuses("DELETE /api/v1/notes/1", "", 404, "not_found", "no such note")
	a.gives(removeNotes, `{"ids": [2, 2, 99]}`, `{"deleted":1}`)
	a.gives(removeNotes, `{"ids": [3, 4], "projects": ["a", "c"]}`, `{"deleted":1}`)
	a.gives(removeNotes, `{"projects": ["b", "b"], "dry_run": true}`, `{"deleted":2,"dry_run":true}`)
	a.gives(removeNotes, `{"all": true, "dry_run": true}`, `{"deleted":4,"dry_run":true}`)
	a.gives(removeNotes, `{"projects": ["b"]}`, `{"deleted":2}`)
	a.lists("", "[6 7] then null of 2")
	a.gives(removeNotes, `{"all": true}`, `{"deleted":2}`)
	a.lists("", "[] then null of 0")
	a.saves("c", "note 7", 8)
	a.refuses("GET /api/v1/notes/7", "", 404, "not_found", "no such note")
}

func TestAVagueDeleteLeavesEveryNote(t *testing.T) {
	a := newAPIWithNotes(t, "p")
	for _, body := range []string{
		`{"ids": []}`, `{"projects": []}`, `{"projects": [""]}`, `{"ids": [], "projects": ["p"]}`,
		`{"ids": [1], "projects": []}`,
	} {
		a.gives(removeNotes, body, `{"deleted":0}`)
	}
	for _, body := range []string{
		`{}`, `{"all": false}`, `{"all": null}`, `{"dry_run": true}`, `{"all": true, "ids": []}`,
		`{"all": true, "projects": ["p"]}`,
	} {
		a.refuses(removeNotes, body, 422, "invalid_request", "name the notes")
	}
	for body, message := range map[string]string{
		`{"ids": null, "projects": ["p"]}`: "ids must not be null",
		`{"ids": [1], "projects": null}`:   "projects must not be null",
		`{"all": true, "dry_run": null}`:   "dry_run must not be null",
		`{"ids": [1, null]}`:               "must not hold null",
		`{"ids": ["1"]}`:                   "ids/0 does not take a JSON string",
		`{"all": true, "project": "q"}`:    `unknown field "project"`,
		`null`:                             "must not be null",
	} {
		a.refuses(removeNotes, body, 400, "invalid_json", message)
	}
	a.refuses(removeNotes, `{"ids": [`+strings.Repeat("1,", 1000)+`1]}`,
		422, "invalid_request", "ids has more than the limit of 1000")
	a.as(otherKey).gives(removeNotes, `{"all": true}`, `{"deleted":0}`)
	a.lists("", "[1] then null of 1")
}

func TestAQueryParameterThatARouteWouldIgnoreIsRefused(t *testing.T) {
	a := newAPIWithNotes(t, "p")
	for route, body := range map[string]string{
		"GET /api/v1/notes/1": "", "DELETE /api/v1/notes/1": "", removeNotes: `{"all": true}`,
	} {
		for parameters, message := range map[string]string{
			"?project=q": `unknown parameter "project"`, "?dry_run": `unknown parameter "dry_run"`,
			"?project=%zz": "percent-encoded",
		} {
			a.refuses(route+parameters, body, 422, "invalid_request", message)
		}
	}
	a.lists("", "[1] then null of 1")
}

func TestARetriedDeleteOfNotesTakesEffectOnce(t *testing.T) {
	for _, c := range []struct{ route, body, want string }{
		{"DELETE /api/v1/notes/1", "", `{"deleted":true}`}, {removeNotes, `{"all": true}`, `{"deleted":1}`},
	} {
		a := newAPIWithNotes(t, "p").with("Idempotency-Key", "once")
		a.gives(removeNotes, `{"all": true, "dry_run": true}`, `{"deleted":1,"dry_run":true}`)
		for i, replayed := range []string{"", "true"} {
			reply := a.send(c.route, c.body)
			if reply.Body.String() != c.want || reply.Header().Get("Idempotent-Replayed") != replayed {
				t.Errorf("%s: got %s %v", c.route, reply.Body, reply.Header())
			}
			a.saves("p", fmt.Sprint("later ", i), 2+i)
		}
		a.refuses("DELETE /api/v1/notes/2", "", 422, "idempotency_key_reused", "different request")
		a.refuses(remove, `{"all": true}`, 422, "idempotency_key_reused", "different request")
		a.lists("", "[2 3] then null of 2")
	}
}

func TestDocumentsAndNotesNeverSeeEachOther(t *testing.T) {
	const document = `[{"id": "1", "vector": [1, 0], "text": "fox"}]`
	const page = `{"documents":[{"id":"1","metadata":{}}],"next_cursor":null,"count":1}`
	a := newAPIWithNotes(t, "p", "p")
	a.gives(batch, document, `{"added":1}`)
	a.gives(count, `{}`, `{"count":1}`)
	a.gives(all, "", page)
	a.gives(list, `{}`, page)
	a.gives(query, `{"query_vector": [1, 0]}`, `{"matches":[{"id":"1","text":"fox","metadata":{},"score":1}]}`)
	a.gives(search, `{"query": "note"}`, `{"hits":[]}`)
	a.gives(aggregate, `{"value_counts": ["project"]}`, `{"count":1,"value_counts":{"project":[]},"min_max":{}}`)
	a.gives(patch, `{"all": true, "unset": ["project"]}`, `{"patched":1}`)
	stats := a.send("GET /api/v1/stats", "").Body.String()
	if !strings.Contains(stats, `"documents":1,"vectors":1,"notes":2,`) {
		t.Errorf("got %s", stats)
	}

	// The document took the number 3.
	a.lists("", "[1 2] then null of 2")
	a.refuses("GET /api/v1/notes/3", "", 404, "not_found", "no such note")
	a.gives(removeNotes, `{"ids": [3]}`, `{"deleted":0}`)
	a.toolGives("search", `{"query": "fox"}`, `No results found matching "fox"`)
	a.toolGives("get_observations", `{"ids": [3]}`, "No selected observations found.")
	a.toolGives("timeline", `{"anchor": 3}`, "error: Observation #3 not found")

	a.gives(remove, `{"all": true}`, `{"deleted":1}`)
	a.lists("?project=p", "[1 2] then null of 2")
	a.gives(batch, document, `{"added":1}`)
	a.gives(removeNotes, `{"all": true}`, `{"deleted":2}`)
	a.gives(all, "", page)
}

func TestNotesCountAgainstTheQuotaButRepeatsDoNot(t *testing.T) {
	const document, another = `[{"id": "a", "vector": [1, 0]}]`, `{"project": "p", "text": "another"}`
	const overQuota = "error: quota exceeded: the tenant would hold "
	a := newAPIWithNotes(t, "p", "p")
	repeat := func() {
		a.toolGives("save_memory", `{"project": "p", "text": "note 1"}`,
			"Saved memory #1: note 1. Project: p. Matched an existing note; counted as a repeat.")
	}
	a.setQuota(auth.Quota{Records: 2})
	a.refuses(batch, document, 429, "quota_exceeded", "3 records; its limit is 2")
	a.toolGives("save_memory", another, overQuota+"3 records; its limit is 2")
	repeat()
	a.gives("DELETE /api/v1/notes/2", "", `{"deleted":true}`)
	a.gives(batch, document, `{"added":1}`)
	a.toolGives("save_memory", another, overQuota+"3 records; its limit is 2")

	a.setQuota(auth.Quota{Bytes: 20})
	a.toolGives("save_memory", another, overQuota+"226 bytes; its limit is 20")
	repeat()
	a.lists("", "[1] then null of 1")
	a.counted(`warm_quota_rejections_total 4`, `warm_tenant_records{tenant="acme"} 2`)
}
