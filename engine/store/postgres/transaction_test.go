package postgres

import "testing"

// Replicas of different releases serve side by side, and must wait for each other's locks.
func TestAdvisoryLocksKeepTheirKeys(t *testing.T) {
	for lock, want := range map[advisoryLock]int64{
		schemaLock:         436991329938166728,
		cleanupLock:        3376456197250324834,
		tenantLock("acme"): -4709233988011858914,
	} {
		if got := lock.key("warm"); got != want {
			t.Errorf("lock %q has key %d, want %d", lock, got, want)
		}
	}
}
