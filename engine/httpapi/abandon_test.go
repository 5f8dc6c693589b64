package httpapi

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
)

// An impatientClient leaves once its request has asked so many times whether it is still there.
type impatientClient struct {
	context.Context
	patience, asked atomic.Int64
}

func (c *impatientClient) Err() error {
	if c.asked.Add(1) > c.patience.Load() {
		return context.Canceled
	}
	return nil
}

func TestLongWorkStopsWhenItsClientHasGone(t *testing.T) {
	const documents, patience = 4000, 60
	a := newAPI(t)
	for first := 0; first < documents; first += 1000 {
		items := make([]string, 1000)
		for i := range items {
			items[i] = fmt.Sprintf(`{"id":"%d","text":"word","vector":[1,%[1]d],"metadata":{"n":%[1]d}}`, first+i)
		}
		a.gives(batch, "["+strings.Join(items, ",")+"]", `{"added":1000}`)
	}
	// Each range passes every document. So the $not passes none, but a part of its answer would pass some.
	ranges := strings.Repeat(`{"n":{"$gte":0}},`, 100)
	heavy := `"filter":{"$not":{"$and":[` + strings.TrimSuffix(ranges, ",") + `]}}`

	for _, c := range []struct{ route, body string }{
		{query, `{"query_vector":[1,0],"index":"exact"}`},
		{query, `{"query_vector":[1,0],` + heavy + `}`},
		{"POST /api/v1/recall", `{"query":"word","query_vector":[1,0],` + heavy + `}`},
		{"POST /api/v1/search", `{"query":"word",` + heavy + `}`},
		{"POST /api/v1/documents/list", `{` + heavy + `}`},
		{"POST /api/v1/documents/count", `{` + heavy + `}`},
		{"POST /api/v1/documents/aggregate", `{"value_counts":["n"],` + heavy + `}`},
		{"POST /api/v1/documents/patch", `{"set":{"n":-1},` + heavy + `}`},
		{"POST /api/v1/documents/delete", `{` + heavy + `}`},
		{"POST /api/v1/documents/write", `{"put":[{"id":"new","vector":[1,0]}],"delete":{` + heavy + `}}`},
	} {
		client := &impatientClient{Context: context.Background()}
		client.patience.Store(patience)
		method, path, _ := strings.Cut(c.route, " ")
		request := httptest.NewRequestWithContext(client, method, path, strings.NewReader(c.body))
		request.Header = a.header
		reply := httptest.NewRecorder()
		a.server.ServeHTTP(reply, request)
		if asked := client.asked.Load(); reply.Code != http.StatusRequestTimeout || asked > patience+10 {
			t.Errorf("%s: %d %.200s, after %d steps", c.route, reply.Code, reply.Body, asked)
		}
		a.gives("POST /api/v1/documents/count", `{}`, fmt.Sprintf(`{"count":%d}`, documents))
	}
}
