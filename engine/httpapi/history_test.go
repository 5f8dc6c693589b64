package httpapi

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/enginetest"
)

const (
	allRuns = "GET /api/v1/runs"
	revert  = "POST /api/v1/revert"
	forget  = "POST /api/v1/users/forget"

	sinceEver = `{"since": "2020-01-01T00:00:00Z"}`
)

func (a api) inRun(id string) api { return a.with(wire.RunHeader, id) }

// merging makes writes as a consolidation does.
func (a api) merging(run string) api { return a.inRun(run).with(wire.HistoryHeader, wire.HistoryKeep) }

func (a api) forUser(name string) api { return a.with(wire.RunUserHeader, url.PathEscape(name)) }

func (a api) put(id, text, metadata string) {
	a.t.Helper()
	a.gives(putOne, fmt.Sprintf(`{"id": %q, "text": %q, "metadata": %s, "vector": [1, 0]}`, id, text, metadata),
		`{"added":1}`)
}

func replyOf[T any](a api, route, body string) (reply T) {
	a.t.Helper()
	enginetest.Must(a.t, json.Unmarshal([]byte(a.body(route, body)), &reply))
	return reply
}

func (a api) expect(what, got, want string) {
	a.t.Helper()
	if got != want {
		a.t.Errorf("%s: got %q\nwant %q", what, got, want)
	}
}

// holds compares the documents, each as id=text.
func (a api) holds(want string) {
	a.t.Helper()
	var got []string
	for _, document := range replyOf[wire.Page](a, list, `{"include": ["text"]}`).Documents {
		got = append(got, document.ID+"="+*document.Text)
	}
	a.expect("the documents", strings.Join(got, " "), want)
}

// listsRuns compares the runs, each as its id and its counts.
func (a api) listsRuns(want string) {
	a.t.Helper()
	var got []string
	for _, run := range replyOf[wire.Runs](a, allRuns, "").Runs {
		got = append(got, fmt.Sprintf("%s+%d~%d-%d", run.ID, run.Added, run.Changed, run.Removed))
	}
	a.expect("the runs", strings.Join(got, " "), want)
}

// shows compares a run's changes, each as id:before>after.
func (a api) shows(run, want string) {
	a.t.Helper()
	textOf := func(state *wire.RecordState) string {
		if state == nil {
			return ""
		}
		return state.Text
	}
	var got []string
	for _, c := range replyOf[wire.RunChanges](a, allRuns+"/"+url.PathEscape(run), "").Changes {
		got = append(got, c.ID+":"+textOf(c.Before)+">"+textOf(c.After))
	}
	a.expect("the changes of "+run, strings.Join(got, " "), want)
}

// reverts compares what a revert did, and then each record that it skipped.
func (a api) reverts(body, want string) wire.Reverted {
	a.t.Helper()
	reply := replyOf[wire.Reverted](a, revert, body)
	got := []string{fmt.Sprintf("+%d~%d-%d", reply.Added, reply.Changed, reply.Removed)}
	for _, skipped := range reply.SkippedRecords {
		got = append(got, skipped.ID+":"+skipped.Reason+":"+skipped.Run)
	}
	a.expect("the revert "+body, strings.Join(got, " "), want)
	return reply
}

func (a api) historyBytes() int64 {
	return replyOf[wire.Stats](a, "GET /api/v1/stats", "").HistoryBytes
}

func (a api) setRetention(retention auth.Retention) {
	file := keysFile()
	file.Retention = map[string]auth.Retention{"acme": retention}
	content, err := json.Marshal(file)
	enginetest.Must(a.t, err)
	enginetest.Must(a.t, a.keys.Load(content))
}

// filesWith names the files of the data directory that have a text. There are none on PostgreSQL.
func (a api) filesWith(text string) (paths []string) {
	// A checkpoint can move the text from a file that is yet to be read to one that has been.
	for range 2 {
		_ = filepath.WalkDir(a.dataDir, func(path string, _ fs.DirEntry, _ error) error {
			if content, _ := os.ReadFile(path); bytes.Contains(content, []byte(text)) {
				paths = append(paths, path)
			}
			return nil
		})
	}
	return paths
}

