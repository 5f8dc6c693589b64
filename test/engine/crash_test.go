package engine

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/wire"
)

var (
	rounds = flag.Int("rounds", 10, "times that the crash test kills the server")
	seed   = flag.Uint64("seed", 1, "seed of the crash test's writes and kills")
)

// An operation is a write, and what it does if it takes effect.
type operation struct {
	route   string
	body    any
	deletes []string
	puts    []document
	// key is its Idempotency-Key, if it has one, and answer the reply that it got.
	key    string
	answer []byte
	// run, unless it is empty, keeps what the operation replaces or deletes.
	run string
}

func (o operation) apply(c contents) contents {
	for _, id := range o.deletes {
		delete(c, id)
	}
	return c.put(o.puts...)
}

func (o operation) send(c caller) (reply, error) {
	var headers []string
	if o.key != "" {
		headers = append(headers, wire.IdempotencyKeyHeader, o.key)
	}
	if o.run != "" {
		headers = append(headers, wire.RunHeader, o.run, wire.HistoryHeader, wire.HistoryKeep)
	}
	return c.send(o.route, o.body, headers...)
}

// A writer has ids of its own and one request at a time, so after a kill only that request is in doubt.
type writer struct {
	caller
	name   string
	random *rand.Rand
	serial int
	held   contents
	// acknowledged holds this round's operations.
	acknowledged []operation
	inDoubt      operation
	// If the writer keepsHistory, this round's operations are the run runID, which began with heldBefore.
	keepsHistory bool
	runID        string
	heldBefore   contents
}

func (w *writer) next() (o operation) {
	w.serial++
	stamp := fmt.Sprintf("%s-%d", w.name, w.serial)
	documents := generate(2+w.random.IntN(20), func(int) document {
		id := fmt.Sprint(w.name, "-", w.random.IntN(100))
		return w.document(id, strings.Repeat(stamp+" ", 1<<w.random.IntN(10)), object{"writer": w.name, "stamp": stamp})
	})
	ids := slices.Sorted(maps.Keys(w.held))
	w.random.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
	chosen := ids[:min(len(ids), 1+w.random.IntN(10))]
	switch kind := w.random.IntN(6); {
	case kind == 0 || len(chosen) == 0:
		o = operation{route: putBatch, body: documents, puts: documents}
	case kind == 1:
		o = operation{route: putOne, body: documents[0], puts: documents[:1]}
	case kind == 2:
		o = operation{route: deleteOne + chosen[0], deletes: chosen[:1]}
	case kind == 3:
		o = operation{route: deleteMany, body: object{"document_ids": chosen}, deletes: chosen}
	case kind == 4:
		body := object{"delete": object{"document_ids": chosen}, "put": documents}
		o = operation{route: write, body: body, deletes: chosen, puts: documents}
	default:
		body := object{"document_ids": chosen, "set": object{"writer": w.name}, "unset": []string{"stamp"}}
		o = operation{route: patch, body: body}
		for _, id := range chosen {
			o.puts = append(o.puts, w.document(id, w.held[id].Text, object{"writer": w.name}))
		}
	}
	if w.random.IntN(3) > 0 {
		o.key = stamp
	}
	o.run = w.runID
	return o
}

// run writes until the server is gone. After each acknowledged write it signals progress, if anyone is listening.
func (w *writer) run(progress chan<- struct{}) error {
	w.acknowledged = nil
	if w.keepsHistory {
		w.runID, w.heldBefore = fmt.Sprint(w.name, "-", w.serial), maps.Clone(w.held)
	}
	for {
		o := w.next()
		r, err := o.send(w.caller)
		if errors.Is(err, errNoReply) {
			w.inDoubt = o
			return nil
		}
		if err != nil {
			return err
		}
		o.answer = r.Body
		o.apply(w.held)
		w.acknowledged = append(w.acknowledged, o)
		select {
		case progress <- struct{}{}:
		default:
		}
	}
}

// check compares the restarted server with what was acknowledged, before and after retries.
func (w *writer) check(t *testing.T, counts map[string]int) {
	own := object{"writer": w.name}
	found := w.read(t, own)
	after := w.inDoubt.apply(maps.Clone(w.held))
	diffBefore, diffAfter := found.compare(w.held), found.compare(after)
	if diffBefore != nil && diffAfter != nil {
		t.Fatalf("%s is in neither state around %s\nbefore: %v\nafter: %v",
			w.name, w.inDoubt.route, diffBefore, diffAfter)
	}
	if diffBefore != nil {
		counts["committed but unanswered"]++
	}
	w.held = found
	if w.inDoubt.key != "" {
		r, err := w.inDoubt.send(w.caller)
		must(t, err)
		// A patch can change nothing, and is then in both states.
		replayed := r.Header.Get(wire.ReplayedHeader) == "true"
		if (replayed && diffAfter != nil) || (!replayed && diffBefore != nil) {
			t.Fatalf("the idempotency record of %s did not commit with its write: replayed is %t",
				w.inDoubt.key, replayed)
		}
		w.held = after
		counts["retried in doubt"]++
	}
	// In this order, a retry that took effect again would undo a later write.
	for _, o := range slices.Backward(w.acknowledged[max(0, len(w.acknowledged)-8):]) {
		if o.key == "" {
			continue
		}
		r, err := o.send(w.caller)
		if err != nil || r.Header.Get(wire.ReplayedHeader) != "true" || !bytes.Equal(r.Body, o.answer) {
			t.Fatalf("retrying %s: got %s (%v), want a replay of %s", o.key, r.Body, err, o.answer)
		}
		counts["replayed"]++
	}
	must(t, w.read(t, own).compare(w.held))
	counts["acknowledged"] += len(w.acknowledged)
	if w.keepsHistory && w.held.compare(w.heldBefore) != nil {
		w.checkRevert(t)
		counts["reverted"]++
	}
}

