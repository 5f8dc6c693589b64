package replicas

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"syscall"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/postgrestest"
)

var kills = flag.Int("replicas.kills", 12, "times that a server is killed during a save or a revert, on each store")

// A runWrite is a write that is a run of its own, with the documents that it leaves.
type runWrite struct {
	run, route, body string
	leaves           []string
}

func (w runWrite) headers() []string { return append(inRun(w.run), keyHeader, w.run) }

// thirds is how many documents each runWrite adds, changes and removes.
const thirds = 60

func numbered(format string) (lines []string) {
	for i := range thirds {
		lines = append(lines, fmt.Sprintf(format, i))
	}
	return lines
}

var goodTexts = slices.Concat(numbered("changed-%03d=good"), numbered("removed-%03d=good"))

// nthWrite is a bad save if n is even, and otherwise the revert of the one before.
func nthWrite(n int) runWrite {
	run := fmt.Sprint("run-", n)
	if n%2 == 1 {
		return runWrite{run: run, route: revert, body: fmt.Sprintf(`{"run": "run-%d"}`, n-1), leaves: goodTexts}
	}
	puts := slices.Concat(numbered("added-%03d="+run), numbered("changed-%03d="+run))
	body := change(`{}`, slices.Concat(puts, numbered("removed-%03d"))...)
	return runWrite{run: run, route: write, body: body, leaves: puts}
}

func TestAKillLeavesAllOrNoneOfASaveOrARevertAndARetryTakesEffectOnce(t *testing.T) {
	t.Parallel()
	t.Run("on the embedded store", func(t *testing.T) {
		t.Parallel()
		data := "--data-dir=" + t.TempDir()
		killDuringWrites(t, func() replica {
			return launchCommand(t, enginetest.Command(t, []string{"WARM_API_KEY=" + masterKey}, "--input-dim=2", data))
		})
	})
	t.Run("on PostgreSQL", func(t *testing.T) {
		t.Parallel()
		schema := postgrestest.Schema(t)
		killDuringWrites(t, func() replica {
			r := start(t, postgrestest.URL(t), schema)
			// The database may still be making a commit that the killed server had sent.
			runSQL(t, "SELECT FROM "+schema+".stores FOR UPDATE")
			return r
		})
	})
}

func killDuringWrites(t *testing.T, startServer func() replica) {
	random := rand.New(rand.NewPCG(*seed, 0))
	r := startServer()
	r.consolidate("good", goodTexts...)
	texts, runs := goodTexts, r.runs()
	// The delay before a kill grows while writes fail to commit, and otherwise shrinks. So kills gather around commits.
	delays := [2]float64{0.02, 0.02}
	outcomes := map[string]int{}
	for n := range *kills {
		w := nthWrite(n)
		runsAfter := slices.Insert(slices.Clone(runs), 0, fmt.Sprintf("%s +%d ~%[2]d -%[2]d", w.run, thirds))
		answer := r.begin(w.route, w.body, w.headers()...)
		time.Sleep(time.Duration(delays[n%2] * (0.5 + random.Float64()) * float64(time.Second)))
		_ = r.Stop(syscall.SIGKILL)
		first := <-answer
		r = startServer()
		isAnswered, hasCommitted := first.Status == http.StatusOK, !slices.Equal(r.texts(), texts)
		if isAnswered || hasCommitted {
			texts, runs = w.leaves, runsAfter
			delays[n%2] /= 2
		} else {
			delays[n%2] *= 2
		}
		expectLines(t, r.texts(), texts...)
		expectLines(t, r.runs(), runs...)

		retry := r.send(w.route, w.body, w.headers()...)
		isReplay := retry.Header.Get(wire.ReplayedHeader) != ""
		isSameAnswer := !isAnswered || bytes.Equal(first.Body, retry.Body)
		if retry.Status != http.StatusOK || isReplay != hasCommitted || !isSameAnswer {
			t.Fatalf("%s got %s, then %d %s, replayed: %t", w.run, first.Body, retry.Status, retry.Body, isReplay)
		}
		texts, runs = w.leaves, runsAfter
		expectLines(t, r.texts(), texts...)
		expectLines(t, r.runs(), runs...)
		outcomes[fmt.Sprintf("committed %t, answered %t", hasCommitted, isAnswered)]++
	}
	t.Logf("seed %d: %v", *seed, outcomes)
}
