package replicas

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/postgrestest"
)

// keepBusy has four tenants save, change and recall on every replica, and fails the test if any request does.
// They stop when stop is called, but not before each has made a few rounds.
func keepBusy(t *testing.T, replicas ...replica) (stop func()) {
	const touch = "POST /api/v1/documents/touch"
	var isStopping atomic.Bool
	var crews sync.WaitGroup
	for i := range 4 * len(replicas) {
		r, tenant := replicas[i/4], fmt.Sprint("busy", i%4)
		crews.Go(func() {
			for round := 0; (round < 5 || !isStopping.Load()) && !t.Failed(); round++ {
				for _, request := range [][2]string{
					{putOne, wordDocument("ant")},
					{query, `{"query_vector": [1, 0]}`},
					{patch, fmt.Sprintf(`{"all": true, "set": {"round": %d}}`, round)},
					{touch, `{"document_ids": ["ant"], "set": {"seen": "2026-01-02T03:04:05Z"}}`},
					{readiness, ""},
				} {
					reply, err := r.try(request[0], request[1], "X-Tenant-ID", tenant)
					if err != nil || reply.Status != http.StatusOK {
						t.Errorf("%s: got %d %s, %v", request[0], reply.Status, reply.Body, err)
					}
				}
			}
		})
	}
	stop = func() {
		isStopping.Store(true)
		crews.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func TestReplicasShareARolesLimitAndLetANewcomerIn(t *testing.T) {
	t.Parallel()
	for _, limit := range []int{2, 8} {
		t.Run(fmt.Sprint(limit, " connections"), func(t *testing.T) {
			t.Parallel()
			database := postgrestest.Start(t)
			database.Exec(t, fmt.Sprint("ALTER ROLE warm CONNECTION LIMIT ", limit))
			a := start(t, database.URL(), "warm")
			a.remember("ant")
			stopA := keepBusy(t, a)
			b := start(t, database.URL(), "warm")
			stopB := keepBusy(t, b)
			b.expectWords("ant")

			env := []string{"WARM_POSTGRES_URL=" + database.URL()}
			output, err := enginetest.Program(t, env, "erase", "default").CombinedOutput()
			if err != nil || !strings.Contains(string(output), "erased default") {
				t.Errorf("erase: %v: %s", err, output)
			}
			stopA()
			stopB()
			// With a limit of 2, a newcomer is refused until a replica steps aside.
			if refused := strings.Count(database.Log(), "too many connections"); limit == 8 && refused > 4 {
				t.Errorf("%d connections were refused", refused)
			}
		})
	}
}

func TestAReplicaIsNotReadyWhileItCannotWrite(t *testing.T) {
	t.Parallel()
	database := postgrestest.Start(t)
	a := start(t, "\ufeff"+database.URL()+"?keepalives_idle=30\r\n", "warm")
	database.Exec(t, "REVOKE INSERT ON warm.records FROM warm")
	a.awaitNotReady("lacks a privilege")
	late := launch(t, database.URL(), "warm")
	late.expectError(readiness, "", 503, "not_ready")
	database.Exec(t, "GRANT INSERT ON warm.records TO warm")
	late.awaitReady()
	a.awaitReady()
	a.remember("ant")
}
