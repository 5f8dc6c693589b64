package httpapi

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/test/enginetest"
)

// A heapMeter is a request's context and its client. It measures the heap whenever the request asks whether
// to go on, which it does at each step of its work, and whenever it writes.
type heapMeter struct {
	context.Context
	*httptest.ResponseRecorder
	reservedBytes func() int64

	mu           sync.Mutex
	before, last runtime.MemStats
	// held is the most that was live at a step. burst is the most that was allocated, live or not, between two.
	held, burst, reserved int64
}

func (m *heapMeter) Err() error {
	m.measure()
	return nil
}

func (m *heapMeter) Write(data []byte) (int, error) {
	m.measure()
	if m.Body.Len() < 200 {
		m.Body.Write(data[:min(len(data), 200)])
	}
	return len(data), nil
}

func (m *heapMeter) measure() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.reserved = max(m.reserved, m.reservedBytes())
	var now runtime.MemStats
	runtime.ReadMemStats(&now)
	m.burst = max(m.burst, int64(now.TotalAlloc-m.last.TotalAlloc))
	m.last = now
	// A collection is slow, and cannot show a new peak unless the heap has passed the last.
	if int64(now.HeapAlloc-m.before.HeapAlloc) > m.held+max(32<<10, m.reserved/8) {
		runtime.GC()
		runtime.ReadMemStats(&m.last)
		m.held = max(m.held, int64(m.last.HeapAlloc-m.before.HeapAlloc))
	}
}

// leavesGarbage has the requests with a step that allocates much, and keeps little. A commit leaves garbage for each
// row. So does each word of a query under the race detector, which empties the pools of package regexp.
var leavesGarbage = []string{
	"patch", "delete", "delete of notes", "revert", "restoring revert", "many words", "long recall",
}

func (m *heapMeter) fits(name string) bool {
	// The allocator rounds sizes up, and each connection has some memory for its buffers.
	allowed := m.reserved*5/4 + 96<<10
	// A list that grows allocates five times its final size.
	return m.held <= allowed && (m.burst <= 5*allowed || slices.Contains(leavesGarbage, name))
}

func (a api) measured(route, body string) *heapMeter {
	m := &heapMeter{
		Context: context.Background(), ResponseRecorder: httptest.NewRecorder(),
		reservedBytes: a.server.metrics.reservedBytes,
	}
	method, path, _ := strings.Cut(route, " ")
	request := httptest.NewRequestWithContext(m, method, path, strings.NewReader(body))
	request.Header = a.overMCP().header
	enginetest.HeapBytes()
	runtime.ReadMemStats(&m.before)
	m.last = m.before
	a.server.ServeHTTP(m, request)
	return m
}

func joined(count int, item func(i int) string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = item(i)
	}
	return strings.Join(items, ",")
}

