package controllers_test

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/enginetest"
)

func isRefusedAs(code string, err error) error {
	problem, _ := errors.AsType[*wire.Problem](err)
	return holds(problem != nil && problem.Code == code, "got %v, want %s", err, code)
}

// storeOf is where the engine keeps a tenant's records.
func (s *tenancy) storeOf(tenant string) string {
	return filepath.Join(s.Root, "data", "tenants", hex.EncodeToString([]byte(tenant)), "store.db")
}

func TestQuotasChangeWhileTheEngineRuns(t *testing.T) {
	s := newTenancy(t)
	key, long := s.keyIn("acme-memory"), strings.Repeat("x", 2000)
	setQuota := func(quota string) { s.edit(s.acme, "quota: "+quota); s.settle(s.acme) }

	setQuota("{records: 1}")
	s.Must(cmp.Or(s.put(key, "a", ""), isRefusedAs("quota_exceeded", s.put(key, "b", ""))))
	setQuota("{records: 10, bytes: 1Ki}")
	s.Must(cmp.Or(s.put(key, "b", ""), isRefusedAs("quota_exceeded", s.put(key, "c", long))))
	setQuota("{bytes: null, requestsPerSecond: 1}")
	enginetest.Eventually(t, func() error { return isRefusedAs("rate_limited", s.put(key, "b", "")) })
	setQuota("null")
	for i := range 11 {
		s.Must(s.put(key, fmt.Sprint(i), long))
	}
}

func TestUsageReachesTheStatusWithNoStreamOfWrites(t *testing.T) {
	s := newTenancy(t, func(o *controllers.Options) { o.UsageInterval = time.Hour })
	key := s.keyIn("acme-memory")
	awaitUsage := func(records int64) {
		t.Helper()
		enginetest.Eventually(t, func() error {
			status := s.statusOf(s.acme)
			// Each has an id of 1 byte, a text of 4, metadata of 2 and a vector of 12.
			return holds(status.Records == records && status.Bytes == 19*records, "the status is %+v", status)
		})
	}
	writesToAcme := func() []string {
		return slices.DeleteFunc(s.operator.takeWrites(), func(write string) bool {
			return !strings.Contains(write, "/acme")
		})
	}

	// A new tenant brings reconciles that learn what acme holds.
	s.settle(s.addTenant("idle", ""))
	writesToAcme()
	s.Must(s.put(key, "a", "text"))
	s.settle(s.addTenant("later", ""))
	writes := writesToAcme()
	s.Must(holds(len(writes) == 0, "before the interval has passed, there are %q", writes))

	s.operator.stop()
	s.operator = startOperator(s.Namespace, func(o *controllers.Options) { o.UsageInterval = 50 * time.Millisecond })
	awaitUsage(1)
	s.AwaitReady(s.crew)
	s.operator.takeWrites()
	s.Must(s.put(key, "b", "text"))
	awaitUsage(2)
	s.Must(s.put(key, "c", "text"))
	awaitUsage(3)
	writes = s.operator.takeWrites()
	s.Must(holds(!slices.ContainsFunc(writes, func(write string) bool {
		return !strings.HasSuffix(write, "/acme/status")
	}), "refreshing wrote %q", writes))
}

func TestARefusedStoreStallsItsTenantAndNoOther(t *testing.T) {
	s := newTenancy(t)
	damaged := s.addTenant("damaged", "deletionPolicy: Delete")
	s.settle(damaged)
	s.Must(s.put(s.keyIn("damaged-memory"), "a", "text"))
	s.Stop()
	s.Must(os.WriteFile(s.storeOf("damaged"), []byte(strings.Repeat("not a store ", 1000)), 0o600))
	s.startAgain()

	expectMessage(t, s.Await(damaged, v1alpha1.ConditionStalled, v1alpha1.ReasonStoreRefused), "left it untouched")
	expectMessage(t, s.Await(s.crew, v1alpha1.ConditionStalled, v1alpha1.ReasonStoreRefused), "that of damaged")
	s.settle(s.acme, s.addTenant("later", ""))
	s.Must(s.put(s.keyIn("acme-memory"), "a", "text"))

	s.Must(s.Client.Delete(t.Context(), damaged))
	s.RefreshUntil(func() error { return s.isGone(damaged) })
	s.AwaitReady(s.crew)
}

func TestLosingTheStateTakesNoQuotaFromTheKeysFile(t *testing.T) {
	s := newTenancy(t)
	s.edit(s.acme, "quota: {records: 1}")
	s.settle(s.acme)
	state, keys := s.secret("research-warm-state"), s.secret("research-warm-keys")
	s.Must(s.Client.Delete(t.Context(), state))
	enginetest.Eventually(t, func() error {
		return holds(s.secret(state.Name).UID != state.UID, "the state is not made again")
	})
	if s.secret(keys.Name).ResourceVersion != keys.ResourceVersion {
		t.Error("the keys file was written")
	}
}
