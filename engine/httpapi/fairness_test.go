package httpapi

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/test/enginetest"
)

// stalledWriter is a client that does not read its reply until resume is closed.
type stalledWriter struct {
	*httptest.ResponseRecorder
	stalled chan<- struct{}
	resume  <-chan struct{}
}

func (w *stalledWriter) Write(data []byte) (int, error) {
	if w.stalled != nil {
		w.stalled <- struct{}{}
		w.stalled = nil
		<-w.resume
	}
	return w.ResponseRecorder.Write(data)
}

func TestStalledClientsBlockNoOtherTenant(t *testing.T) {
	// With a queue timeout of zero, any wait for memory is a 503.
	a := newAPI(t, func(c *Config) { c.Memory, c.QueueTimeout = budget.Divide(64<<20), 0 })
	var documents []string
	for i := range 20 {
		documents = append(documents,
			fmt.Sprintf(`{"id": "%d", "vector": [1, 0], "text": %q}`, i, strings.Repeat("x", 60<<10)))
	}
	bulk := "[" + strings.Join(documents, ",") + "]"
	a.gives(batch, bulk, `{"added":20}`)

	stalled, resume, ended := make(chan struct{}), make(chan struct{}), make(chan struct{})
	stall := func(path string, body io.Reader) {
		request := httptest.NewRequest(http.MethodPost, "/api/v1/documents/"+path, body)
		request.Header = a.header
		a.server.ServeHTTP(&stalledWriter{httptest.NewRecorder(), stalled, resume}, request)
		ended <- struct{}{}
	}
	upload, sender := io.Pipe()
	go stall("batch", upload)
	_, err := io.WriteString(sender, bulk[:100<<10])
	enginetest.Must(t, err)
	const readers = 20
	for i := range readers {
		go stall("list", strings.NewReader(fmt.Sprintf(`{"limit": %d, "include": ["text"]}`, 1+i%2*19)))
		<-stalled
	}

	other := a.as(otherKey)
	other.gives(batch, bulk, `{"added":20}`)
	for route, body := range map[string]string{query: `{"query_vector": [1, 0]}`, list: `{"include": ["text"]}`} {
		if reply := other.send(route, body); reply.Code != http.StatusOK {
			t.Errorf("%s: %d %s", route, reply.Code, reply.Body)
		}
	}
	a.refuses(batch, bulk, 503, "server_busy", "try again")

	close(resume)
	enginetest.Must(t, sender.Close())
	<-stalled
	for range readers + 1 {
		<-ended
	}
	a.gives(batch, bulk, `{"added":20}`)
}