// newPoisonedAPI has a bad run between two good ones.
func newPoisonedAPI(t *testing.T, changes ...func(*Config)) api {
	a := newAPI(t, changes...)
	for id, text := range map[string]string{"limit": "50", "old": "stale", "shared": "one"} {
		a.inRun("good").put(id, text, `{"k": 1}`)
	}
	bad := a.merging("bad/1").with(wire.RunNameHeader, "Support%20cr%C3%A9w").forUser("")
	bad.put("limit", "5000", `{}`)
	bad.body(change, `{"delete": {"document_ids": ["old"]}, "put": [{"id": "new", "text": "lie", "vector": [1, 0]}]}`)
	bad.put("shared", "two", `{}`)
	a.as(writeKey).merging("later").put("shared", "three", `{}`)
	return a
}

func TestARunIsListedShownAndRevertedWhileLaterRunsStay(t *testing.T) {
	start := time.Now()
	a := newPoisonedAPI(t)
	a.listsRuns("later+0~1-0 bad/1+1~2-1 good+3~0-0")
	a.shows("bad/1", "limit:50>5000 old:stale> new:>lie shared:one>two")
	runs := replyOf[wire.Runs](a.as(readKey), allRuns, "").Runs
	if later, bad := runs[0], runs[1]; later.Key != "write" || later.User != nil || bad.Key != "acme" ||
		bad.Name != "Support créw" || bad.User == nil || bad.Started.Before(start) || bad.LastWrite.After(time.Now()) {
		t.Errorf("got %+v", runs)
	}

	const effect = "+1~1-1 shared:changed_later:later"
	if dry := a.reverts(`{"run": "bad/1", "dry_run": true}`, effect); !dry.DryRun || dry.Run != "" || !dry.Revertible {
		t.Errorf("got %+v", dry)
	}
	a.holds("limit=5000 new=lie shared=three")
	done := a.reverts(`{"run": "bad/1"}`, effect)
	a.holds("limit=50 old=stale shared=three")
	a.gives(count, `{"filter": {"k": 1}}`, `{"count":2}`)
	if own := replyOf[wire.Runs](a, allRuns, "").Runs[0]; own.ID != done.Run || own.Name != "revert" ||
		own.Reverts.Run != "bad/1" || !done.Revertible {
		t.Errorf("got %+v for %+v", own, done)
	}
	if again := a.reverts(`{"run": "bad/1"}`, "+0~0-0 shared:changed_later:later"); again.Run != "" {
		t.Errorf("got %+v", again)
	}

	a.reverts(`{"run": "`+done.Run+`"}`, "+1~1-1")
	a.holds("limit=5000 new=lie shared=three")
	a.inRun("forced").reverts(`{"run": "bad/1", "force": true}`, "+1~2-1")
	a.holds("limit=50 old=stale shared=one")
	a.inRun("forced").refuses(revert, `{"run": "forced"}`, 422, "invalid_request", "cannot revert itself")
}

func TestRunsAndChangesComeInPages(t *testing.T) {
	a := newPoisonedAPI(t)
	first := replyOf[wire.Runs](a, allRuns+"?limit=2", "")
	rest := replyOf[wire.Runs](a, allRuns+"?limit=2&cursor="+first.Next, "")
	if len(first.Runs) != 2 || len(rest.Runs) != 1 || rest.Runs[0].ID != "good" || rest.Next != "" {
		t.Errorf("got %+v and %+v", first, rest)
	}
	long := strings.Repeat("x", 600<<10)
	for _, id := range []string{"a", "b", "c"} {
		a.inRun("long").put(id, long, `{}`)
	}
	page := replyOf[wire.RunChanges](a, allRuns+"/long", "")
	last := replyOf[wire.RunChanges](a, allRuns+"/long?cursor="+page.Next, "")
	if len(page.Changes) != 2 || len(last.Changes) != 1 || last.Changes[0].After.Text != long || last.Next != "" {
		t.Errorf("got %d changes and then %d", len(page.Changes), len(last.Changes))
	}
}

