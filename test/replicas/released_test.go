package replicas

import (
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/postgrestest"
)

// keepWriting has a replica overwrite one document until stop is called. Every write must succeed.
func keepWriting(r replica) (stop func()) {
	var isStopping atomic.Bool
	var writer sync.WaitGroup
	writer.Go(func() {
		for !isStopping.Load() {
			if reply, err := r.try(putOne, wordDocument("busy")); err != nil || reply.Status != http.StatusOK {
				r.t.Errorf("got %d %s, %v", reply.Status, reply.Body, err)
				return
			}
		}
	})
	stop = func() {
		isStopping.Store(true)
		writer.Wait()
	}
	r.t.Cleanup(stop)
	return stop
}

func TestAReleasedReplicaServesAndErasesBesideANewOne(t *testing.T) {
	t.Parallel()
	url, schema := postgrestest.URL(t), postgrestest.Schema(t)
	cmd := command(t, url, schema)
	cmd.Path = enginetest.BuildCommit(t, enginetest.Released)
	old := launchCommand(t, cmd)
	old.awaitReady()
	old.ok(write, change(`{}`, "deleted=secret 1", "merged=secret 2", "overwritten=secret 3", "touched=50"))
	old.ok(putOne, wordDocument("busy"))

	// The new replica starts, writes, and reads its journal, while the old one keeps leaving that behind.
	stop := keepWriting(old)
	current := start(t, url, schema)
	current.consolidate("bad", "deleted=secret 1 and 2", "merged")
	current.consolidate("bad", "overwritten=secret 4", "touched=5000")
	for range 10 {
		expectLines(t, current.runs(), "bad +0 ~3 -1")
		current.ok(export, "")
	}
	stop()
	expectLines(t, old.texts(), "busy=busy", "deleted=secret 1 and 2", "overwritten=secret 4", "touched=5000")
	expectLines(t, tablesWith(t, schema, "secret"), "records", "warm_journal")

	old.ok(deleteOne+"deleted", "")
	old.ok(write, change(`{}`, "overwritten=by hand"))
	old.ok(patch, `{"document_ids": ["touched"], "set": {"last_accessed": "2026-01-02T03:04:05"}}`)
	skipped := decode[wire.Reverted](t, current.ok(revert, `{"run": "bad", "dry_run": true}`)).SkippedRecords
	changed := wire.SkippedRecord{Kind: wire.KindDocument, ID: "overwritten", Reason: wire.SkippedChanged}
	if !slices.Contains(skipped, changed) {
		t.Errorf("a revert would leave %+v", skipped)
	}
	expectLines(t, tablesWith(t, schema, "secret"))
	current.revertRun("bad")
	expectLines(t, old.texts(), "busy=busy", "overwritten=by hand", "touched=50")
	current.ok(revert, `{"run": "bad", "force": true}`)
	expectLines(t, old.texts(), "busy=busy", "overwritten=by hand", "touched=50")

	// A delete that only changes the journal takes a version too, which the old replica must follow.
	current.consolidate("tidy", "touched")
	current.ok(deleteMany, `{"document_ids": ["touched"]}`)
	expectLines(t, old.texts(), "busy=busy", "overwritten=by hand")

	old.ok(erase, "")
	current.consolidate("anew", "a=text")
	expectLines(t, current.runs(), "anew +1 ~0 -0")
}
