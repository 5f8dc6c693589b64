package engine

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
)

const (
	memoryLimit = 64 << 20
	// leastCode is how much of the program's file a server needs resident, when it is short of memory.
	leastCode = 8 << 20
)

func startSmall(t *testing.T, dimension int) *server {
	return start(t, dimension, fmt.Sprint("--memory-limit-bytes=", memoryLimit))
}

// memoryKiB returns a figure from the process's status.
func memoryKiB(t *testing.T, s *server, name string) (kiB int) {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.PID()))
	must(t, err)
	_, line, _ := strings.Cut(string(status), name+":")
	_, err = fmt.Sscan(line, &kiB)
	must(t, err)
	return kiB
}

// killWithinLimit is for a server from startSmall, which should have room for more than the least of its code.
func killWithinLimit(t *testing.T, s *server) {
	t.Helper()
	killWithRoomForCode(t, s, memoryLimit, leastCode*3/2)
}

// killWithRoomForCode checks the most that the server has ever had resident, and kills it. It counts only roomForCode
// for the program's file. More is resident when nothing limits the process, but at a limit the kernel drops it first.
func killWithRoomForCode(t *testing.T, s *server, limit, roomForCode int) {
	t.Helper()
	peak := (memoryKiB(t, s, "VmHWM") - memoryKiB(t, s, "RssFile")) << 10
	t.Logf("peak resident memory without the program's file: %.1f of %d MiB", float64(peak)/(1<<20), limit>>20)
	if peak+roomForCode > limit {
		t.Error("the server went past its limit")
	}
	s.kill()
}

func words(prefix string, n int) []string {
	return generate(n, func(i int) string { return fmt.Sprint(prefix, "x", i) })
}

func manyKeys(prefix string, n int) object {
	metadata := object{}
	for i, key := range words(prefix, n) {
		metadata[key] = i
	}
	return metadata
}

// largeDocuments makes documents with large metadata, so that thousands fill the index.
// With vectors alone it would take tens of thousands.
func largeDocuments(s *server) func(int) document {
	return func(i int) document {
		return s.document(fmt.Sprint(i), "", object{"padding": fmt.Sprintf("%04000d", i)})
	}
}

func TestWhatFillsMemoryLoadsAgainWithinTheLimit(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		dimension, batch int
		metadata         func(id string) object
	}{
		"vectors":      {384, 128, func(id string) object { return object{"source": id} }},
		"tiny records": {4, 1000, func(string) object { return object{} }},
		"long arrays":  {4, 4, func(id string) object { return object{"tags": words(id, 4000)} }},
		"many keys":    {4, 2, func(id string) object { return manyKeys(id, 3000) }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startSmall(t, c.dimension)
			a := s.as("a")
			accepted := a.fill(t, "memory_full", c.batch, func(i int) document {
				id := fmt.Sprintf("d%06d", i)
				return s.document(id, "about "+id, c.metadata(id))
			})
			t.Logf("%d records were accepted", len(accepted))
			killWithinLimit(t, s)

			s.start(t)
			must(t, a.checkNearest(accepted[0]))
			a.expectContents(t, contents{}.put(accepted...))
			searchWords := func() {
				if hits := a.ok(t, search, object{"query": accepted[0].ID}).Hits; len(hits) != 1 {
					t.Errorf("searching by words found %d documents, want 1", len(hits))
				}
			}
			searchWords()
			unwanted := accepted[len(accepted)/2:]
			for batch := range slices.Chunk(unwanted, 1000) {
				ids := generate(len(batch), func(i int) string { return batch[i].ID })
				a.ok(t, deleteMany, object{"document_ids": ids})
			}
			searchWords()
			for batch := range slices.Chunk(unwanted[:len(unwanted)/2], c.batch) {
				a.ok(t, putBatch, batch)
			}
			a.ok(t, deleteMany, object{"all": true})
			killWithinLimit(t, s)
		})
	}
}

func TestTenantsThatDoNotFitTogetherAreAllServed(t *testing.T) {
	t.Parallel()
	s := startSmall(t, 1536)
	nth := largeDocuments(s)
	tenants := generate(3, func(i int) caller { return s.as(fmt.Sprint("t", i)) })
	held := generate(len(tenants), func(i int) []document { return tenants[i].fill(t, "memory_full", 64, nth) })
	visit := func(worker int) error {
		c, own := tenants[worker%len(tenants)], held[worker%len(tenants)]
		r, err := c.retry(count, object{})
		if err != nil || r.Count != len(own) {
			return fmt.Errorf("%s has %d documents (%w), want %d", c.tenant, r.Count, err, len(own))
		}
		return c.checkNearest(own[worker])
	}
	for i := range 2 * len(tenants) {
		must(t, visit(i))
	}
	inParallel(t, 3*len(tenants), visit)
	for i, c := range tenants {
		c.ok(t, deleteMany, object{"document_ids": generate(200, func(j int) string { return held[i][j].ID })})
	}
	inParallel(t, 3*len(tenants), func(worker int) error {
		_, err := tenants[worker%len(tenants)].retry(putOne, nth(-1-worker))
		return err
	})
	killWithinLimit(t, s)
}

func TestLargeBodiesAndRepliesStayWithinTheLimit(t *testing.T) {
	t.Parallel()
	s := startSmall(t, 1536)
	a := s.as("a")
	long := generate(300, func(i int) document {
		return s.document(fmt.Sprint("long", i), strings.Repeat("many words ", 5900), object{"long": true})
	})
	for batch := range slices.Chunk(long, 10) {
		a.ok(t, putBatch, batch)
	}
	a.fill(t, "memory_full", 64, largeDocuments(s))
	whole := []string{"text", "vector"}
	zeros := make([]int, 30000)
	withZeros := generate(20, func(i int) document { return s.document(fmt.Sprint(i), "", object{"zeros": zeros}) })
	wide := json.RawMessage(encode(manyKeys("", 200000)))
	requests := []request{
		{putOne, encode(object{"id": "wide", "text": "", "vector": long[0].Vector, "metadata": wide})},
		{patch, encode(object{"all": true, "set": wide})},
		{putBatch, encode(long)},
		{putBatch, encode(long[:20])},
		{putBatch, encode(withZeros)},
		{putOne, encode(object{"id": "wide", "text": "", "vector": make([]int, 1<<20)})},
		{count, encode(object{"document_ids": make([]string, 1<<20)})},
		{count, encode(object{"filter": object{"n": object{"$in": zeros}}})},
		{patch, encode(object{"filter": object{"long": true}, "set": object{"seen": true}})},
		{list, encode(object{"limit": 1000, "include": whole})},
		{list, encode(object{"limit": 1000, "include": whole, "filter": object{"long": true}})},
		{fetch, encode(object{"document_ids": generate(len(long), func(i int) string { return long[i].ID })})},
		{query, encode(object{"query_vector": long[0].Vector, "top_k": 40, "filter": object{"long": true}})},
		{search, encode(object{"query": "words", "top_k": 40, "include": []string{"text"}})},
	}
	inParallel(t, 3*len(requests), func(worker int) error {
		request := requests[worker%len(requests)]
		r, err := a.retry(request.route, request.body)
		isTooLarge := r.Status == http.StatusRequestEntityTooLarge || r.Status == http.StatusUnprocessableEntity
		if r.Code == "memory_full" || isTooLarge {
			return nil
		}
		return err
	})
	must(t, a.checkNearest(long[0]))
	killWithinLimit(t, s)
}