func TestARevertSinceATimeCoversNotesAndWritesWithNoRunButNotKnowledge(t *testing.T) {
	a := newAPI(t)
	a.put("before", "kept", `{}`)
	since := fmt.Sprintf(`{"since": %q}`, time.Now().Format(time.RFC3339Nano))
	a.put("after", "gone", `{}`)
	a.inRun("notes").saves("p", "a note", 3)
	a.inRun("notes").with(wire.HistoryHeader, wire.HistorySkip).put("source", "copied", `{}`)
	a.listsRuns("notes+1~0-0")
	a.shows("notes", "3:>a note")

	done := a.reverts(since, "+0~0-2")
	a.expect("the records", a.held(), "before source")
	a.reverts(`{"run": "`+done.Run+`"}`, "+2~0-0")
	a.expect("the records", a.held(), "after before source a note")
}

func TestOnlyAPatchOfTimestampsOverTimestampsIsATouch(t *testing.T) {
	server := newAPI(t)
	for name, c := range map[string]struct{ patch, want string }{
		"touch":      {`"set": {"at": "2026-02-02T00:00:00"}`, "+0~1-0"},
		"new-key":    {`"set": {"other": "2026-02-02T00:00:00"}`, "+0~0-0 a:changed_later:"},
		"over-text":  {`"set": {"word": "2026-02-02T00:00:00"}`, "+0~0-0 a:changed_later:"},
		"with-text":  {`"set": {"at": "2026-02-02T00:00:00", "word": "y"}`, "+0~0-0 a:changed_later:"},
		"with-unset": {`"set": {"at": "2026-02-02T00:00:00"}, "unset": ["word"]`, "+0~0-0 a:changed_later:"},
	} {
		t.Log(name)
		a := server.as("master", name)
		a.put("a", "first", `{}`)
		a.merging("r").put("a", "second", `{"at": "2026-01-01T00:00:00", "word": "x"}`)
		a.gives(patch, `{"all": true, `+c.patch+`}`, `{"patched":1}`)
		a.reverts(`{"run": "r"}`, c.want)
	}
}

func TestADeleteErasesTheKeptStatesThatItSelects(t *testing.T) {
	const whole, erased = "a:first>second b:other>", "a:>second b:other>"
	server := newAPI(t)
	for name, c := range map[string]struct{ route, body, mode, want string }{
		"filter":     {remove, `{"filter": {"k": 1}}`, "", erased},
		"both":       {remove, `{"filter": {"k": {"$gte": 1}}, "document_ids": ["a"]}`, "", erased},
		"save":       {change, `{"delete": {"filter": {"k": 1}}, "put": [{"id": "c", "vector": [1, 0]}]}`, "", erased},
		"copies":     {"POST /api/v1/replaced/delete", `{"filter": {"k": 1}}`, "", erased},
		"only-kept":  {remove, `{"document_ids": ["b"]}`, "", "a:first>second :>"},
		"all":        {remove, `{"all": true}`, "", ":> :>"},
		"no-match":   {remove, `{"filter": {"k": 3}}`, "", whole},
		"dry-run":    {remove, `{"filter": {"k": 1}, "dry_run": true}`, "", whole},
		"superseded": {remove, `{"filter": {"k": 1}}`, wire.HistoryKeep, whole},
	} {
		for _, isReplaced := range []bool{false, true} {
			if isReplaced && name == "save" {
				continue // a save does not wait for a search of the replaced stores
			}
			t.Log(name, isReplaced)
			a := server.as("master", fmt.Sprint(name, isReplaced))
			a.put("filler", "", `{}`)
			earlier := a.body(export, "")
			a.put("a", "first", `{"k": 1}`)
			a.put("b", "other", `{"k": 2}`)
			a.merging("r").put("a", "second", `{}`)
			a.merging("r").gives(remove, `{"filter": {"k": 2}}`, `{"deleted":1}`)
			var undo string
			if isReplaced {
				undo = "POST /api/v1/replaced/" + a.swaps(importOver, earlier).Replaced.Store + "/restore"
			}
			deleter := a
			if c.mode != "" {
				deleter = a.with(wire.HistoryHeader, c.mode)
			}
			deleter.body(c.route, c.body)
			if isReplaced {
				a.swaps(undo, "")
				// A replaced store loses the whole of a record that any of its states has selected.
				c.want = strings.Replace(c.want, "a:>second", ":>", 1)
			}
			a.shows("r", c.want)
		}
	}
}

