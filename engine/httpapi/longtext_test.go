package httpapi

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"crewmemory.dev/warm-operator/engine/archive"
	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/test/enginetest"
)

const putOne, searchWords = "POST /api/v1/documents", "POST /api/v1/search"

// textsReply holds the documents of any route's reply.
type textsReply struct {
	Documents []textHit `json:"documents"`
	Matches   []textHit `json:"matches"`
	Hits      []textHit `json:"hits"`
	Partial   bool      `json:"partial"`
	Next      *string   `json:"next_cursor"`
}

type textHit struct {
	ID    string  `json:"id"`
	Text  string  `json:"text"`
	Score float32 `json:"score"`
}

func (a api) texts(route, body string) (reply textsReply) {
	a.t.Helper()
	enginetest.Must(a.t, json.Unmarshal([]byte(a.body(route, body)), &reply))
	return reply
}

func (r textsReply) byID() map[string]string {
	texts := map[string]string{}
	for _, hit := range slices.Concat(r.Documents, r.Matches, r.Hits) {
		texts[hit.ID] = hit.Text
	}
	return texts
}

func documentJSON(id, escapedText string) string {
	return `{"id":"` + id + `","vector":[1,0],"text":"` + escapedText + `"}`
}

func TestTheLongestTextIsTakenInAnyEscapingAndComesBack(t *testing.T) {
	a, want := newAPI(t), map[string]string{}
	longest := func(id, character, escaped string) string {
		const end = " fox"
		count := (record.MaxTextBytes - len(end)) / len(character)
		start := strings.Repeat(" ", record.MaxTextBytes-len(end)-count*len(character))
		want[id] = start + strings.Repeat(character, count) + end
		return documentJSON(id, start+strings.Repeat(escaped, count)+end)
	}
	escapedMetadata := `{"metadata":{"k":"` + strings.Repeat(`\u0061`, record.MaxMetadataBytes-len(`{"k":""}`)) + `"},`
	a.gives(putOne, escapedMetadata+longest("control", "\x01", `\u0001`)[1:], `{"added":1}`)
	a.gives(batch, "["+longest("emoji", "😀", `\ud83d\ude00`)+","+longest("plain", "a", `\u0061`)+"]", `{"added":2}`)
	a.gives(change,
		`{"put":[`+longest("mixed", "\"記\\\n<\u2028", `\"記\\\n<\u2028`)+","+documentJSON("short", "fox")+`]}`,
		`{"added":2,"deleted":0}`)
	want["short"] = "fox"

	other := a.as(otherKey)
	other.swaps(importNew, a.body(export, ""))
	for _, read := range [][2]string{
		{fetch, `{"document_ids": ["control", "short", "emoji", "plain", "mixed"]}`},
		{list, `{"include": ["text"]}`},
		{query, `{"query_vector": [1, 0], "top_k": 5}`},
		{searchWords, `{"query": "fox", "top_k": 5, "include": ["text"]}`},
	} {
		if !maps.Equal(a.texts(read[0], read[1]).byID(), want) ||
			!maps.Equal(other.texts(read[0], read[1]).byID(), want) {
			t.Errorf("%s did not give the texts as they were sent, before and after an import", read[0])
		}
	}
	got := a.body(fetch, `{"document_ids": ["plain"], "vector_encoding": "base64"}`)
	if !strings.HasSuffix(got, ` fox","vector":"AACAPwAAAAA="}],"missing":[]}`) {
		t.Errorf("the reply ends in %s", got[len(got)-80:])
	}
}

func TestOneByteMoreThanTheLongestTextIsRefused(t *testing.T) {
	const message = "text has 1048577 bytes; the limit is 1048576"
	a, text := newAPI(t), strings.Repeat("é", record.MaxTextBytes/2)+"x"
	a.refuses(putOne, documentJSON("a", strings.Repeat(`\u0001`, record.MaxTextBytes+1)),
		422, "invalid_request", message)
	a.refuses(batch, "["+documentJSON("a", text)+"]", 422, "invalid_request", message)
	a.refuses(change, `{"put":[`+documentJSON("a", text)+"]}", 422, "invalid_request", message)
	a.refuses(importNew, fileOf(t, archive.Header{}, 1, func(r *record.Record) { r.Text = text }),
		422, "invalid_request", message)
	a.refuses(importNew, fileOf(t, archive.Header{}, 1, func(r *record.Record) {
		r.Kind, r.Vector, r.Text = record.Note, nil, strings.Repeat("x", record.MaxNoteTextBytes+1)
	}), 422, "invalid_request", "text has 65537 bytes; the limit is 65536")
	a.gives(count, `{}`, `{"count":0}`)
}

func TestTheSmallestServerPagesThroughTheLongestTexts(t *testing.T) {
	a, want := newAPI(t, func(c *Config) { c.Memory = budget.Divide(48 << 20) }), map[string]string{}
	for _, id := range []string{"a", "b", "c", "d", "e"} {
		want[id] = strings.Repeat(id, record.MaxTextBytes-4) + " fox"
		a.gives(putOne, documentJSON(id, want[id]), `{"added":1}`)
	}
	a.refuses(putOne, documentJSON("f", strings.Repeat(`\u0001`, record.MaxTextBytes)),
		413, "payload_too_large", "memory limit allows 2359296 bytes of JSON")
	if info := a.body("GET /api/v1/info", ""); !strings.Contains(info, `"item_bytes":2359296,`) {
		t.Errorf("got %s", info)
	}

	listed := map[string]string{}
	for after := new(""); after != nil; {
		page := a.texts(list, fmt.Sprintf(`{"include": ["text"], "after": %q}`, *after))
		maps.Copy(listed, page.byID())
		after = page.Next
	}
	a.refuses(query, `{"query_vector": [1, 0], "top_k": 5}`, 413, "payload_too_large", "set allow_partial")
	matched := map[string]string{}
	for after, more := "null", true; more; {
		page := a.texts(query, `{"query_vector": [1, 0], "top_k": 5, "allow_partial": true, "after": `+after+`}`)
		maps.Copy(matched, page.byID())
		last := page.Matches[len(page.Matches)-1]
		after, more = fmt.Sprintf(`{"score": %v, "id": %q}`, last.Score, last.ID), page.Partial
	}
	if !maps.Equal(listed, want) || !maps.Equal(matched, want) {
		t.Errorf("%d documents were listed and %d matched; want all %d, as they were sent", len(listed), len(matched),
			len(want))
	}

	// None of these returns text, so its size must not shorten or refuse them.
	a.gives(patch, `{"all": true, "set": {"seen": true}}`, `{"patched":5}`)
	for _, read := range [][2]string{
		{all, ""}, {fetch, `{"document_ids": ["a", "b", "c", "d", "e"], "include": ["vector"]}`},
		{searchWords, `{"query": "fox", "top_k": 5}`},
	} {
		if got := a.texts(read[0], read[1]).byID(); len(got) != len(want) {
			t.Errorf("%s gave %d documents, want %d", read[0], len(got), len(want))
		}
	}
}
