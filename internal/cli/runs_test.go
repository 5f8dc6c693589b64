package cli

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	engineclient "crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/internal/commands"
)

// consolidate writes as CrewAI's consolidation does, in a run of the crew "support".
func (f *fixture) consolidate(run string, user *string, remove []string, put ...wire.Document) {
	f.T.Helper()
	change := wire.Change{Put: put}
	if remove != nil {
		change.Delete = &wire.Target{Selection: wire.Selection{DocumentIDs: remove}}
	}
	options := engineclient.WriteOptions{Run: run, RunName: "support", User: user, History: wire.HistoryKeep}
	_, err := f.engine.With(options).Write(f.T.Context(), change)
	f.Must(err)
}

// newFixtureWithABadRun has the runs first and bad. The second has added, changed and removed a record.
func newFixtureWithABadRun(t *testing.T) *fixture {
	f := newFixture(t, nil)
	f.consolidate("first", nil, nil,
		document("limit", "50 dollars", memoryIn("/a")), document("rule", "ask first", memoryIn("/a")))
	f.consolidate("bad", new("ann"), []string{"rule"},
		document("limit", "5000 dollars", memoryIn("/b")), document("lie", "never ask", memoryIn("/a")))
	return f
}

// expectTexts compares the text of every record, in the order of their ids.
func (f *fixture) expectTexts(want string) {
	f.T.Helper()
	var texts []string
	for _, r := range decode[listResult](f, "list", "acme").Items {
		texts = append(texts, r.Text)
	}
	if got := strings.Join(texts, ", "); got != want {
		f.T.Errorf("the tenant holds %q, want %q", got, want)
	}
}

func TestRunsAreListedAndShownBeforeAndAfter(t *testing.T) {
	f := newFixtureWithABadRun(t)
	runs := decode[commands.RunsResult](f, "runs", "acme").Items
	if len(runs) != 2 {
		t.Fatalf("got %+v", runs)
	}
	started := func(i int) string { return runs[i].Started.UTC().Format(time.RFC3339) }
	f.expect(f.succeed("runs", "acme").out, fmt.Sprintf(`RUN NAME USER STARTED ADDED CHANGED REMOVED
		bad support "ann" %s 1 1 1
		first support <none> %s 2 0 0`, started(0), started(1)))
	f.expect(f.succeed("runs", "acme", "--limit=1").err, "Showing the newest 1")

	shown := f.succeed("runs", "acme", "bad").out
	f.expect(shown, "changed document limit at", "before: 50 dollars after: 5000 dollars",
		"removed document rule at", "before: ask first", "added document lie at", "after: never ask")
	f.expectNone(shown, "crew_scope", "no longer kept")
	f.expect(f.succeed("runs", "acme", "bad", "-o=wide").out,
		`before: 50 dollars metadata {"crew_scope":"/a"} after: 5000 dollars metadata {"crew_scope":"/b"}`)
	if got := decode[commands.RunResult](f, "runs", "acme", "bad", "--limit=2"); len(got.Changes) != 2 || !got.More {
		t.Errorf("got %+v", got)
	}

	f.consolidate("move", nil, nil, document("lie", "never ask", memoryIn("/c")))
	f.expect(f.succeed("runs", "acme", "move").out, `after: never ask metadata {"crew_scope":"/c"}`)
	f.put("limit", "overwritten", "")
	f.expectNone(f.succeed("runs", "acme", "bad").out, "dollars")

	for _, run := range []string{"older", "newer"} {
		f.consolidate(run, new(" ann"), nil, document(run, "", ""))
	}
	f.expectNone(f.succeed("runs", "acme", "--user=ann").out, "first", "older")
	newest := f.succeed("runs", "acme", "--user= ann", "--limit=1")
	f.expect(newest.out+newest.err, `newer support " ann"`, "Showing the newest 1")
	f.expectNone(newest.out, "older")

	f.fail("has no such run", "runs", "acme", "absent")
	f.fail("must not be empty", "runs", "acme", "")
	f.fail("must not be negative", "runs", "acme", "--limit=-1")
}

func TestAnyRunIsShownSafelyAndOnlyPlainIDsAreCompleted(t *testing.T) {
	const codes = "\x1b\a\r\u009b\u202e"
	f := newFixture(t, nil)
	f.expect(f.succeed("runs", "acme").err, "No runs found")
	for _, id := range []string{"..", "a/b?c#%41", "$(false)", "plain-1"} {
		options := engineclient.WriteOptions{Run: id, RunName: "a+b " + codes, User: new("\n" + codes)}
		f.Must(f.engine.With(options).Put(t.Context(), document(id+"\u202e", "text\nafter: "+codes, "")))
		got := decode[commands.RunResult](f, "runs", "acme", id).Run
		if got.ID != id || got.Name != options.RunName || *got.User != *options.User {
			t.Errorf("got %+v", got)
		}
	}
	for _, args := range [][]string{{"runs", "acme"}, {"runs", "acme", ".."}} {
		for _, output := range [][]string{nil, {"-o=wide"}, {"-o=json"}} {
			shown := f.succeed(append(output, args...)...).out
			isEscaped := !strings.ContainsAny(shown, codes) && !strings.Contains(shown, "\nafter")
			if !isEscaped || !strings.Contains(shown, "1b") {
				t.Errorf("%q %q showed %q", args, output, shown)
			}
		}
	}
	if got := f.complete("revert", "acme", ""); got != "plain-1 :4" {
		t.Errorf("completed %q", got)
	}
}