func TestDeletingNotesErasesThoseThatARevertHasRemoved(t *testing.T) {
	a := newAPI(t)
	for i, project := range []string{"p", "q", "r"} {
		a.saves(project, "in "+project, i+1)
	}
	a.inRun("undo").reverts(sinceEver, "+0~0-3")
	a.refuses("DELETE /api/v1/notes/1", "", 404, "not_found", "")
	a.gives(removeNotes, `{"projects": ["q"]}`, `{"deleted":0}`)
	a.reverts(`{"run": "undo"}`, "+1~0-0 :not_kept: :not_kept:")
	a.expect("the records", a.held(), "in r")
}

func TestHistoryIsOneTenantsAndAReadOnlyKeyCanOnlyLook(t *testing.T) {
	a := newPoisonedAPI(t)
	other, reader := a.as(otherKey), a.as(readKey)
	for range 2 {
		other.gives(allRuns, "", `{"runs":[]}`)
		other.refuses(allRuns+"/good", "", 404, "run_not_found", "no such run")
		retrying := other.with(wire.IdempotencyKeyHeader, "k")
		retrying.refuses(revert, `{"run": "good"}`, 404, "run_not_found", "no such run")
		retrying.gives(forget, `{"user": ""}`, `{"documents":0,"notes":0,"history":0,"runs":0,"in_replaced":0}`)
		other.with(wire.IdempotencyKeyHeader, "l").reverts(`{"since": "2100-01-01T00:00:00Z"}`, "+0~0-0")
		if other.historyBytes() == 0 {
			other.gives(ownTenants, "", `{"tenants":[]}`)
		}
		other.put("limit", "theirs", `{}`)
	}

	reader.reverts(`{"run": "later", "dry_run": true}`, "+0~1-0")
	reader.gives(forget, `{"user": "", "dry_run": true}`,
		`{"documents":0,"notes":0,"history":0,"runs":1,"in_replaced":0,"dry_run":true}`)
	reader.refuses(revert, `{"run": "later"}`, 403, "forbidden", "write scope")
	reader.refuses(forget, `{"user": ""}`, 403, "forbidden", "write scope")
	a.as(metricsKey, "acme").refuses(revert, `{"run": "later", "dry_run": true}`, 403, "forbidden", "read scope")
	a.listsRuns("later+0~1-0 bad/1+1~2-1 good+3~0-0")
	a.as(writeKey).reverts(`{"run": "later"}`, "+0~1-0")
}

func TestBadRequestsForHistoryAreNamed(t *testing.T) {
	a := newPoisonedAPI(t)
	for _, c := range []struct{ route, body, message string }{
		{revert, `{}`, "either with run or with since"},
		{revert, `{"run": "good", "since": "2020-01-01T00:00:00Z"}`, "either with run or with since"},
		{revert, `{"run": "a b"}`, "run must be 1 to 128"},
		{revert + "?dry_run=true", `{"run": "good"}`, "unknown parameter"},
		{forget, `{}`, "name the user"},
		{forget, `{"user": null}`, "name the user"},
		{forget, `{"user_digest": "ann"}`, "32 lower-case hex digits"},
		{forget + "?user=ann", `{"user": "ann"}`, "unknown parameter"},
		{allRuns + "?limit=0", "", "from 1 to 1000"},
		{allRuns + "?limit=1&limit=2", "", "only once"},
		{allRuns + "?after=x", "", "only cursor and limit"},
		{allRuns + "?cursor=x", "", "cursor"},
		{allRuns + "/good?cursor=x", "", "cursor"},
		{allRuns + "/a%20b", "", "1 to 128"},
	} {
		a.refuses(c.route, c.body, 422, "invalid_request", c.message)
	}
	a.refuses(revert, `{"since": "yesterday"}`, 400, "invalid_json", "since takes a time in RFC 3339")
	a.refuses(revert, `{"run": "good", "dryrun": true}`, 400, "invalid_json", "unknown field")
	a.holds("limit=5000 new=lie shared=three")
}

