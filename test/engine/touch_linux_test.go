package engine

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"testing"

	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/postgrestest"
)

// recallBytes is the most that a recall may write.
const recallBytes = 16 << 10

func usedIn(year int) object { return object{"used": fmt.Sprintf("%d-01-02T03:04:05.000006", year)} }

// A recaller touches ten random documents of its tenant at a time, and knows what the tenant should then hold.
type recaller struct {
	caller
	random *rand.Rand
	stored []document
	year   int
}

func newRecaller(t *testing.T, c caller, documents int) *recaller {
	stored := generate(documents, func(i int) document {
		return c.document(fmt.Sprint(i), strings.Repeat("x", 500), usedIn(2000))
	})
	c.ok(t, putBatch, stored)
	return &recaller{caller: c, random: rand.New(rand.NewPCG(1, 1)), stored: stored, year: 2000}
}

func (r *recaller) touch(t *testing.T, times int) {
	t.Helper()
	for range times {
		r.year++
		ids := generate(10, func(int) string {
			touched := &r.stored[r.random.IntN(len(r.stored))]
			touched.Metadata = encode(usedIn(r.year))
			return touched.ID
		})
		r.ok(t, touch, object{"document_ids": ids, "set": usedIn(r.year)})
	}
}

// bytesWritten counts what the server has written to files and sockets alike.
func (s *server) bytesWritten(t *testing.T) (written int) {
	counts, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", s.PID()))
	must(t, err)
	var read int
	_, err = fmt.Sscanf(string(counts), "rchar: %d\nwchar: %d", &read, &written)
	must(t, err)
	return written
}

func TestTouchesWriteLittleAndSurviveKills(t *testing.T) {
	t.Parallel()
	const times = 1100 // enough for the log to be compacted
	s := start(t, 8)
	r := newRecaller(t, s.as("a"), 100)
	for range 2 {
		before := s.bytesWritten(t)
		r.touch(t, times)
		if each := (s.bytesWritten(t) - before) / times; each > recallBytes/4 {
			t.Errorf("a touch wrote %d bytes", each)
		}
		s.kill()
		s.start(t)
		r.expectContents(t, contents{}.put(r.stored...))
	}
	s.expectNoErrorLogged(t)
}

func TestTouchesWriteLittleToPostgreSQLAndNeverFail(t *testing.T) {
	t.Parallel()
	const checkpoints, times = 4, 5
	database := postgrestest.Start(t)
	s, other := startOnPostgres(t, database), startOnPostgres(t, database)
	r := newRecaller(t, s.as("a"), 1000)
	database.Exec(t, `VACUUM ANALYZE`)
	database.Exec(t, `CREATE TABLE mark AS SELECT pg_current_wal_insert_lsn() AS lsn`)
	for range checkpoints {
		// After each, the first change to any page is logged with the whole page.
		database.Exec(t, `CHECKPOINT`)
		r.touch(t, times)
	}
	limit := checkpoints * times * recallBytes
	if !database.Holds(t, fmt.Sprintf(`SELECT pg_current_wal_insert_lsn() - lsn < %d FROM mark`, limit)) {
		t.Errorf("the touches wrote more than %d bytes each", recallBytes)
	}
	other.as("a").expectContents(t, contents{}.put(r.stored...))

	// The crash may lose the last touches. A replica that has read those must still see all later ones.
	database.Exec(t, `CHECKPOINT`)
	database.Exec(t, `DELETE FROM warm.warm_touches`)
	ids := generate(len(r.stored), func(i int) string { return r.stored[i].ID })
	r.ok(t, touch, object{"document_ids": ids, "set": usedIn(1999)})
	if touched := other.as("a").ok(t, count, object{"filter": usedIn(1999)}).Count; touched != len(ids) {
		t.Errorf("the other replica sees %d touches", touched)
	}

	database.Kill()
	r.touch(t, 1)
}

func startOnPostgres(t *testing.T, database *postgrestest.Server) *server {
	env := append([]string{"WARM_POSTGRES_URL=" + database.URL()}, masterEnv...)
	s := &server{dimension: 8, Engine: enginetest.Start(t, env, "--input-dim=8", "--postgres-schema=warm")}
	eventually(t, func() error {
		_, err := s.as("a").send("GET /readyz", nil)
		return err
	})
	return s
}

func TestATouchIsRefusedUnlessItSetsOneTimestamp(t *testing.T) {
	t.Parallel()
	s := start(t, 2)
	ids := []string{"a"}
	for _, c := range []struct {
		body  object
		cause string
	}{
		{object{"set": usedIn(2000)}, "document_ids"},
		{object{"document_ids": []string{""}, "set": usedIn(2000)}, "document_ids[0]"},
		{object{"document_ids": ids}, "one key"},
		{object{"document_ids": ids, "set": object{"used": "yesterday"}}, "timestamp"},
		{object{"document_ids": ids, "set": object{"used": []string{"2026-01-01"}}}, "timestamp"},
		{object{"document_ids": ids, "set": object{"a": "2026-01-01", "b": "2026-01-01"}}, "one key"},
	} {
		s.as("a").expectRefused(t, touch, c.body, http.StatusUnprocessableEntity, c.cause)
	}
	s.as("a").ok(t, touch, object{"document_ids": ids, "set": usedIn(2000)})
	if _, err := os.Stat(s.storePath("a")); err == nil {
		t.Error("a touch made a store")
	}
}
