package enginetest

import (
	"bytes"
	"io"
	"net/http"
	"strings"
)

// client keeps a connection for each of many concurrent callers.
var client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}}

// Reply is a whole response.
type Reply struct {
	Status int
	Header http.Header
	Body   []byte
}

// Send makes a request in plain HTTP. The route is like "POST /api/v1/query", and headers are names and values in turn.
func (e *Engine) Send(route string, body []byte, headers ...string) (Reply, error) {
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequest(method, "http://"+e.Address+path, bytes.NewReader(body))
	if err != nil {
		return Reply{}, err
	}
	for i := 0; i+1 < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	response, err := client.Do(request)
	if err != nil {
		return Reply{}, err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	return Reply{Status: response.StatusCode, Header: response.Header, Body: content}, err
}