func TestARetriedRevertOrForgetGetsItsFirstReplyAndOneAuditLine(t *testing.T) {
	log := &capturedLog{t: t}
	a := newPoisonedAPI(t, log.at(slog.LevelError))
	a.inRun("hers").forUser("ann").put("a", "", ownedBy("ann"))
	log.audited("delete done acme acme 1")
	a.body(revert, `{"run": "bad/1", "dry_run": true}`)
	a.body(forget, `{"user": "ann", "dry_run": true}`)
	for i, c := range []struct{ route, body string }{{revert, `{"run": "bad/1"}`}, {forget, `{"user": "ann"}`}} {
		retrying := a.with(wire.IdempotencyKeyHeader, fmt.Sprint(i))
		first := retrying.body(c.route, c.body)
		if again := retrying.send(c.route, c.body); again.Body.String() != first ||
			again.Header().Get(wire.ReplayedHeader) != "true" {
			t.Errorf("got %s\nand then %s", first, again.Body)
		}
	}
	log.audited("revert done acme acme 3", "forget_user done acme acme 1")
}

func TestHistoryGivesWayToTheQuotaAndARevertObeysIt(t *testing.T) {
	a, text := newAPI(t), strings.Repeat("x", 10_000)
	a.setQuota(auth.Quota{Bytes: 35_000, Records: 3})
	a.put("a", text, `{}`)
	a.merging("r").put("a", text+"y", `{}`)
	if held := a.historyBytes(); held < 10_000 {
		t.Errorf("history takes %d bytes", held)
	}
	a.put("b", text, `{}`)
	a.inRun("c").put("c", text, `{}`)
	if held := a.historyBytes(); held > 5000 {
		t.Errorf("history still takes %d bytes", held)
	}
	for _, body := range []string{`{"run": "c", "dry_run": true}`, `{"run": "c"}`} {
		a.setQuota(auth.Quota{Bytes: 25_000})
		if a.reverts(body, "+0~0-1").Revertible {
			t.Errorf("%s has no room for what it removes, and says that it has", body)
		}
	}

	a.setQuota(auth.Quota{Records: 2})
	a.merging("removal").body(remove, `{"document_ids": ["b"]}`)
	a.put("d", "", `{}`)
	for _, body := range []string{`{"run": "removal", "dry_run": true}`, `{"run": "removal"}`} {
		a.refuses(revert, body, 429, "quota_exceeded", "3 records; its limit is 2")
	}
	a.expect("the records", a.held(), "a d")
}

func TestWithNoHistoryARunsAddsCanStillBeRemoved(t *testing.T) {
	a := newAPI(t)
	a.setRetention(auth.Retention{History: new(auth.Duration)})
	a.put("a", "first", `{}`)
	a.merging("r").put("a", "second", `{}`)
	a.merging("r").put("b", "added", `{}`)
	if a.reverts(`{"run": "r"}`, "+0~0-1 a:not_kept:").Revertible {
		t.Error("the revert says that it can be reverted")
	}
	a.holds("a=second")
}

func TestARestoredDocumentCountsAsUsedIfUnusedOnesExpire(t *testing.T) {
	a := newAPI(t)
	for id, at := range map[string]string{
		"plain": "2020-01-01T00:00:00.500000", "zoned": "2020-01-01T00:00:00-05:00",
		"pinned": "2999-01-01T00:00:00", "text": "never",
	} {
		a.put(id, "", `{"used": "`+at+`"}`)
	}
	restore := func(run string) (used map[string]string) {
		a.merging(run).gives(remove, `{"all": true}`, `{"deleted":4}`)
		a.reverts(`{"run": "`+run+`"}`, "+4~0-0")
		used = map[string]string{}
		for _, document := range replyOf[wire.Page](a, all, "").Documents {
			var metadata struct{ Used string }
			enginetest.Must(t, json.Unmarshal(document.Metadata, &metadata))
			used[document.ID] = metadata.Used
		}
		return used
	}
	a.expect("with no rule", restore("first")["plain"], "2020-01-01T00:00:00.500000")

	a.setRetention(auth.Retention{UnusedFor: new(auth.Duration(time.Hour)), TimeKey: "used"})
	start, used := time.Now(), restore("second")
	for id, layout := range map[string]string{"plain": "2006-01-02T15:04:05", "zoned": time.RFC3339} {
		if at, err := time.Parse(layout, used[id]); err != nil || at.Before(start) || time.Until(at) > time.Second {
			t.Errorf("%s was used at %s", id, used[id])
		}
	}
	a.expect("the others", used["pinned"]+" "+used["text"], "2999-01-01T00:00:00 never")
	a.reverts(`{"run": "second"}`, "+0~0-0")
}

