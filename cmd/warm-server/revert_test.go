package main

import (
	"fmt"
	"strings"
	"testing"

	"crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/enginetest"
)

func TestARunIsFoundAndRevertedInTheLocalUsersName(t *testing.T) {
	engine := enginetest.Start(t, master)
	server := connect(t, engine, "master")
	env := []string{"WARM_URL=http://" + engine.Address, "WARM_API_KEY=master"}
	bad := server.With(client.WriteOptions{Run: "bad"})
	must(t, bad.Put(t.Context(), wire.Document{ID: new("a"), Text: "5000 dollars", Vector: wire.Vector{1, 0}}))
	expect := func(got, want string) {
		t.Helper()
		if !strings.Contains(got, want) {
			t.Errorf("want %q in:\n%s", want, got)
		}
	}

	expect(passes(t, env, "runs", "-o=json"), `"id": "bad"`)
	expect(passes(t, env, "runs", "bad"), "5000 dollars")
	fails(t, "see 'warm-server runs'", env, "runs", "absent")
	fails(t, "nobody can be asked", env, "revert", "bad")
	expect(passes(t, env, "revert", "bad", "--dry-run", "-o=json"), `"removed": 1`)
	expectDocuments(t, server, 1)

	_, stderr, err := run(t, env, "revert", "bad", "--yes")
	must(t, err)
	expectDocuments(t, server, 0)
	expect(engine.Log(t), `"claimed_caller":"`+localUser()+`"`)
	_, revert, _ := strings.Cut(strings.TrimSpace(stderr), "To take this revert back: warm-server revert ")
	passes(t, env, "revert", revert, "--yes")
	expectDocuments(t, server, 1)
}

func TestAUserIsForgotten(t *testing.T) {
	engine := enginetest.Start(t, master)
	server := connect(t, engine, "master")
	env := []string{"WARM_URL=http://" + engine.Address, "WARM_API_KEY=master"}
	for _, user := range []string{"ann", ""} {
		metadata := fmt.Appendf(nil, `{%q:%q}`, record.UserKey, record.UserDigest(user))
		document := wire.Document{ID: new("of " + user), Metadata: metadata, Vector: wire.Vector{1, 0}}
		must(t, server.Put(t.Context(), document))
	}
	fails(t, `"user" not set`, env, "forget", "--yes")
	fails(t, "nobody can be asked", env, "forget", "--user=ann")
	passes(t, env, "forget", "--user=ann", "--dry-run")
	expectDocuments(t, server, 2)
	passes(t, env, "forget", "--user=ann", "--yes")
	expectDocuments(t, server, 1)
}
