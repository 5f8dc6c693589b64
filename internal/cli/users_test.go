package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/internal/commands"
)

const ann = "ann@example.com"

func memoryOf(user string) string {
	return fmt.Sprintf(`"warm_user": %q, "warm_user_collection": "", "crew_scope": "/a"`, record.UserDigest(user))
}

// newFixtureWithUsers has a memory of the crew's own, and one each of ann and of the user with an empty name.
func newFixtureWithUsers(t *testing.T) *fixture {
	f := newFixture(t, nil)
	f.put("crew", "likes coffee", memoryIn("/a"))
	f.put("empty", "likes water", memoryOf(""))
	f.consolidate("run-1", new(ann), nil, document("hers", "likes milk", memoryOf(ann)))
	f.consolidate("run-2", new(ann), nil, document("hers", "likes tea", memoryOf(ann)))
	return f
}

func TestAUsersRecordsAreMarkedAndCanBeSelected(t *testing.T) {
	f := newFixtureWithUsers(t)
	f.expect(f.succeed("list", "acme").out, "ID KIND USER SCOPE", "crew memory <none> /a",
		"hers memory "+record.UserDigest(ann)[:8]+" /a")
	f.expectIDs("hers", "list", "acme", "--user", ann)
	f.expectIDs("empty", "search", "acme", "likes", "--user=")
	f.expectIDs("crew empty hers", "list", "acme", "--scope=/a", "--collection=")
	f.expectIDs("", "list", "acme", "--kind=document")
	f.expect(f.succeed("tree", "acme").out, "memory / 3 0 └── a 3 3")
	f.expect(f.succeed("tree", "acme", "--user", ann).out, "memory / 1 0 └── a 1 1")
	f.fail("only one user", "list", "acme", "--user=a", "--user=b")
}

func TestForgettingAUserCountsAsksAndSaysWhatRemains(t *testing.T) {
	const counts = "1 memory, 1 note, 1 earlier version and 2 runs"
	f := newFixtureWithUsers(t)
	f.Must(f.engine.MCP(t.Context(), "tools/call", map[string]any{"name": "save_memory", "arguments": map[string]any{
		"text": "Call her.", "project": "site", "metadata": map[string]any{"user": ann},
	}}, new(any)))
	f.fail("not a terminal", "forget", "acme", "--user", ann)
	f.fail("no other selecting flag", "forget", "acme", "--user", ann, "--scope=/a", "--yes")
	f.expect(f.succeed("forget", "acme", "--user", ann, "--dry-run").out, "Would erase "+counts)
	f.terminal = strings.NewReader("n\n")
	f.fail("nothing was erased", "forget", "acme", "--user", ann)
	f.expectIDs("crew empty hers", "list", "acme")

	f.terminal = strings.NewReader("y\n")
	done := f.succeed("forget", "acme", "--user", ann)
	f.expect(done.err, "Erase "+counts, "backups", "CrewAI's own file of task outputs")
	f.expect(done.out, "Erased "+counts)
	f.expectNone(done.out+done.err, ann, "likes")
	f.expectIDs("crew empty", "list", "acme")
	if runs := decode[commands.RunsResult](f, "runs", "acme").Items; len(runs) > 0 {
		t.Errorf("got %+v", runs)
	}
	f.expect(f.succeed("forget", "acme", "--user", ann, "--yes").out, "Found nothing of that user")

	got := decode[commands.ForgetUserResult](f, "forget", "acme", "--user=", "--yes")
	if diff := cmp.Diff(commands.ForgetUserResult{Documents: 1}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	f.expectIDs("crew", "list", "acme")
}
