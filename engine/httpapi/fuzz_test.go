package httpapi

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"crewmemory.dev/warm-operator/engine/archive"
	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/enginetest"
)

var fuzzSeeds = []struct{ path, body string }{
	{"documents",
		`{"id":"é/\u0061","text":" <\u0000\ud83d\ude00>\n",` +
			`"metadata":{"n": 1.0,"\u0061":[-0,1E999,12345678901234567890]},"vector":[0.1,-2]}`},
	{"documents", `{"id":"a","text":null,"metadata":null,"vector":"AACAPwAAAEA=","unknown":1}`},
	{"documents", `{"id":"a","text":"\ud800","vector":[1,0]}`},
	{"documents", `{"id":"a","metadata":{"k":` + strings.Repeat("[", wire.MaxNesting)},
	{"documents/batch",
		`[{"id":"c","vector":[1e300,-1e299]},{"id":"d","vector":[0,0]},{"id":"d","text":"last","vector":[1e-300,0]}]`},
	{"documents/batch", `[{"id":"c","vector":[1,0]},{"id":"hms:d","vector":[1]}]`},
	{"documents/write", `{"delete":{"filter":{"n":{"$gte":1}}},"put":[{"id":"a","metadata":{"k":{}},"vector":[1,0]}]}`},
	{"documents/write", `{"delete":{"all":true},"put":[{"id":"c","vector":"AADAfwAAAAA="}]}`},
	{"documents/write",
		`{"require_ids":["a","b"],"delete":{"filter":{"n":{"$equiv":true}}},"put":[{"id":"b","vector":[1,0]}]}`},
	{"documents/write", `{"require_ids":["a","absent"],"delete":{"all":true}}`},
	{"documents/touch", `{"document_ids":["a","absent"],"filter":{"n":1},"set":{"at":"2026-01-02T03:04:05Z"}}`},
	{"documents/patch", `{"document_ids":["a","absent"],"set":{"n":1e0},"unset":["tags"]}`},
	{"documents/delete", `{"filter":{"$or":[{"tags":"x"},{"$not":{"n":{"$exists":true}}}]},"dry_run":true}`},
	{"documents/delete", `{"filter":{"$and":[]}}`},
	{"documents/list",
		`{"sort":{"key":"at","order":"desc"},"after":"Ag~a","offset":1,"limit":1,` +
			`"include":["vector"],"vector_encoding":"base64"}`},
	{"documents/fetch", `{"document_ids":["b","absent","b"],"include":["text"]}`},
	{"documents/count", `{"filter":{"at":{"$lt":"2026-03-01T05:30+05:30","$nin":[null]}}}`},
	{"documents/aggregate", `{"children":{"key":"at","parent":"/a//b"}}`},
	{"documents/aggregate", `{"document_ids":["a","b"],"value_counts":["tags","n"],"min_max":["at","absent"]}`},
	{"query", `{"query_vector":[1,0],"top_k":2,"filter":{"tags":{"$in":["x",1]}},"index":"exact","ef":8}`},
	{"query", `{"query_vector":[1,0],"after":{"score":1,"id":""},"filter":{"tags":{"$equiv":["x",1.0]}}}`},
	{"recall", `{"query":"red Fox v1.2","query_vector":[1,0],"min_cosine":0,"explain":true,` +
		`"time":{"key":"at","weight":1,"half_life_days":2},"number":{"key":"n"}}`},
	{"search", `{"query":"red 記憶","top_k":2,"include":["text","metadata"]}`},
	{"index/maintain", `{ }`},
	{"notes/delete", `{"ids":[1,-1,9223372036854775807],"projects":["p",""],"dry_run":true}`},
	{"notes/delete", `{"all":true}`},
	{"revert", `{"run":"a","force":true}`},
	{"revert", `{"run":"absent","dry_run":true}`},
	{"revert", `{"since":"2026-03-01T05:30:00+05:30","dry_run":true}`},
	{"revert", `{"since":"0001-01-01T00:00:00Z"}`},
	{"revert", `{"since":"9999-12-31T23:59:59.999999999Z"}`},
	{"users/forget", `{"user":"\u0000/\ud83d\ude00","dry_run":true}`},
	{"users/forget", `{"user":"","user_digest":"0123456789abcdef0123456789abcdef"}`},
}

var withDryRun = []string{"documents/delete", "revert", "users/forget"}

