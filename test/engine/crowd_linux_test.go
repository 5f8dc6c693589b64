package engine

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

const leastLimit = 48 << 20

func startLeast(t *testing.T, dimension int) *server {
	return start(t, dimension, fmt.Sprint("--memory-limit-bytes=", leastLimit))
}

func TestTheLargestFiltersOfSeveralTenantsStayWithinTheLimit(t *testing.T) {
	t.Parallel()
	s := startLeast(t, 4)
	tenants := generate(4, func(i int) caller { return s.as(fmt.Sprint("t", i)) })
	for _, c := range tenants {
		c.ok(t, putOne, s.document("d", "", object{"a": 1}))
	}
	in := `{"a":{"$in":[` + strings.Repeat("1,", 1023) + `1]}}`
	for _, body := range []string{
		`{"filter":{"$or":[` + strings.Join(slices.Repeat([]string{in}, 490), ",") + `]}}`,
		`{"filter":{"a":{"$ne":[` + strings.Repeat("1,", 500000) + `1]}}}`,
		`{"filter":{"a":{"$ne":[` + strings.Repeat("1e20,", 200000) + `1]}}}`,
	} {
		inParallel(t, 2*len(tenants), func(worker int) error {
			r, err := tenants[worker%len(tenants)].retry(count, []byte(body))
			if err == nil && r.Count != 1 {
				err = fmt.Errorf("the count is %d", r.Count)
			}
			return err
		})
	}
	killWithRoomForCode(t, s, leastLimit, leastCode)
}

func TestManySmallTenantsStayOpenWithFewFiles(t *testing.T) {
	t.Parallel()
	const tenants, clients = 100, 20
	s := startLeast(t, 384)
	documents := generate(20, func(i int) document { return s.document(fmt.Sprint(i), "a few words", object{"n": i}) })
	everyTenant := func(work func(caller) error) {
		inParallel(t, clients, func(client int) error {
			for i := client; i < tenants; i += clients {
				if err := work(s.as(fmt.Sprint("t", i))); err != nil {
					return err
				}
			}
			return nil
		})
	}
	// The second round finds most of the stores' connections closed.
	for half := range slices.Chunk(documents, len(documents)/2) {
		everyTenant(func(c caller) error {
			_, err := c.retry(putBatch, half)
			return err
		})
		everyTenant(func(c caller) error { return c.checkNearest(half[0]) })
	}
	metrics := string(s.as("t0").ok(t, "GET /metrics", nil).Body)
	for _, want := range []string{fmt.Sprint("warm_tenants_open ", tenants), "warm_tenant_evictions_total 0"} {
		if !strings.Contains(metrics, want+"\n") {
			t.Errorf("the metrics lack %q", want)
		}
	}
	descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", s.PID()))
	must(t, err)
	if len(descriptors) >= tenants {
		t.Errorf("%d files are open", len(descriptors))
	}
	s.expectNoErrorLogged(t)
	killWithRoomForCode(t, s, leastLimit, leastCode)

	s.start(t)
	everyTenant(func(c caller) error { return c.checkNearest(documents[len(documents)-1]) })
}
