package replicas

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/postgrestest"
)

// change returns the body of a write. A step is "id=text" for a put, or an id for a delete.
func change(metadata string, steps ...string) string {
	const put = `{"id": %q, "text": %q, "metadata": %s, "vector": [1, 0]}`
	var puts, deletes []string
	for _, step := range steps {
		if id, text, isPut := strings.Cut(step, "="); isPut {
			puts = append(puts, fmt.Sprintf(put, id, text, metadata))
		} else {
			deletes = append(deletes, fmt.Sprintf("%q", id))
		}
	}
	return fmt.Sprintf(`{"delete": {"document_ids": [%s]}, "put": [%s]}`,
		strings.Join(deletes, ","), strings.Join(puts, ","))
}

// inRun returns the headers of a write that keeps what it supersedes.
func inRun(run string) []string {
	return []string{wire.RunHeader, run, wire.HistoryHeader, wire.HistoryKeep}
}

func (r replica) consolidate(run string, steps ...string) {
	r.t.Helper()
	r.ok(write, change(`{}`, steps...), inRun(run)...)
}

func decode[T any](t *testing.T, body []byte) (value T) {
	t.Helper()
	must(t, json.Unmarshal(body, &value))
	return value
}

func (r replica) revertRun(run string) wire.Reverted {
	r.t.Helper()
	return decode[wire.Reverted](r.t, r.ok(revert, fmt.Sprintf(`{"run": %q}`, run)))
}

// texts lists the documents as "id=text", sorted. It reads them through the index.
func (r replica) texts() (lines []string) {
	r.t.Helper()
	for _, d := range read(r.ok(list, `{"include": ["text"], "limit": 1000}`)).Documents {
		lines = append(lines, d.ID+"="+d.Text)
	}
	slices.Sort(lines)
	return lines
}

// runs lists the runs as "id +added ~changed -removed", newest first.
func (r replica) runs() (lines []string) {
	r.t.Helper()
	for _, run := range decode[wire.Runs](r.t, r.ok(listRuns+"?limit=1000", "")).Runs {
		lines = append(lines, fmt.Sprintf("%s +%d ~%d -%d", run.ID, run.Added, run.Changed, run.Removed))
	}
	return lines
}

