package httpapi

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/enginetest"
)

func (a api) writesRefused() *wire.ProblemSummary {
	a.t.Helper()
	reply := a.send("GET /api/v1/stats", "")
	if reply.Code != http.StatusOK {
		a.t.Fatalf("got %d %s", reply.Code, reply.Body)
	}
	var stats wire.Stats
	enginetest.Must(a.t, json.Unmarshal(reply.Body.Bytes(), &stats))
	return stats.WritesRefused
}

// fillUntilRefused adds documents of 1 KiB until one is refused, and checks that the stats predicted each reply.
func (a api) fillUntilRefused(code string) (accepted int) {
	a.t.Helper()
	for ; accepted < 1000; accepted++ {
		predicted := a.as(readKey).writesRefused()
		document := fmt.Sprintf(`[{"id": "%032d", "text": "%0480d", "metadata": {"k":"%0504[1]d"}, "vector": [1, 0]}]`,
			accepted, 0)
		if predicted != nil {
			if predicted.Code != code {
				a.t.Errorf("got %+v, want %s", predicted, code)
			}
			status := map[string]int{"quota_exceeded": 429, "memory_full": 507}[code]
			a.refuses(batch, document, status, code, predicted.Message)
			return accepted
		}
		a.gives(batch, document, `{"added":1}`)
	}
	a.t.Fatal("no write was refused")
	return accepted
}

func TestStatsPredictAWriteThatPassesTheQuota(t *testing.T) {
	const size = 1024 + 8
	for _, c := range []struct {
		quota auth.Quota
		fit   int
	}{{auth.Quota{Records: 2}, 2}, {auth.Quota{Bytes: 3 * size}, 3}, {auth.Quota{Bytes: 3*size - 1}, 2}} {
		a := newAPI(t)
		a.setQuota(c.quota)
		if accepted := a.fillUntilRefused("quota_exceeded"); accepted != c.fit {
			t.Errorf("%+v: %d documents were accepted, want %d", c.quota, accepted, c.fit)
		}
		if refusal := a.as(otherKey).writesRefused(); refusal != nil {
			t.Errorf("another tenant is told %+v", refusal)
		}
		a.gives(remove, `{"all": true}`, fmt.Sprintf(`{"deleted":%d}`, c.fit))
		if refusal := a.writesRefused(); refusal != nil {
			t.Errorf("after deleting, got %+v", refusal)
		}
	}
}

func TestStatsPredictAWriteThatPassesTheMemory(t *testing.T) {
	a := newAPI(t, func(c *Config) { c.Memory.Tenants = 320 << 10 })
	accepted := a.fillUntilRefused("memory_full")
	a.gives(remove, `{"all": true}`, fmt.Sprintf(`{"deleted":%d}`, accepted))
	if refusal := a.writesRefused(); accepted == 0 || refusal != nil {
		t.Errorf("after deleting %d documents, got %+v", accepted, refusal)
	}
}

func TestStatsCreateNoTenant(t *testing.T) {
	a := newAPI(t)
	if got := a.send("GET /api/v1/stats", "").Body.String(); !strings.Contains(got, `"writes_refused":null`) {
		t.Errorf("got %s", got)
	}
	a.setQuota(auth.Quota{Bytes: 100})
	if accepted := a.fillUntilRefused("quota_exceeded"); accepted != 0 {
		t.Errorf("%d documents were accepted", accepted)
	}
	a.as("master").gives("GET /api/v1/admin/tenants", "", `{"tenants":[],"open":0}`)
}
