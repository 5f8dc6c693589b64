package engine

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func TestASlowLoadFailsNoProbeAndGivesNoPartialResult(t *testing.T) {
	t.Parallel()
	s := start(t, 16)
	slow, other := s.as("slow"), s.as("other")
	documents := generate(5000, func(i int) document { return s.document(fmt.Sprint(i), "", object{}) })
	for batch := range slices.Chunk(documents, 1000) {
		slow.ok(t, putBatch, batch)
	}
	other.ok(t, putOne, documents[0])
	must(t, s.Stop(syscall.SIGTERM))

	// A lease on the store blocks whoever opens it, for as long as the test likes.
	store, err := os.Open(s.storePath("slow"))
	must(t, err)
	defer store.Close()
	_, err = unix.FcntlInt(store.Fd(), unix.F_SETLEASE, unix.F_WRLCK)
	must(t, err)
	s.start(t)
	answers := make(chan error, 1000)
	ask := func() {
		r, err := slow.send(count, object{})
		if r.Status != http.StatusServiceUnavailable && r.Count != len(documents) {
			answers <- errors.Join(err, fmt.Errorf("counted %d of %d documents", r.Count, len(documents)))
			return
		}
		answers <- nil
	}
	look := func() { answers <- slow.checkNearest(documents[len(documents)-1]) }
	go look()
	eventually(t, func() error {
		if lease, err := unix.FcntlInt(store.Fd(), unix.F_GETLEASE, 0); err != nil || lease == unix.F_WRLCK {
			return errors.Join(err, errors.New("the load has not begun"))
		}
		return nil
	})
	const rounds = 20
	for round := range rounds {
		// The later rounds meet the load while it runs.
		if round == rounds/4 {
			must(t, store.Close())
		}
		go ask()
		go look()
		other.ok(t, "GET /healthz", nil)
		other.ok(t, "GET /readyz", nil)
		must(t, other.checkNearest(documents[0]))
	}
	for range 1 + 2*rounds {
		must(t, <-answers)
	}
}