// FuzzRequest sends any body to any route of the API. The name goes in the path, or else is a cursor.
func FuzzRequest(f *testing.F) {
	// One server is far faster than one for each input, so each input leaves it as it was.
	a := newAPI(f)
	isOutsideAPI := func(r route) bool { return !strings.HasPrefix(r.path, "/api/") }
	choices := slices.DeleteFunc(slices.Clone(a.server.routes), isOutsideAPI)
	for i, r := range choices {
		f.Add(uint8(i), "a", "")
		f.Add(uint8(i), "1", "")
		for _, seed := range fuzzSeeds {
			if r.method == post && r.path == "/api/v1/"+seed.path {
				f.Add(uint8(i), "", seed.body)
			}
		}
	}
	wildcard := regexp.MustCompile(`\{\w+\}`)
	reset := func() string {
		a.with(wire.RunHeader, "a").send("POST /api/v1/documents/write", `{"delete":{"all":true},"put":[
			{"id":"a","text":"red fox","metadata":{"n":1,"tags":["x",1],"at":"2026-03-01"},"vector":[1,0]},
			{"id":"b","text":"記憶","metadata":{"n":2.5,"at":"soon"},"vector":[0,1]}]}`)
		return a.everyDocument()
	}
	before := reset()
	if !strings.Contains(before, "red fox") {
		f.Fatal(before)
	}
	f.Fuzz(func(t *testing.T, choice uint8, name, body string) {
		r := choices[int(choice)%len(choices)]
		path := wildcard.ReplaceAllLiteralString(r.path, url.PathEscape(name))
		if r.method == http.MethodGet && path == r.path {
			path += "?" + cursorParameter(path) + "=" + url.QueryEscape(name)
		}
		reply := a.send(r.method+" "+path, body)
		after := a.everyDocument()
		if after != before {
			defer reset()
		}
		t.Logf("%s %s: %d %s", r.method, path, reply.Code, reply.Body)
		if r.path == "/api/v1/export" && reply.Code == http.StatusOK {
			checkExport(t, reply.Body)
		} else {
			checkWellFormed(t, reply)
		}

		var options struct {
			DryRun bool `json:"dry_run"`
		}
		_ = json.Unmarshal([]byte(body), &options) // most bodies have no such field
		isDryRun := options.DryRun && slices.Contains(withDryRun, strings.TrimPrefix(r.path, "/api/v1/"))
		if (reply.Code != http.StatusOK || r.scope == auth.Read || isDryRun) && after != before {
			t.Fatalf("the documents have changed to %s", after)
		}
		if reply.Code == http.StatusOK && r.method == post {
			checkStored(t, documentsSent(t, r.path, body), after)
		}
	})
}

func cursorParameter(path string) string {
	if path == "/api/v1/runs" {
		return "cursor"
	}
	return "after"
}

func (a api) everyDocument() string {
	return a.send("POST /api/v1/documents/list", `{"include":["text","vector"],"limit":1000}`).Body.String()
}

func checkExport(t *testing.T, file io.Reader) {
	reader, err := archive.NewReader(file)
	for err == nil {
		_, err = reader.NextRecord()
	}
	if !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
}

func checkWellFormed(t *testing.T, reply *httptest.ResponseRecorder) {
	body, contentType := jsontext.Value(reply.Body.Bytes()), reply.Header().Get("Content-Type")
	if reply.Code == http.StatusOK {
		if contentType != "application/json" || body.Kind() != '{' || !body.IsValid() {
			t.Fatal("the reply is not a JSON object")
		}
		return
	}
	var p wire.Problem
	enginetest.Must(t, json.Unmarshal(body, &p, json.RejectUnknownMembers(true)))
	if reply.Code/100 != 4 && reply.Code != http.StatusNotImplemented {
		t.Fatal("the status does not blame the request")
	}
	if contentType != "application/problem+json" || p.Status != reply.Code || p.Code == "" || p.Detail == "" ||
		p.Summary != (wire.ProblemSummary{Code: p.Code, Message: p.Detail}) ||
		p.RequestID != reply.Header().Get(wire.RequestIDHeader) {
		t.Fatal("the problem is malformed")
	}
}

// A plainDocument is decoded without the server's own types.
type plainDocument struct {
	ID       string         `json:"id"`
	Text     string         `json:"text"`
	Metadata jsontext.Value `json:"metadata"`
	Vector   jsontext.Value `json:"vector"`
}

func documentsSent(t *testing.T, path, body string) []plainDocument {
	switch path {
	case "/api/v1/documents":
		body = `{"put":[` + body + `]}`
	case "/api/v1/documents/batch":
		body = `{"put":` + body + `}`
	case "/api/v1/documents/write":
	default:
		return nil
	}
	var change struct {
		Put []plainDocument `json:"put"`
	}
	enginetest.Must(t, json.Unmarshal([]byte(body), &change))
	return change.Put
}

func checkStored(t *testing.T, sent []plainDocument, listing string) {
	var page struct {
		Documents []plainDocument `json:"documents"`
	}
	enginetest.Must(t, json.Unmarshal([]byte(listing), &page))
	stored, last := map[string]plainDocument{}, map[string]plainDocument{}
	for _, d := range page.Documents {
		stored[d.ID] = d
	}
	for _, d := range sent {
		last[d.ID] = d
	}
	for id, want := range last {
		got, found := stored[id]
		if want.Metadata.Kind() != '{' {
			want.Metadata = jsontext.Value("{}")
		}
		var vector [2]float32
		if !found || got.Text != want.Text || !slices.Equal(jsonTokens(got.Metadata), jsonTokens(want.Metadata)) ||
			json.Unmarshal(got.Vector, &vector) != nil || vector != keptVector(t, want.Vector) {
			t.Errorf("sent %s\nread %s", want, got)
		}
	}
}

// jsonTokens keeps the order of members and the spelling of numbers, but not that of strings.
func jsonTokens(source jsontext.Value) (tokens []string) {
	decoder := jsontext.NewDecoder(bytes.NewReader(source))
	for token, err := decoder.ReadToken(); err == nil; token, err = decoder.ReadToken() {
		tokens = append(tokens, token.Kind().String()+token.String())
	}
	return tokens
}

// keptVector converts a vector to float32. Of one outside that range, only the direction is kept.
func keptVector(t *testing.T, source jsontext.Value) (vector [2]float32) {
	if data := []byte{}; json.Unmarshal(source, &data) == nil {
		enginetest.Must(t, binary.Read(bytes.NewReader(data), binary.LittleEndian, &vector))
		return vector
	}
	var numbers [2]float64
	enginetest.Must(t, json.Unmarshal(source, &numbers))
	scale := max(math.Abs(numbers[0]), math.Abs(numbers[1]))
	if scale == 0 || (1e-30 <= scale && scale <= math.MaxFloat32) {
		scale = 1
	}
	return [2]float32{float32(numbers[0] / scale), float32(numbers[1] / scale)}
}