func TestARevertThatCannotFitInMemorySaysSoAndChangesNothing(t *testing.T) {
	a := newAPI(t, func(c *Config) { c.Memory = budget.Divide(64 << 20) })
	for i := range 8 {
		a.put(fmt.Sprint(i), strings.Repeat("x", 300<<10), `{}`)
		a.merging("all").put(fmt.Sprint(i), "", `{}`)
	}
	a.refuses(revert, `{"run": "all"}`, 413, "payload_too_large", "revert fewer writes at a time")
	a.holds("0= 1= 2= 3= 4= 5= 6= 7=")
	for i := range 4 {
		a.body(remove, fmt.Sprintf(`{"document_ids": ["%d"]}`, i))
	}
	a.reverts(`{"run": "all"}`, "+0~4-0"+strings.Repeat(" :not_kept:", 4))
}

func ownedBy(user string) string {
	return fmt.Sprintf(`{%q: %q}`, record.UserKey, record.UserDigest(user))
}

func TestForgettingAUserLeavesNothingOfThemInFilesOrLogs(t *testing.T) {
	const name = "Ann Secret/é"
	log := &capturedLog{t: t}
	a := newAPI(t, log.at(slog.LevelDebug))
	note := func(text, metadata string) {
		a.result(toolCall("save_memory", fmt.Sprintf(`{"project":"p","text":%q,"metadata":%s}`, text, metadata)))
	}
	hers := func(run string) api { return a.merging(run).forUser(name).with(wire.RunNameHeader, "Secret-crew") }
	hers("replaced").put("Secret-old", "Secret of a replaced store", ownedBy(name))
	hers("replaced").put("Secret-old", "Secret again", ownedBy(name))
	note("Secret replaced note", fmt.Sprintf(`{"user": %q}`, name))
	other := a.as(otherKey)
	other.put("crew", "shared", `{}`)
	undo := "POST /api/v1/replaced/" + a.swaps(importOver, other.body(export, "")).Replaced.Store + "/restore"

	hers("one").put("Secret-a", "Secret first", ownedBy(name))
	hers("one").put("Secret-b", "Secret merged away", ownedBy(name))
	hers("two").put("Secret-a", "Secret second", ownedBy(name))
	hers("two").body(remove, `{"document_ids": ["Secret-b"]}`)
	a.inRun("his").forUser("bob").put("bob", "his", ownedBy("bob"))
	for i := range 8 {
		note(fmt.Sprint(i, strings.Repeat("x", 60<<10)), `{"user": "bob"}`)
	}
	note("Secret by name", fmt.Sprintf(`{"user": %q}`, name))
	note("Secret by id", fmt.Sprintf(`{"user": "bob", "user_id": %q}`, name))
	note("numbered", `{"user_id": 42}`)
	a.body(allRuns+"/one", "")
	if entries, _ := os.ReadDir(a.dataDir); len(entries) > 0 && len(a.filesWith("Secret merged away")) == 0 {
		t.Fatal("the search does not find history")
	}

	const counts = `{"documents":1,"notes":2,"history":2,"runs":2,"in_replaced":2`
	a.gives(forget, fmt.Sprintf(`{"user_digest": %q, "dry_run": true}`, record.UserDigest(name)),
		counts+`,"dry_run":true}`)
	hers("three").gives(forget, fmt.Sprintf(`{"user": %q}`, name), counts+`}`)
	a.gives(forget, `{"user": "42"}`, `{"documents":0,"notes":1,"history":0,"runs":0,"in_replaced":0}`)
	a.holds("bob=his crew=shared")
	a.listsRuns("his+1~0-0")
	if notes := len(a.notesByText()); notes != 8 {
		t.Errorf("%d notes are left", notes)
	}
	for _, trace := range []string{"Secret", record.UserDigest(name)} {
		enginetest.Eventually(t, func() error {
			if paths := a.filesWith(trace); len(paths) > 0 {
				return fmt.Errorf("%s is in %q", trace, paths)
			}
			return nil
		})
		if strings.Contains(log.text(), trace) {
			t.Errorf("the log has %s: %s", trace, log.text())
		}
	}
	a.swaps(undo, "")
	a.expect("the replaced store", a.held(), "")
	a.listsRuns("")
}
