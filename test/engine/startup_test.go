package engine

import (
	"net/http"
	"syscall"
	"testing"
)

func TestASecondServerWaitsAndTakesOverAfterAKill(t *testing.T) {
	t.Parallel()
	first := start(t, 2)
	documents := times(2, func(i int) document { return first.document(string(rune('a'+i)), "kept", object{}) })
	first.as("a").ok(t, putOne, documents[0])
	second := startIn(t, first.data, 2)
	first.as("a").ok(t, putOne, documents[1])
	// A paused server keeps its lock, and any change to the files is then another's.
	first.Pause(t)
	before := files(t, first.data)

	// The third shows a whole start, and a stop, during the wait.
	for _, s := range []*server{second, startIn(t, first.data, 2)} {
		waiting := s.as("a")
		s.AwaitLog(t, "holds the lock")
		waiting.ok(t, "GET /healthz", nil)
		waiting.ok(t, "GET /metrics", nil)
		waiting.refused(t, "GET /readyz", nil, http.StatusServiceUnavailable, "holds the lock")
		waiting.refused(t, query, object{"query_vector": documents[0].Vector}, http.StatusServiceUnavailable, "not_ready")
		waiting.refused(t, putOne, s.document("c", "", object{}), http.StatusServiceUnavailable, "not_ready")
		waiting.refused(t, erase+"a", nil, http.StatusServiceUnavailable, "not_ready")
		if s != second {
			must(t, s.Stop(syscall.SIGTERM))
		}
	}
	unchanged(t, before, files(t, first.data))

	first.kill()
	eventually(t, func() error {
		second.as("a").ok(t, "GET /healthz", nil)
		_, err := second.as("a").send("GET /readyz", nil)
		return err
	})
	second.as("a").holds(t, contents{}.put(documents...))
	must(t, second.Stop(syscall.SIGTERM))
}