func TestEachKindOfRequestReservesWhatItTakes(t *testing.T) {
	const documents = 10000
	a := newAPI(t, func(c *Config) { c.MaxTopK, c.Memory = 1000, budget.Divide(256<<20) })
	for first := 0; first < documents; first += 1000 {
		a.inRun(fmt.Sprint("fill-", 19-first/1000)).gives(batch, "["+joined(1000, func(i int) string {
			const format = `{"id":"%d","text":"common w%d","vector":[1,%d],` +
				`"metadata":{"n":%[1]d,"odd":%[4]d,"third":%d}}`
			return fmt.Sprintf(format, first+i, i, i, i%2, i%3)
		})+"]", `{"added":1000}`)
	}
	for i := range 3 {
		selection := fmt.Sprintf(`{"filter":{"n":{"$gte":%d,"$lt":%d}}}`, 1000+1000*i, 2000+1000*i)
		a.merging(fmt.Sprint("merge-", i)).gives(remove, selection, `{"deleted":1000}`)
	}
	for i := range 20 {
		a.result(toolCall("save_memory", fmt.Sprintf(`{"project":"p","text":"common %d %s","metadata":{"k":%[2]q}}`,
			i, strings.Repeat("x", 30<<10))))
	}
	ids := joined(1000, func(i int) string { return fmt.Sprintf(`"%d"`, i) })
	words := func(count int) string { return joined(count, func(i int) string { return fmt.Sprint("w", i) }) }
	in := `{"n":{"$in":[` + strings.Repeat("1,", 1023) + `1]}}`
	manyIn := `{"$or":[` + strings.Join(slices.Repeat([]string{in}, 100), ",") + `]}`
	nested := strings.Repeat(`{"$or":[{"odd":1},{"$not":`, 40) + `{"odd":0}` + strings.Repeat(`}]}`, 40)
	const documentsAt, byWords, recall = "POST /api/v1/documents/", "POST /api/v1/search", "POST /api/v1/recall"

	// The writes come last, as they change what the others would find.
	for _, c := range []struct{ name, route, body string }{
		{"many $in", documentsAt + "count", `{"filter":` + manyIn + `}`},
		{"nested filter", documentsAt + "count", `{"filter":` + nested + `}`},
		{"long operand", documentsAt + "count", `{"filter":{"n":[` + strings.Repeat("1,", 100000) + `1]}}`},
		{"filtered words", byWords, `{"query":"common","filter":{"odd":1},"top_k":1000}`},
		{"many words", byWords, `{"query":"` + words(1500) + `"}`},
		{"exact query", query, `{"query_vector":[1,0],"index":"exact","top_k":1000,"filter":{"odd":1}}`},
		{"recall", recall, `{"query":"common","query_vector":[1,0],"top_k":1000,"explain":true}`},
		{"long recall", recall, `{"query":"` + words(10000) + `"}`},
		{"far page", list, `{"sort":{"key":"odd"},"offset":9900,"limit":1}`},
		{"full page", list, `{"sort":{"key":"n"},"limit":1000,"include":["text","vector"]}`},
		{"fetch", documentsAt + "fetch", `{"document_ids":[` + ids + `]}`},
		{"aggregate", documentsAt + "aggregate", `{"value_counts":["n"]}`},
		{"notes", "GET /api/v1/notes", ""},
		{"MCP search", postMCP, toolCall("search", `{"query":"common","limit":1000}`)},
		{"MCP timeline", postMCP, toolCall("timeline", `{"anchor":10010,"depth_before":20,"depth_after":20}`)},
		{"MCP observations", postMCP, toolCall("get_observations", `{"ids":[10001,10002,10003,10004,10005,10006]}`)},
		{"MCP save", postMCP, toolCall("save_memory", `{"project":"p","text":"`+strings.Repeat(`\u0041`, 40000)+`"}`)},
		{"runs", "GET /api/v1/runs?limit=1000", ""},
		{"run's changes", "GET /api/v1/runs/fill-19?limit=1000", ""},
		{"dry revert", revert, `{"since":"2020-01-01T00:00:00Z","dry_run":true}`},
		{"revert", revert, `{"run":"fill-1ATTEMPT"}`},
		{"restoring revert", revert, `{"run":"merge-ATTEMPT"}`},
		{"forget", forget, `{"user":"ATTEMPT"}`},
		{"patch", documentsAt + "patch", `{"document_ids":[` + ids + `],"unset":["absent"]}`},
		{"delete", remove, `{"filter":{"third":ATTEMPT}}`},
		{"delete of notes", "POST /api/v1/notes/delete", `{"all":true}`},
	} {
		// The heap is also that of background work, such as a checkpoint. So one attempt of three must fit.
		var m *heapMeter
		for attempt := 0; attempt < 3 && (m == nil || !m.fits(c.name)); attempt++ {
			m = a.measured(c.route, strings.ReplaceAll(c.body, "ATTEMPT", fmt.Sprint(attempt)))
		}
		t.Logf("%-16s reserved %5d KiB, held %5d, burst %5d", c.name, m.reserved>>10, m.held>>10, m.burst>>10)
		if m.Code != http.StatusOK || strings.Contains(m.Body.String(), `"isError":true`) {
			t.Errorf("%s: %d %s", c.name, m.Code, m.Body)
		}
		if !m.fits(c.name) {
			t.Errorf("%s takes more than it reserves", c.name)
		}
	}
}

func TestAnOffsetIsExactHoweverFar(t *testing.T) {
	a := newAPI(t)
	for first := 0; first < 3000; first += 1000 {
		a.gives(batch, "["+joined(1000, func(i int) string {
			return fmt.Sprintf(`{"id":"%04d","vector":[1,0],"metadata":{"odd":%d}}`, first+i, i%2)
		})+"]", `{"added":1000}`)
	}
	for offset, want := range map[int]string{1024: "2048", 1025: "2050", 1500: "0001", 2048: "1097", 2999: "2999"} {
		got := a.body(list, fmt.Sprintf(`{"sort":{"key":"odd"},"offset":%d,"limit":1}`, offset))
		if !strings.HasPrefix(got, `{"documents":[{"id":"`+want+`"`) {
			t.Errorf("at %d: got %s, want %s", offset, got, want)
		}
	}
}
