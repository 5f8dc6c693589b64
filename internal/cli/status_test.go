package cli

import (
	"fmt"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/internal/terminal"
)

func TestStatusShowsUsageAgainstQuota(t *testing.T) {
	f := newResources(t)
	f.Must(f.Patch(f.tenant, `{"spec": {"quota": {"records": 200, "bytes": "1Mi", "requestsPerSecond": 5}}}`))
	f.expect(f.succeed("status").out, "acme research Unknown")

	f.setStatus(f.tenant, "True", "KeyAccepted", `"records": 50, "bytes": 1536`)
	f.setStatus(f.crew, "False", "Hibernated", `"volumeSize": "5Gi"`)
	f.Tenant("orphan", "gone")
	f.expect(f.succeed("status").out, `
		CREWMEMORY READY DIM TENANTS RECORDS SIZE STORAGE PODS LAST-BACKUP STATUS
		research False 1 1 50 1.5Ki 5Gi 0/1 <none> Hibernated: see\x1b[2J
		TENANT CREWMEMORY READY RECORDS SIZE RATE-LIMIT STATUS
		acme research True 50/200 (25%) 1.5Ki/1Mi (0%) 5/s KeyAccepted
		orphan gone Unknown 0 0B <none> Pending`)
	f.expect(f.succeed("status", "-A", "-n=default").out, f.Name+" research False 1 1 50", f.Name+" orphan gone")

	one := decode[overview](f, "status", "research")
	wantQuota := quota{200, 1 << 20, 5}
	if len(one.Tenants) != 1 || one.Tenants[0].Quota != wantQuota || one.Crews[0].Reason != "Hibernated" {
		t.Errorf("got %+v", one)
	}
	f.fail(`"gone" not found`, "status", "gone")
	f.fail("across all namespaces", "status", "research", "-A")
}

func TestStatusShowsPostgreSQLAndTheLastBackup(t *testing.T) {
	f := newResources(t)
	crew := f.CrewMemory("shared", v1alpha1.CrewMemorySpec{
		InputDim: 1, Replicas: new(int32(3)), Backup: backupSpec("https://s3.test", ""),
		Storage: v1alpha1.Storage{Postgres: &v1alpha1.Postgres{
			SecretRef: v1alpha1.URIRef{SecretRef: v1alpha1.SecretRef{Name: "db"}}, Schema: "ours",
		}},
	})
	f.setStatus(crew, "True", "Serving", `"replicas": 2`)
	f.expect(f.succeed("status", "shared", "-o=wide").out, "postgres 2/3 never ours")

	earlier := terminal.FormatTime(time.Now().Add(-30 * time.Hour))
	f.setStatus(crew, "True", "Serving", fmt.Sprintf(`"backup": {"enabledAt": %q, "lastSuccessAt": %[1]q}`, earlier))
	f.expect(f.succeed("status", "shared").out, "postgres 2/3 30h ago Serving")
	f.failBackups(crew, v1alpha1.ReasonBackupFailed)
	f.expect(f.succeed("status", "shared").out, `30h ago (failing) Serving; BackupFailed: why\x1b[2J`)
	got := decode[overview](f, "status", "shared").Crews[0]
	if got.Schema != "ours" || got.Backup.LastSuccessAt == nil || got.Backup.Failure == "" {
		t.Errorf("got %+v", got)
	}
}

func (f *fixture) failBackups(crew *v1alpha1.CrewMemory, reason string) {
	patch := fmt.Appendf(nil, `[{"op": "add", "path": "/status/conditions/-", "value": {"type": "BackedUp",
		"status": "False", "reason": %q, "message": "why\u001b[2J", "lastTransitionTime": "2026-01-01T00:00:00Z"}}]`,
		reason)
	f.Must(f.Client.Status().Patch(f.T.Context(), crew, client.RawPatch("application/json-patch+json", patch)))
}
