package engine

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/postgrestest"
)

// worstCaseTexts have the most bytes that a text may, and each ends in the word "needle".
func worstCaseTexts() []string {
	const end = " needle"
	textOf := func(nth func(i int) string) string {
		var text strings.Builder
		for i := 0; text.Len()+len(nth(i))+len(end) <= record.MaxTextBytes; i++ {
			text.WriteString(nth(i))
		}
		return text.String() + strings.Repeat(" ", record.MaxTextBytes-len(end)-text.Len()) + end
	}
	return []string{
		// Six times as long in JSON.
		textOf(func(int) string { return "\x01" }),
		// No word occurs twice.
		textOf(func(i int) string { return fmt.Sprintf("%x ", i) }),
		// No pair of characters occurs twice.
		textOf(func(i int) string { return string(rune(0x4e00 + (i*(1+i/20011))%20011)) }),
		// Eleven times as long once folded.
		textOf(func(int) string { return "\ufdfa" }),
	}
}

func TestTheLongestTextsStayWithinASmallLimit(t *testing.T) {
	t.Parallel()
	for _, limit := range []int{48 << 20, 128 << 20} {
		flags := []string{"--input-dim=4", fmt.Sprint("--memory-limit-bytes=", limit)}
		t.Run(fmt.Sprintf("embedded in %d MiB", limit>>20), func(t *testing.T) {
			useLongTexts(t, limit, append(flags, "--data-dir="+t.TempDir()))
		})
		t.Run(fmt.Sprintf("PostgreSQL in %d MiB", limit>>20), func(t *testing.T) {
			url, schema := postgrestest.URL(t), postgrestest.Schema(t)
			useLongTexts(t, limit, append(flags, "--postgres-url="+url, "--postgres-schema="+schema))
		})
	}
}

var onlyLong = object{"long": true}

// useLongTexts has several tenants do each thing at once. The first one's index takes all the memory that it may.
func useLongTexts(t *testing.T, limit int, flags []string) {
	s := &server{dimension: 4, Engine: enginetest.Start(t, masterEnv, flags...)}
	restart := func() {
		t.Helper()
		killWithRoomForCode(t, s, limit, leastCode)
		s.Engine = enginetest.Start(t, masterEnv, flags...)
	}
	texts := worstCaseTexts()
	long := generate(len(texts), func(i int) document {
		return s.document(fmt.Sprint("long", i), texts[i], object{"long": true})
	})
	sent := long
	if limit < 128<<20 {
		s.as("t0").expectRefused(t, putOne, long[0], http.StatusRequestEntityTooLarge, "memory limit allows")
		long = long[1:]
	}
	tenants := generate(6, func(i int) caller { return s.as(fmt.Sprint("t", i)) })
	everyTenant := func(work func(c caller) error) {
		t.Helper()
		inParallel(t, len(tenants), func(i int) error { return work(tenants[i]) })
	}

	everyTenant(func(c caller) error {
		for _, d := range sent {
			r, err := c.retry(putOne, d)
			if err != nil && r.Status != http.StatusRequestEntityTooLarge {
				return err
			}
		}
		return nil
	})
	restart()
	tenants[0].fill(t, "memory_full", 64, largeDocuments(s))
	everyTenant(func(c caller) error {
		for _, d := range sent {
			r, err := c.retry(putBatch, []document{d})
			if err != nil && r.Code != "memory_full" && r.Status != http.StatusRequestEntityTooLarge {
				return err
			}
		}
		return nil
	})
	restart()

	everyTenant(func(c caller) error { return readAndPatch(c, long) })
	restart()

	inParallel(t, len(tenants)-1, func(i int) error {
		file, err := tenants[i+1].retry("GET /api/v1/export", nil)
		if err == nil {
			_, err = tenants[i+1].retry("POST /api/v1/import?replace=true", file.Body)
		}
		return err
	})
	for _, c := range tenants[:2] {
		must(t, c.read(t, onlyLong).compare(contents{}.put(long...)))
	}
	killWithRoomForCode(t, s, limit, leastCode)
}

func readAndPatch(c caller, long []document) error {
	if r, err := c.retry(search, object{"query": "needle"}); err != nil || len(r.Hits) != len(long) {
		return fmt.Errorf("searching by words found %d documents (%w), want %d", len(r.Hits), err, len(long))
	}
	for _, d := range long {
		r, err := c.retry(fetch, object{"document_ids": []string{d.ID}, "vector_encoding": "base64"})
		if err != nil || !r.Documents[0].equal(d) {
			return fmt.Errorf("%s did not come back: %w", d.ID, err)
		}
	}
	r, err := c.retry(query, object{"query_vector": long[0].Vector, "top_k": 10, "filter": onlyLong})
	if err != nil && r.Status != http.StatusRequestEntityTooLarge {
		return err
	}
	_, err = c.retry(patch, object{"filter": onlyLong, "unset": []string{"absent"}})
	return err
}
