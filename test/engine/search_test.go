package engine

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
)

func vectorReads(t *testing.T, c caller) (reads int) {
	t.Helper()
	_, line, _ := bytes.Cut(c.ok(t, "GET /metrics", nil).Body, []byte("\nwarm_vector_reads_total "))
	_, err := fmt.Sscan(string(line), &reads)
	must(t, err)
	return reads
}

func putDocuments(t *testing.T, c caller, count int) []document {
	documents := generate(count, func(i int) document { return c.document(fmt.Sprint(i), "", object{}) })
	for batch := range slices.Chunk(documents, 64) {
		c.ok(t, putBatch, batch)
	}
	return documents
}

func TestOnlyAnExactSearchReadsEveryVector(t *testing.T) {
	t.Parallel()
	// The cache has room for under half of them.
	const held = 4000
	const leastMemory = "--memory-limit-bytes=50331648"
	s := start(t, 1536, leastMemory)
	a := s.as("a")
	wanted := putDocuments(t, a, held)[held-1]
	for flag, isExact := range map[string]map[any]bool{
		"auto":  {nil: false, "auto": false, "exact": true},
		"exact": {nil: true, "auto": false, "exact": true},
	} {
		must(t, s.Stop(syscall.SIGTERM))
		s.flags = []string{leastMemory, "--query-index=" + flag}
		s.start(t)
		for index, want := range isExact {
			before := vectorReads(t, a)
			found := a.ok(t, query, object{"query_vector": wanted.Vector, "top_k": 1, "index": index}).Matches
			reads := vectorReads(t, a) - before
			if found[0].ID != wanted.ID || (want && reads < held/2) || (!want && reads > 100) {
				t.Errorf("index %v under --query-index=%s found %s by reading %d vectors",
					index, flag, found[0].ID, reads)
			}
		}
	}
}

func TestCodesAreRightAfterAKill(t *testing.T) {
	t.Parallel()
	s := start(t, 64)
	a := s.as("a")
	documents := putDocuments(t, a, 3000)
	codes := filepath.Join(filepath.Dir(s.storePath("a")), "codes")
	restart := func() {
		must(t, s.Stop(syscall.SIGTERM))
		_, err := os.Stat(codes)
		must(t, err)
		s.start(t)
	}

	restart()
	added := s.document("added", "", object{})
	a.ok(t, putOne, added)
	s.kill()
	s.start(t)
	must(t, a.checkNearest(added))

	// An older engine would leave the file there, and so might a restore.
	restart()
	outdated, err := os.ReadFile(codes)
	must(t, err)
	replaced := s.document(documents[2500].ID, "another vector", object{})
	a.ok(t, write, object{"put": []document{replaced}, "delete": object{"document_ids": []string{documents[2600].ID}}})
	s.kill()
	must(t, os.WriteFile(codes, outdated, 0o600))
	s.start(t)
	must(t, a.checkNearest(replaced))
	must(t, a.checkNearest(documents[2999]))
	if a.checkNearest(documents[2600]) == nil {
		t.Error("a deleted document was found")
	}
	eventually(t, func() error {
		if now, _ := os.ReadFile(codes); bytes.Equal(now, outdated) {
			return fmt.Errorf("%s still has the codes of erased vectors", codes)
		}
		return nil
	})
	s.expectNoErrorLogged(t)
}
