package engine

import (
	"net/http"
	"syscall"
	"testing"
)

func TestASecondServerWaitsAndTakesOverAfterAKill(t *testing.T) {
	t.Parallel()
	first := start(t, 2)
	documents := generate(2, func(i int) document { return first.document(string(rune('a'+i)), "kept", object{}) })
	first.as("a").ok(t, putOne, documents[0])
	second := startIn(t, first.data, 2)
	first.as("a").ok(t, putOne, documents[1])
	// A paused server keeps its lock but writes nothing, so any change to the files would be another server's.
	first.Pause(t)
	before := files(t, first.data)

	// A third server shows that one can start and stop cleanly while it waits.
	for _, s := range []*server{second, startIn(t, first.data, 2)} {
		waiting := s.as("a")
		s.AwaitLog(t, "holds the lock")
		waiting.ok(t, "GET /healthz", nil)
		waiting.ok(t, "GET /metrics", nil)
		waiting.expectRefused(t, "GET /readyz", nil, http.StatusServiceUnavailable, "holds the lock")
		nearest := object{"query_vector": documents[0].Vector}
		waiting.expectRefused(t, query, nearest, http.StatusServiceUnavailable, "not_ready")
		waiting.expectRefused(t, putOne, s.document("c", "", object{}), http.StatusServiceUnavailable, "not_ready")
		waiting.expectRefused(t, erase+"a", nil, http.StatusServiceUnavailable, "not_ready")
		if s != second {
			must(t, s.Stop(syscall.SIGTERM))
		}
	}
	expectUnchanged(t, before, files(t, first.data))

	first.kill()
	eventually(t, func() error {
		second.as("a").ok(t, "GET /healthz", nil)
		_, err := second.as("a").send("GET /readyz", nil)
		return err
	})
	second.as("a").expectContents(t, contents{}.put(documents...))
	must(t, second.Stop(syscall.SIGTERM))
}
