package cli

import (
	"fmt"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/kubetest"
)

func (f *fixture) key() v1alpha1.Key {
	f.tenant = kubetest.Get[v1alpha1.MemoryTenant](f.Namespace, "acme")
	return f.tenant.Spec.Key
}

func (f *fixture) expectKey(generation int64, overlap time.Duration) {
	f.T.Helper()
	if key := f.key(); key.Generation != generation || key.OverlapOrDefault() != overlap {
		f.T.Errorf("got generation %d and overlap %s, want %d and %s",
			key.Generation, key.OverlapOrDefault(), generation, overlap)
	}
}

// rotate answers as the operator would, once it has seen this generation with this overlap.
func (f *fixture) rotate(generation int64, overlap time.Duration, expiry string, flags ...string) result {
	f.T.Helper()
	done := make(chan result)
	go func() { done <- f.run(append([]string{"rotate-key", "acme"}, flags...)...) }()
	enginetest.Eventually(f.T, func() error {
		if key := f.key(); key.Generation != generation {
			return fmt.Errorf("the key is %+v", key)
		}
		return nil
	})
	f.expectKey(generation, overlap)
	status := fmt.Sprintf(`"keyGeneration": %d, "oldKeysExpireAt": %s`, generation, expiry)
	f.setStatus(f.tenant, "True", "KeyAccepted", status)
	return <-done
}

func TestRotateKeyLeavesNoShortOverlapBehind(t *testing.T) {
	const day, expiry = 24 * time.Hour, `"2030-01-01T00:00:00Z"`
	f := newResources(t)
	f.setStatus(f.tenant, "True", "KeyAccepted", `"keyGeneration": 3`)
	f.expect(f.rotate(4, day, expiry).out, "generation 4",
		"Secret acme-memory. The old key works until 2030-01-01T00:00:00Z.")

	f.expect(f.rotate(5, 0, "null", "--overlap=0s").out, "The old key no longer works.")
	if overlap := f.key().Overlap; overlap != nil {
		t.Errorf("the overlap is left at %s", overlap)
	}

	longer := f.rotate(6, 2*day, expiry, "--overlap=48h", "-o=json")
	f.expect(longer.out+longer.err, `"keyGeneration": 6`, `"oldKeysExpireAt": `+expiry, "spec.key.overlap is now 48h")
	f.expectKey(6, 2*day)
	f.rotate(7, time.Hour, expiry, "--overlap=1h")
	f.expectKey(7, 2*day)
}

func TestRotateKeyWithNoAnswer(t *testing.T) {
	f := newResources(t)
	f.fail("overlap must be from 0s", "rotate-key", "acme", "--overlap=-1h")
	unanswered := f.run("rotate-key", "acme", "--overlap=0s", "--timeout=1ms")
	if unanswered.code == 0 {
		t.Error("it succeeded")
	}
	f.expect(unanswered.err, "the old key may work until then", "timed out after 1ms",
		"put it back with: kubectl patch memorytenant acme")
	f.fail("pass --overlap 0s if you mean that", "rotate-key", "acme")

	f.Must(f.Patch(f.crew, `{"spec": {"replicas": 0}}`))
	f.fail("hibernated", "rotate-key", "acme", "--overlap=1h")
	f.expectKey(1, 0)
	f.expect(f.succeed("rotate-key", "acme", "--overlap=1h", "--wait=false").out,
		"Key generation 2 of "+f.Name+"/acme is requested.")

	f.Must(f.Patch(f.tenant, `{"spec": {"key": {"secretRef": {"name": "mine"}}}}`))
	f.fail("rotate it by changing WARM_API_KEY in Secret mine", "rotate-key", "acme")
	f.expectKey(2, time.Hour)
}
