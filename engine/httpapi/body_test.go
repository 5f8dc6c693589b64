package httpapi

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"crewmemory.dev/warm-operator/test/enginetest"
)

func TestScanIgnoresWhatIsInStringsWhereverReadsEnd(t *testing.T) {
	piece := rapid.SampledFrom([]string{`\\`, `\"`, `\n`, `a`, `:`, `{`, `[`, `]`, `}`})
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOf(piece).Draw(t, "text"), "")
		var b body
		for data := fmt.Appendf(nil, `{"%s":["%[1]s",{"a":"%[1]s"}],"":1}`, text); len(data) > 0; {
			n := rapid.IntRange(0, len(data)).Draw(t, "read")
			b.scan(data[:n])
			data = data[n:]
		}
		if b.members != 3 || b.deepest != 3 || b.depth != 0 || b.inString {
			t.Fatalf("got %+v", b)
		}
	})
}

func TestBase64MayEscapeItsSlashesButNotBreakItsLines(t *testing.T) {
	a := newAPI(t)
	a.gives(batch, `[{"id": "a", "vector": "AACAPwAAAAA="}]`, `{"added":1}`)
	a.gives(query, `{"query_vector": "\/\/9\u002fPwAAAAA="}`, `{"matches":[{"id":"a","text":"","metadata":{},"score":1}]}`)
	a.refuses(query, `{"query_vector": "AACAPwAA\nAAA="}`, http.StatusUnprocessableEntity, "invalid_request", "base64")
}

func TestAShortReplyHasItsLengthAndALongOneIsStreamed(t *testing.T) {
	a := newAPI(t)
	server := httptest.NewServer(a.server)
	defer server.Close()
	for _, size := range []int{shortReply / 4, shortReply - 100, shortReply, 2 * shortReply} {
		text := strings.Repeat("x", size)
		a.gives(batch, `[{"id": "a", "vector": [1, 0], "text": "`+text+`"}]`, `{"added":1}`)
		request, err := http.NewRequest(http.MethodPost, server.URL+"/api/v1/query", strings.NewReader(`{"query_vector": [1, 0]}`))
		enginetest.Must(t, err)
		request.Header = a.header
		reply, err := server.Client().Do(request)
		enginetest.Must(t, err)
		content, err := io.ReadAll(reply.Body)
		enginetest.Must(t, err)
		enginetest.Must(t, reply.Body.Close())
		isWhole := string(content) == `{"matches":[{"id":"a","text":"`+text+`","metadata":{},"score":1}]}`
		if !isWhole || (reply.ContentLength > 0) != (size < shortReply) {
			t.Errorf("a text of %d bytes: got %d bytes, with a Content-Length of %d", size, len(content), reply.ContentLength)
		}
	}
}
