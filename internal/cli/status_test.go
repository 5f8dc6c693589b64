package cli

import "testing"

func TestStatusShowsUsageAgainstQuota(t *testing.T) {
	f := newResources(t)
	f.Must(f.Patch(f.tenant, `{"spec": {"quota": {"records": 200, "bytes": "1Mi", "requestsPerSecond": 5}}}`))
	f.expect(f.succeed("status").out, "acme research Unknown")

	f.setStatus(f.tenant, "True", "KeyAccepted", `"records": 50, "bytes": 1536`)
	f.setStatus(f.crew, "False", "Hibernated", `"volumeSize": "5Gi"`)
	f.Tenant("orphan", "gone")
	f.expect(f.succeed("status").out, `
		CREWMEMORY READY DIM TENANTS RECORDS SIZE VOLUME STATUS
		research False 1 1 50 1.5Ki 5Gi Hibernated: see\x1b[2J
		TENANT CREWMEMORY READY RECORDS SIZE RATE-LIMIT STATUS
		acme research True 50/200 (25%) 1.5Ki/1Mi (0%) 5/s KeyAccepted
		orphan gone Unknown 0 0B <none> Pending`)
	f.expect(f.succeed("status", "-A", "-n=default").out, f.Name+" research False 1 1 50", f.Name+" orphan gone")

	one := decode[overview](f, "status", "research")
	if len(one.Tenants) != 1 || one.Tenants[0].Quota != (quota{200, 1 << 20, 5}) || one.Crews[0].Reason != "Hibernated" {
		t.Errorf("got %+v", one)
	}
	f.fail(`"gone" not found`, "status", "gone")
	f.fail("across all namespaces", "status", "research", "-A")
}
