package replicas

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/postgrestest"
)

var (
	seed     = flag.Uint64("replicas.seed", 1, "seed of the clients' operations")
	perPhase = flag.Int("replicas.operations", 4, "operations of each kind that each replica must complete in a phase")
)

const clients, kinds = 6, 14

func TestHistoryIsLinearizableThroughCrashesAndFailover(t *testing.T) {
	t.Parallel()
	primary := postgrestest.Start(t)
	standby := primary.StartStandby(t)
	// The standby is named first, so every new connection has to pass it over.
	w := newWorkload(t, postgrestest.URLOf(standby, primary))
	stop := w.startClients()
	w.phase("at first")
	for round := range 4 {
		w.kill(round % 2)
		w.phase("with one replica killed")
		w.start(round % 2)
		w.phase("with it back")
	}
	w.kill(0)
	w.kill(1)
	w.start(0)
	w.start(1)
	w.phase("after both were killed")

	primary.Kill()
	primary.Restart(t)
	w.phase("after a crash of PostgreSQL")
	primary.Restart(t)
	w.phase("after an orderly restart")

	primary.Kill()
	standby.Promote(t)
	w.phase("after the standby's promotion")
	stop()

	// A new process knows only what the database holds.
	w.kill(0)
	w.start(0)
	w.readEverything()
	t.Logf("%d operations; %d attempts failed; %d of those had committed",
		len(w.history), w.failures.Load(), w.replays.Load())
	if w.failures.Load() == 0 {
		t.Error("no request met a fault")
	}
	checkHistory(t, w.history)

	// readEverything ends with a read, a put and a read. The checker must notice if the last read misses the put.
	tampered, last := slices.Clone(w.history), len(w.history)-1
	tampered[last].Output = tampered[last-2].Output
	if porcupine.CheckOperations(model, tampered) {
		t.Error("the checker accepts a stale read")
	}
}

func checkHistory(t *testing.T, history []porcupine.Operation) {
	if porcupine.CheckOperations(model, history) {
		return
	}
	_, details := porcupine.CheckOperationsVerbose(model, history, 0)
	report, err := os.CreateTemp("", "history-*.html")
	must(t, err)
	defer report.Close()
	must(t, porcupine.Visualize(model, details, report))
	t.Fatalf("no order of the operations explains the replies; see %s", report.Name())
}

// A workload is clients that call two replicas, and send each request again until it has an answer.
type workload struct {
	t           *testing.T
	url, schema string
	began       time.Time
	// replicas holds nil for one that is down.
	replicas                  [2]atomic.Pointer[replica]
	stamps, failures, replays atomic.Int64

	mutex   sync.Mutex
	history []porcupine.Operation
	// served counts, by replica and kind, the operations of this phase that got 200.
	served     [2]map[string]int
	phaseBegan int64
}

func newWorkload(t *testing.T, url string) *workload {
	w := &workload{t: t, url: url, schema: postgrestest.Schema(t), began: time.Now(), served: [2]map[string]int{{}, {}}}
	w.start(0)
	w.start(1)
	return w
}

func (w *workload) start(i int) { w.replicas[i].Store(new(start(w.t, w.url, w.schema))) }

func (w *workload) kill(i int) { _ = w.replicas[i].Swap(nil).Stop(syscall.SIGKILL) }

func (w *workload) now() int64 { return int64(time.Since(w.began)) }

func (w *workload) startClients() (stop func()) {
	var (
		running sync.WaitGroup
		stopped atomic.Bool
	)
	for client := range clients {
		random := rand.New(rand.NewPCG(*seed, uint64(client)))
		running.Go(func() {
			for !stopped.Load() && w.t.Context().Err() == nil {
				stamp := int(w.stamps.Add(1))
				w.perform(client, draw(random, stamp), random.IntN(2), random.IntN(8) == 0)
			}
		})
	}
	w.t.Cleanup(running.Wait)
	return func() {
		stopped.Store(true)
		running.Wait()
	}
}

// phase returns once each replica that is up has served enough new operations of every kind.
func (w *workload) phase(name string) {
	w.t.Helper()
	w.mutex.Lock()
	w.served, w.phaseBegan = [2]map[string]int{{}, {}}, w.now()
	w.mutex.Unlock()
	eventually(w.t, func() error {
		if w.t.Failed() {
			w.t.Fatal(name)
		}
		w.mutex.Lock()
		defer w.mutex.Unlock()
		for i, served := range w.served {
			complete := 0
			for _, count := range served {
				complete += min(1, count / *perPhase)
			}
			if complete < kinds && w.replicas[i].Load() != nil {
				return fmt.Errorf("%s, replica %d served only %v", name, i, served)
			}
		}
		return nil
	})
}

// perform adds an operation to the history. To repeat a write is to act as if its reply had been lost.
func (w *workload) perform(client int, op *operation, first int, repeat bool) {
	called := w.now()
	key := fmt.Sprint(client, "-", called)
	reply, responder := w.untilAnswered(op, key, first)
	returned := w.now()
	if reply.Header.Get("Idempotent-Replayed") != "" {
		w.replays.Add(1)
	}
	if repeat && op.isWrite && reply.Status == http.StatusOK {
		again, _ := w.untilAnswered(op, key, 1-responder)
		if op.outcome(again) != op.outcome(reply) && !w.t.Failed() {
			w.t.Errorf("%s %s got %s, and then %s", op.route, op.body, reply.Body, again.Body)
		}
	}
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.history = append(w.history, porcupine.Operation{
		ClientId: client, Input: op, Call: called, Output: op.outcome(reply), Return: returned,
	})
	if reply.Status == http.StatusOK && called > w.phaseBegan {
		w.served[responder][op.kind]++
	}
}

// untilAnswered tries the replicas in turn.
func (w *workload) untilAnswered(op *operation, key string, first int) (reply enginetest.Reply, responder int) {
	ctx, cancel := context.WithTimeout(w.t.Context(), 2*time.Minute)
	defer cancel()
	for responder = first; ctx.Err() == nil; responder = 1 - responder {
		if r := w.replicas[responder].Load(); r != nil {
			var err error
			reply, err = r.try(op.route, op.body, keyHeader, key)
			if err == nil && !isUnavailable(reply) {
				if reply.Status >= http.StatusInternalServerError || read(reply.Body).Result.IsError {
					w.t.Errorf("%s %s: got %d %s", op.route, op.body, reply.Status, reply.Body)
				}
				return reply, responder
			}
			w.failures.Add(1)
		}
		if responder != first {
			time.Sleep(20 * time.Millisecond)
		}
	}
	w.t.Errorf("%s %s got no answer: %d %s", op.route, op.body, reply.Status, reply.Body)
	return reply, responder
}

// isUnavailable covers MCP too, where a tool's failure has the status 200.
func isUnavailable(reply enginetest.Reply) bool {
	got := read(reply.Body)
	toolLacksDatabase := got.Result.IsError && strings.Contains(got.toolText(), "database")
	return reply.Status == http.StatusServiceUnavailable || toolLacksDatabase
}

// readEverything reads from both replicas, so that a lost write cannot go unseen.
func (w *workload) readEverything() {
	for i := range w.replicas {
		for note := range int(w.stamps.Load())/stampsPerNote + 2 {
			w.perform(0, findNote(note), i, false)
		}
		w.perform(0, listAll(), i, false)
	}
	w.perform(0, put(0, version{stamp: int(w.stamps.Add(1))}), 1, false)
	w.perform(0, listAll(), 0, false)
}