// checkRevert shows that history has exactly the writes that survived the kill. It then reverts the revert.
func (w *writer) checkRevert(t *testing.T) {
	own, undo := object{"writer": w.name}, "undo-"+w.runID
	w.ok(t, revert, object{"run": w.runID}, wire.RunHeader, undo)
	must(t, w.read(t, own).compare(w.heldBefore))
	w.ok(t, revert, object{"run": undo})
	must(t, w.read(t, own).compare(w.held))
}

// fragmentStore replaces the bulk of a store and deletes every other record of it, which gives the scrub
// much to do. It returns what is left, and the first and last texts that are to be erased.
func fragmentStore(t *testing.T, c caller, round int) (left contents, first, last string) {
	mark := func(i int) string { return fmt.Sprintf("<%d/%d>", round, i) }
	documents := generate(1000, func(i int) document {
		metadata := object{"writer": "bulk", "odd": i%2 == 1}
		return c.document(fmt.Sprint("bulk-", round, "-", i), strings.Repeat(mark(i), 800), metadata)
	})
	c.ok(t, write, object{"delete": object{"filter": object{"writer": "bulk"}}, "put": documents})
	c.ok(t, deleteMany, object{"filter": object{"odd": true}})
	return contents{}.put(generate(500, func(i int) document { return documents[2*i] })...), mark(1), mark(999)
}

func TestAKillLosesNoAcknowledgedWriteAndKeepsNoHalfOfOne(t *testing.T) {
	t.Parallel()
	const midScrub = "kills with the scrub part done"
	s := start(t, 8)
	random := rand.New(rand.NewPCG(*seed, 0))
	writers := generate(6, func(i int) *writer {
		return &writer{
			caller: s.as([]string{"a", "a", "b"}[i%3]),
			name:   fmt.Sprint("w", i),
			random: rand.New(rand.NewPCG(*seed, uint64(i+1))),
			held:   contents{},
			// The first two share a tenant, so one's erasing runs beside the other's history.
			keepsHistory: i%2 == 1,
		}
	})
	counts := map[string]int{}
	bulk := contents{}
	// Where a kill lands is up to the scheduler, so rounds go on until one has cut a scrub short.
	for round := 0; round < *rounds || counts[midScrub] == 0; round++ {
		if round > *rounds+100 {
			t.Fatal("no kill landed in a scrub")
		}
		var first, last string
		if round%3 == 1 {
			bulk, first, last = fragmentStore(t, s.as("a"), round)
		}
		killUnder(t, s, writers, func(progress <-chan struct{}) {
			if first != "" {
				pauseOnceErased(t, s, first)
				return
			}
			for range random.IntN(150) {
				<-progress
			}
			time.Sleep(time.Duration(random.IntN(5000)) * time.Microsecond)
		})
		if last != "" && s.checkNoFileHas(t, last) != nil {
			counts[midScrub]++
		}
		s.start(t)
		for _, w := range writers {
			w.check(t, counts)
		}
		must(t, s.as("a").read(t, object{"writer": "bulk"}).compare(bulk))
		counts["kills"]++
	}
	t.Logf("seed %d: %v", *seed, counts)
}

// pauseOnceErased leaves the server paused as soon as the text is gone from its files. The server is also paused
// while the files are read, since reading them can take longer than the whole scrub.
func pauseOnceErased(t *testing.T, s *server, text string) {
	eventually(t, func() error {
		must(t, syscall.Kill(s.PID(), syscall.SIGCONT))
		time.Sleep(3 * time.Millisecond)
		s.Pause(t)
		return s.checkNoFileHas(t, text)
	})
}

// killUnder runs the writers, and kills the server when wait returns.
func killUnder(t *testing.T, s *server, writers []*writer, wait func(progress <-chan struct{})) {
	var running sync.WaitGroup
	progress := make(chan struct{})
	for _, w := range writers {
		running.Go(func() {
			if err := w.run(progress); err != nil {
				t.Error(err)
			}
		})
	}
	go func() { running.Wait(); close(progress) }()
	defer running.Wait()
	defer s.kill()
	wait(progress)
	if err := s.Stop(syscall.SIGKILL); !strings.Contains(fmt.Sprint(err), "killed") {
		t.Errorf("the server ended by itself: %v\n%s", err, s.Log(t))
	}
}
