package httpapi

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"

	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/enginetest"
)

// A capturedLog is a server's log, as JSON.
type capturedLog struct {
	t     *testing.T
	mu    sync.Mutex
	lines []string
	seen  int
}

func (l *capturedLog) at(level slog.Level) func(*Config) {
	return func(c *Config) { c.Log = slog.New(slog.NewJSONHandler(l, &slog.HandlerOptions{Level: level})) }
}

func (l *capturedLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, string(line))
	return len(line), nil
}

func (l *capturedLog) text() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Join(l.lines, "")
}

// audited compares the audit lines since the last call, each as its action, outcome, tenant, key, count and caller.
func (l *capturedLog) audited(want ...string) {
	l.t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	var got []string
	for _, line := range l.lines[l.seen:] {
		var f struct {
			Msg, Action, Outcome, Tenant string
			Key                          string `json:"key_id"`
			Caller                       string `json:"claimed_caller"`
			Count                        int
		}
		enginetest.Must(l.t, json.Unmarshal([]byte(line), &f))
		if f.Msg == "audit" {
			got = append(got, strings.TrimSpace(fmt.Sprintln(f.Action, f.Outcome, f.Tenant, f.Key, f.Count, f.Caller)))
		}
	}
	l.seen = len(l.lines)
	if !slices.Equal(got, want) {
		l.t.Errorf("got the audit lines %q\nwant %q", got, want)
	}
}

func TestEachDeleteLeavesOneAuditLineAtAnyLevel(t *testing.T) {
	log := &capturedLog{t: t}
	a := newFilledAPI(t, log.at(slog.LevelError)).with(wire.CallerHeader, "j%C3%B6%0A@example.com")
	a.saves("p", "first", 4)
	a.saves("p", "second", 5)
	a.body(patch, `{"all": true, "set": {"k": 1}}`)
	a.body(change, `{"put": [{"id": "d", "vector": [1, 0]}]}`)
	a.body(remove, `{"all": true, "dry_run": true}`)
	a.body(removeNotes, `{"all": true, "dry_run": true}`)
	a.refuses(change, `{"require_ids": ["absent"], "delete": {"all": true}}`, 409, "document_missing", "")
	a.as(readKey).refuses(remove, `{"all": true}`, 403, "forbidden", "")
	log.audited()

	retrying := a.with(wire.IdempotencyKeyHeader, "once")
	for range 2 {
		retrying.gives(remove, `{"document_ids": ["a", "b"]}`, `{"deleted":2}`)
	}
	log.audited("delete done acme acme 2 jö\n@example.com")

	a = a.as(writeKey)
	a.body("DELETE /api/v1/documents/c", "")
	a.body(change, `{"delete": {"all": true}, "put": [{"id": "e", "vector": [1, 0]}]}`)
	a.body("DELETE /api/v1/notes/4", "")
	a.body(removeNotes, `{"all": true}`)
	log.audited("delete done acme write 1", "delete done acme write 1",
		"delete_notes done acme write 1", "delete_notes done acme write 1")

	a.as(acmeKey).with(wire.CallerHeader, "admin").body(eraseAcme, "")
	a.as(acmeKey).refuses(eraseAcme, "", 404, "not_found", "")
	log.audited("erase_tenant done acme acme 1 admin")
}

func TestEachTransferLeavesOneAuditLineThatSaysHowItEnded(t *testing.T) {
	log := &capturedLog{t: t}
	a := newFilledAPI(t, log.at(slog.LevelError))
	a.as(otherKey).refuses(export, "", 404, "not_found", "no store")
	file := a.as(readKey).body(export, "")
	log.audited("export done acme read 3")

	a.body(batch, `[{"id": "d", "vector": [1, 0]}]`)
	replaced := a.swaps(importOver, file).Replaced.Store
	a.body("POST /api/v1/replaced/count", `{"all": true}`)
	a.body("POST /api/v1/replaced/delete", `{"document_ids": ["a", "b"]}`)
	replaced = a.swaps("POST /api/v1/replaced/"+replaced+"/restore", "").Replaced.Store
	a.body(merge, file)
	a.body("DELETE /api/v1/replaced/"+replaced, "")
	log.audited("import done acme acme 3", "delete_replaced done acme acme 2", "undo_import done acme acme 2",
		"merge done acme acme 2", "discard_replaced done acme acme 3")

	a.refuses(importOver, file[:len(file)-1], 422, "invalid_request", "")
	log.audited("import failed acme acme 0")

	a.swaps(importOver, largeFile(t))
	revoke := func() { enginetest.Must(t, a.keys.Load([]byte(`{"keys": []}`))) }
	if _, err := a.exportWhile(t, revoke); err == nil {
		t.Fatal("the export outlasted its key")
	}
	if text := log.text(); strings.Count(text, `"action":"export","outcome":"failed"`) != 1 {
		t.Errorf("got %s", text)
	}
}

func TestBadHeadersAreNamedAndWriteNothing(t *testing.T) {
	a := newAPI(t)
	inRun := a.with(wire.RunHeader, "r")
	twice := inRun.with(wire.HistoryHeader, "keep")
	twice.header.Add(wire.HistoryHeader, "skip")
	for message, client := range map[string]api{
		"Warm-Run must be 1 to 128 visible":           a.with(wire.RunHeader, "a b"),
		"Warm-Run must be 1 to 128":                   a.with(wire.RunHeader, ""),
		"Warm-Run must be":                            a.with(wire.RunHeader, strings.Repeat("r", 129)),
		"Warm-Run-User describes a run, so it needs":  a.with(wire.RunUserHeader, "ann"),
		"Warm-Run-Name must be percent-encoded UTF-8": inRun.with(wire.RunNameHeader, "100%"),
		"Warm-Run-User must be percent-encoded UTF-8": inRun.with(wire.RunUserHeader, "%ff"),
		"has 1025 bytes; the limit is 1024":           inRun.with(wire.RunUserHeader, strings.Repeat("%41", 1025)),
		"Warm-Run-User-Digest must be 32":             inRun.with(wire.RunUserDigestHeader, "ann"),
		`Warm-History must be "keep" or "skip"`:       a.with(wire.HistoryHeader, "erase"),
		"send Warm-History only once":                 twice,
		"Warm-Caller must be percent-encoded":         a.with(wire.CallerHeader, "%"),
	} {
		client.refuses(batch, `[{"id": "a", "vector": [1, 0]}]`, 422, "invalid_request", message)
		save := toolCall("save_memory", `{"project": "p", "text": "t"}`)
		client.overMCP().refuses(postMCP, save, 422, "invalid_request", message)
	}
	a.gives(ownTenants, "", `{"tenants":[]}`)
}
