package httpapi

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"crewmemory.dev/warm-operator/engine/httpapi/reply"
	"crewmemory.dev/warm-operator/test/enginetest"
)

func TestBase64MayEscapeItsSlashesButNotBreakItsLines(t *testing.T) {
	a := newAPI(t)
	a.gives(batch, `[{"id": "a", "vector": "AACAPwAAAAA="}]`, `{"added":1}`)
	a.gives(query, `{"query_vector": "\/\/9\u002fPwAAAAA="}`,
		`{"matches":[{"id":"a","text":"","metadata":{},"score":1}]}`)
	a.refuses(query, `{"query_vector": "AACAPwAA\nAAA="}`, http.StatusUnprocessableEntity, "invalid_request", "base64")
}

func TestAShortReplyHasItsLengthAndALongOneIsStreamed(t *testing.T) {
	a := newAPI(t)
	const shortReply = reply.BufferBytes
	server := httptest.NewServer(a.server)
	defer server.Close()
	for _, size := range []int{shortReply / 4, shortReply - 100, shortReply, 2 * shortReply} {
		text := strings.Repeat("x", size)
		a.gives(batch, `[{"id": "a", "vector": [1, 0], "text": "`+text+`"}]`, `{"added":1}`)
		request, err := http.NewRequest(http.MethodPost, server.URL+"/api/v1/query",
			strings.NewReader(`{"query_vector": [1, 0]}`))
		enginetest.Must(t, err)
		request.Header = a.header
		response, err := server.Client().Do(request)
		enginetest.Must(t, err)
		content, err := io.ReadAll(response.Body)
		enginetest.Must(t, err)
		enginetest.Must(t, response.Body.Close())
		isWhole := string(content) == `{"matches":[{"id":"a","text":"`+text+`","metadata":{},"score":1}]}`
		if !isWhole || (response.ContentLength > 0) != (size < shortReply) {
			t.Errorf("a text of %d bytes: got %d bytes, with a Content-Length of %d", size, len(content),
				response.ContentLength)
		}
	}
}