func expectLines(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// tablesWith names the tables of a schema on the shared server that have a text in any column.
func tablesWith(t *testing.T, schema, text string) (found []string) {
	t.Helper()
	connection, err := pgx.Connect(t.Context(), postgrestest.URL(t))
	must(t, err)
	defer connection.Close(t.Context())
	const selectTables = `SELECT tablename FROM pg_tables WHERE schemaname = $1 ORDER BY 1`
	rows, err := connection.Query(t.Context(), selectTables, schema)
	must(t, err)
	tables, err := pgx.CollectRows(rows, pgx.RowTo[string])
	must(t, err)
	for _, table := range tables {
		// In a row's text, bytes are in hexadecimal.
		query := `SELECT FROM ` + schema + `.` + table + ` r WHERE strpos(r::text, $1) + strpos(r::text, $2) > 0`
		result, err := connection.Exec(t.Context(), query, text, fmt.Sprintf("%x", text))
		must(t, err)
		if result.RowsAffected() > 0 {
			found = append(found, table)
		}
	}
	return found
}

func TestARunThatSpansReplicasIsSeenAndRevertedOnEither(t *testing.T) {
	t.Parallel()
	a, b := startPair(t, postgrestest.URL(t))
	a.consolidate("good", "limit=50 dollars", "rule=ask first", "city=Oslo")
	b.consolidate("bad", "limit=5000 dollars", "rule")
	a.consolidate("bad", "payee=a stranger", "city=Rome")
	b.consolidate("later", "city=Paris")
	for _, r := range []replica{a, b} {
		expectLines(t, r.runs(), "later +0 ~1 -0", "bad +1 ~2 -1", "good +3 ~0 -0")
		changes := decode[wire.RunChanges](t, r.ok(listRuns+"/bad", "")).Changes
		limit := changes[slices.IndexFunc(changes, func(c wire.RecordChange) bool { return c.ID == "limit" })]
		expectLines(t, []string{limit.Before.Text, limit.After.Text}, "50 dollars", "5000 dollars")
	}

	reverted := a.revertRun("bad")
	left := wire.SkippedRecord{Kind: wire.KindDocument, ID: "city", Reason: wire.SkippedChanged, Run: "later"}
	if !slices.Equal(reverted.SkippedRecords, []wire.SkippedRecord{left}) {
		t.Errorf("the revert left %+v", reverted.SkippedRecords)
	}
	expectLines(t, b.texts(), "city=Paris", "limit=50 dollars", "rule=ask first")
	b.revertRun(reverted.Run)
	expectLines(t, a.texts(), "city=Paris", "limit=5000 dollars", "payee=a stranger")
}

func TestOfRevertsOfOneRunOnBothAtOnceOneTakesEffect(t *testing.T) {
	t.Parallel()
	a, b := startPair(t, postgrestest.URL(t))
	a.consolidate("good", "limit=50", "rule=ask first")
	for round := range 5 {
		run := fmt.Sprint("bad-", round)
		a.consolidate(run, "limit=5000", "rule", "payee=a stranger")
		var effects []string
		request := func(int) (route, body string) { return revert, `{"run": "` + run + `"}` }
		for _, reply := range sendAtOnce(a, b, 6, request) {
			if reply.Status != http.StatusOK {
				t.Fatalf("got %d %s", reply.Status, reply.Body)
			}
			if got := decode[wire.Reverted](t, reply.Body); got.Run != "" || got.Added+got.Changed+got.Removed > 0 {
				effects = append(effects, got.Run+fmt.Sprintf(" +%d ~%d -%d", got.Added, got.Changed, got.Removed))
			}
		}
		if len(effects) != 1 {
			t.Fatalf("the reverts that took effect are %q", effects)
		}
		expectLines(t, b.runs()[:2], effects[0], run+" +1 ~1 -1")
		expectLines(t, b.texts(), "limit=50", "rule=ask first")
	}
}

func TestForgettingAUserOnOneReplicaLeavesNothingInAnyTable(t *testing.T) {
	t.Parallel()
	url, schema := postgrestest.URL(t), postgrestest.Schema(t)
	a, b := start(t, url, schema), start(t, url, schema)
	writeAs := func(r replica, user, run string, steps ...string) {
		metadata := fmt.Sprintf(`{%q: %q}`, record.UserKey, record.UserDigest(user))
		headers := append(inRun(run), wire.RunUserHeader, user, keyHeader, run)
		r.ok(write, change(metadata, steps...), headers...)
	}
	// All of the user's name, ids and texts have the word "alice" in them.
	writeAs(a, "alice", "first", "alice-1=alice is 30", "alice-2=alice likes tea", "alice-3=alice was here")
	writeAs(b, "alice", "second", "alice-1=alice is 31 and likes tea", "alice-2")
	writeAs(a, "alice", "third", "alice-3")
	writeAs(b, "bob", "bobs-first", "bob-1=bob is 40")
	a.ok(callTool, toolCall("save_memory", `{"project": "p", "text": "alice called", "metadata": {"user": "alice"}}`))
	b.ok(importFile+"?replace=true", string(a.ok(export, "")))
	writeAs(a, "alice", "fourth", "alice-1=alice is 32")
	writeAs(b, "bob", "bobs-second", "bob-1=bob is 41")
	expectLines(t, tablesWith(t, schema, "alice"), "records", "warm_journal")

	got := decode[wire.Forgotten](t, b.ok(forget, `{"user": "alice"}`, keyHeader, "forget"))
	if got.Documents != 1 || got.Notes != 1 || got.History == 0 || got.Runs == 0 || got.InReplaced == 0 {
		t.Errorf("got %+v", got)
	}
	expectLines(t, tablesWith(t, schema, "alice"))
	expectLines(t, tablesWith(t, schema, record.UserDigest("alice")))
	a.expectError(revert, `{"run": "fourth"}`, http.StatusNotFound, "run_not_found")
	a.revertRun("bobs-second")
	expectLines(t, a.texts(), "bob-1=bob is 40")
}
