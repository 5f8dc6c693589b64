package cli

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"crewmemory.dev/warm-operator/internal/commands"
)

// newFixtureAfterARestore has the records a and b, and keeps a store that also has late.
func newFixtureAfterARestore(t *testing.T) (_ *fixture, replacedStore string) {
	f := newFixture(t, nil)
	f.put("a", "", memoryIn("/a"))
	f.put("b", "", memoryIn("/b"))
	f.piped = strings.NewReader(f.succeed("export", "acme", "-").out)
	f.put("late", "", memoryIn("/late"))
	return f, decode[commands.ImportResult](f, "import", "acme", "-", "--replace", "--yes").Replaced.Store
}

func TestWhatIsForgottenDoesNotComeBackWithAnUndo(t *testing.T) {
	f, _ := newFixtureAfterARestore(t)
	done := f.succeed("forget", "acme", "--id=a", "--yes")
	f.expect(done.out, "1 record deleted from "+f.Name+"/acme, and 1 from the stores that it keeps for undo")
	if done.err != "" {
		t.Errorf("nothing remains, but it says %q", done.err)
	}

	f.expect(f.succeed("forget", "acme", "--all", "--dry-run").out, "1 record would be deleted", "and 2 from")
	f.terminal = strings.NewReader("n\n")
	f.fail("nothing was deleted", "forget", "acme", "--scope=/late")
	f.terminal = strings.NewReader("y\n")
	f.expect(f.succeed("forget", "acme", "--scope=/late").err, "Delete 0 records from "+f.Name+"/acme, and 1 from")
	f.succeed("undo", "acme")
	f.expectIDs("b", "list", "acme")

	f.put("c", "", "")
	f.Must(f.Patch(f.crew, `{"spec": {"backup": {"schedule": "0 3 * * *",
		"s3": {"endpoint": "http://127.0.0.1:1", "bucket": "backups", "secretRef": {"name": "s3"}}}}}`))
	f.expect(f.succeed("forget", "acme", "--id=b", "--yes").err, "backups of CrewMemory research still hold")
	f.succeed("undo", "acme")
	f.expectIDs("", "list", "acme")
}

func TestForgetSaysWhatAnOlderEngineKeeps(t *testing.T) {
	f, store := newFixtureAfterARestore(t)
	f.proxyEngine(func(w http.ResponseWriter, r *http.Request) bool {
		switch {
		case r.URL.Path == "/api/v1/info":
			_, _ = io.WriteString(w, `{"input_dim": 1}`)
		case strings.HasPrefix(r.URL.Path, "/api/v1/replaced/"):
			http.NotFound(w, r)
		default:
			return false
		}
		return true
	})
	f.expect(f.succeed("forget", "acme", "--id=a", "--yes").err,
		"too old", "store "+store, "undo would bring them back", "acme "+store+" --discard")
}

func TestForgetErasesTheHistoryThatItSelectsThoughNoRecordMatches(t *testing.T) {
	f := newFixture(t, nil)
	for _, scope := range []string{"/a", "/b", "/c", "/kept"} {
		f.consolidate("first", nil, nil, document(scope, "text of "+scope, memoryIn(scope)))
		f.consolidate("second", nil, nil, document(scope, "moved", memoryIn("/moved")))
	}
	f.expect(f.succeed("runs", "acme", "second").out, "text of /a", "text of /b", "text of /c")
	f.succeed("forget", "acme", "--scope=/a", "--yes")
	f.terminal = strings.NewReader("y\n")
	f.expect(f.succeed("forget", "acme", "--scope=/b").err,
		"Delete 0 records from "+f.Name+"/acme, and 1 earlier version from its history?")
	if lines := f.auditLines(); len(lines) != 2 {
		t.Errorf("want one audit line for each command: %q", lines)
	}
	f.terminal = lazyAnswer(func() string {
		f.put("late", "", memoryIn("/c"))
		return "y\n"
	})
	f.succeed("forget", "acme", "--scope=/c")

	shown := f.succeed("runs", "acme", "second").out
	f.expect(shown, "text of /kept")
	f.expectNone(shown, "text of /a", "text of /b", "text of /c")
	f.expectIDs("/a /b /c /kept late", "list", "acme")
}