func TestARunIsShownPastAPage(t *testing.T) {
	const count = wire.MaxPage + 1
	f := newFixture(t, nil, "--max-batch=2000")
	var documents []wire.Document
	for i := range count {
		documents = append(documents, document(fmt.Sprint(i), "", ""))
	}
	f.consolidate("large", nil, nil, documents...)
	shown := f.succeed("runs", "acme", "large", "--limit=0").out
	if strings.Count(shown, "added document") != count || strings.Count(shown, "STARTED") != 1 {
		t.Errorf("got %d changes", strings.Count(shown, "added document"))
	}
}

func TestARevertAsksFirstAndCanBeReverted(t *testing.T) {
	const good, poisoned = "50 dollars, ask first", "never ask, 5000 dollars"
	const preview = "would bring back 1 record, change back 1 and remove 1"
	const counts = "1 record brought back, 1 changed back, 1 removed"
	f := newFixtureWithABadRun(t)
	f.fail("not a terminal", "revert", "acme", "bad")
	f.fail("either name a run or pass --since", "revert", "acme", "--yes")
	f.fail("either name a run or pass --since", "revert", "acme", "bad", "--since=1h", "--yes")
	f.fail("must not be empty", "revert", "acme", "", "--yes")
	f.fail("has no such run", "revert", "acme", "absent", "--yes")
	for _, since := range []string{"", "0s", "-1h", "soon", "2999-01-01"} {
		f.fail("invalid argument", "revert", "acme", "--yes", "--since="+since)
	}
	f.expect(f.succeed("revert", "acme", "bad", "--dry-run").out, preview)
	f.terminal = strings.NewReader("\n")
	f.fail("nothing was changed", "revert", "acme", "bad")
	f.expectTexts(poisoned)

	f.terminal = strings.NewReader("y\n")
	done := f.succeed("revert", "acme", "bad")
	f.expect(done.err, preview+" Revert? [y/N]")
	f.expect(done.out, "Reverted run bad in "+f.Name+"/acme: "+counts)
	f.expectTexts(good)
	f.expect(f.succeed("runs", "acme").out, "revert of run bad")
	f.expect(f.succeed("revert", "acme", "bad").out, "Nothing")

	_, hint, _ := strings.Cut(done.err, "To take this revert back: kubectl warm revert")
	words := strings.Fields(hint)
	back := f.succeed("revert", "acme", words[len(words)-1], "--yes")
	f.expectNone(back.out+back.err, "dollars", "ask")
	f.expectTexts(poisoned)
}

func TestARevertSaysWhatItLeavesUnlessItIsForced(t *testing.T) {
	f := newFixtureWithABadRun(t)
	f.consolidate("later", nil, nil, document("limit", "6000 dollars", memoryIn("/a")))
	f.terminal = strings.NewReader("y\n")
	question, _, _ := strings.Cut(f.succeed("revert", "acme", "bad").err, "Revert?")
	f.expect(question, "It leaves 1 record: document limit: run later changed it later")
	f.expectTexts("6000 dollars, ask first")
	forced := decode[commands.RevertResult](f, "revert", "acme", "bad", "--force", "--yes")
	if forced.Changed != 1 || forced.Skipped != 0 || forced.Run == "" {
		t.Errorf("got %+v", forced)
	}
	f.expectTexts("50 dollars, ask first")
}

func TestARevertSinceAnAgeUsesOneTimeThroughout(t *testing.T) {
	f := newFixtureWithABadRun(t)
	since := time.Now().Format(time.RFC3339Nano)
	f.put("unlabelled", "in no run", "")
	f.succeed("revert", "acme", "--since="+since, "--yes")
	f.expectTexts("never ask, 5000 dollars")

	bodies := make(chan string, 2)
	f.proxyEngine(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == "/api/v1/revert" {
			body, _ := io.ReadAll(r.Body)
			r.Body = io.NopCloser(strings.NewReader(string(body)))
			bodies <- strings.Replace(string(body), `,"dry_run":true`, "", 1)
		}
		return false
	})
	f.terminal = strings.NewReader("y\n")
	f.succeed("revert", "acme", "--since=1h")
	f.expectTexts("")
	if preview, revert := <-bodies, <-bodies; preview != revert {
		t.Errorf("previewed %s, and then sent %s", preview, revert)
	}
}

func TestAnEngineWithNoHistoryIsNamedAsTheCause(t *testing.T) {
	f := newFixture(t, nil)
	expectTooOld := func() {
		f.fail("too old", "runs", "acme")
		f.fail("too old", "runs", "acme", "a")
		f.fail("too old", "revert", "acme", "a", "--yes")
		f.fail("too old", "forget", "acme", "--user=ann", "--yes")
	}
	// During an upgrade, a new replica may describe itself and an old one get the call.
	f.proxyEngine(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path != "/api/v1/info" {
			r.URL.Path = "/api/v1/unknown"
		}
		return false
	})
	expectTooOld()
	f.proxyEngine(func(w http.ResponseWriter, _ *http.Request) bool {
		_, _ = io.WriteString(w, `{"input_dim": 1}`)
		return true
	})
	expectTooOld()
}
