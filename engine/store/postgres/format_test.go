package postgres

import (
	"flag"
	"fmt"
	"os"
	osexec "os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/storetest"
	"crewmemory.dev/warm-operator/test/postgrestest"
)

var writeFixture = flag.Bool("write-fixture", false, "write testdata's dump of the present format")

var (
	fixtureIdempotency = store.IdempotencyRecord{
		Key:     "key",
		Digest:  []byte("digest"),
		Expires: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC),
	}
	// fixtureRecords is what every fixture holds. Record 2 was deleted at version 2.
	fixtureRecords = []record.Record{
		{
			Key:      record.Key{Kind: record.Document, ID: "crew/a"},
			Number:   1,
			Version:  1,
			Text:     " 記憶\x00\r\n",
			Metadata: []byte(`{"n":1.50}`),
			Vector:   []float32{0.1, -3e38},
		},
		{
			Key:      record.Key{Kind: record.Note, ID: "crew/a"},
			Number:   3,
			Version:  1,
			Text:     "note",
			Metadata: []byte(`{"project":"p","source":"s","saved_at":1}`),
		},
	}
)

func fixturePath(format int) string {
	return filepath.Join("testdata", fmt.Sprintf("format-%d.sql", format))
}

func saveFixture(t *testing.T) {
	d := connect(t, postgrestest.URL(t), "fixture")
	must(t, d.Prepare(t.Context()))
	s, gone := open(t, d), document("gone", "")
	put(t, s, fixtureRecords[0], gone, fixtureRecords[1])
	_, err := s.Commit(t.Context(), store.Batch{Deletes: []record.Key{gone.Key}, Idempotency: &fixtureIdempotency})
	must(t, err)
	programs, err := osexec.Command("../../../hack/tool", "postgres").Output()
	must(t, err)
	pgDump := filepath.Join(strings.TrimSpace(string(programs)), "pg_dump")
	dump, err := osexec.Command(pgDump, "--schema=fixture", "--inserts", "--no-owner", postgrestest.URL(t)).Output()
	must(t, err)
	commentsAndSettings := regexp.MustCompile(`(?m)^(--.*|\\.*|SET .*|SELECT pg_catalog.set_config.*|)\n`)
	must(t, os.WriteFile(fixturePath(FormatVersion), commentsAndSettings.ReplaceAll(dump, nil), 0o644))
}

func TestEveryFormatOpensWhole(t *testing.T) {
	if *writeFixture {
		saveFixture(t)
	}
	for format := 1; format <= FormatVersion; format++ {
		dump, err := os.ReadFile(fixturePath(format))
		must(t, err)
		d := connect(t, postgrestest.URL(t), postgrestest.Schema(t))
		exec(t, d, strings.ReplaceAll(string(dump), "fixture", d.client.schema))
		must(t, d.Prepare(t.Context()))
		s, err := d.Open(t.Context(), "a", storetest.Space, false)
		must(t, err)
		var held []record.Record
		_, err = s.Snapshot(t.Context(), nil, func(r record.Record) error { held = append(held, r); return nil })
		must(t, err)
		replayed, err := s.Replay(t.Context(), fixtureIdempotency)
		must(t, err)
		inserts := []record.Record{fixtureRecords[1], document("new", "")}
		next, err := s.Commit(t.Context(), store.Batch{Inserts: inserts})
		must(t, err)
		want := []any{
			fixtureRecords,
			store.Result{Version: 2, Deleted: 1, Replayed: true},
			store.Result{Version: 3, Inserted: 1, Numbers: []int64{3, 4}},
		}
		if diff := cmp.Diff(want, []any{held, replayed, next}); diff != "" {
			t.Errorf("format %d (-want +got):\n%s", format, diff)
		}
	}
}
