package controllers_test

import (
	"sync/atomic"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/enginetest"
)

func TestUnusedMemoriesExpireAndTheStatusSaysSo(t *testing.T) {
	often := func(o *controllers.Options) { o.UsageInterval = 50 * time.Millisecond }
	s := newTenancy(t, often)
	key := s.keyIn("acme-memory")
	const old = `"crew_last_accessed":"2020-01-01T00:00:00"`
	put := func(id, metadata string) {
		document := wire.Document{ID: &id, Metadata: []byte("{" + metadata + "}"), Vector: wire.Vector{1, 0, 0}}
		s.Must(s.as(key).Put(t.Context(), document))
	}
	put("memory", `"_warm_collection":"","crew_scope":"/",`+old)
	put("a user's", `"warm_user":"digest","warm_user_collection":"","crew_scope":"/",`+old)
	put("knowledge", `"_warm_collection":"knowledge",`+old)
	put("document", `"crew_scope":"/",`+old)
	put("recent", `"_warm_collection":"","crew_scope":"/","crew_last_accessed":"2999-01-01T00:00:00"`)

	s.edit(s.acme, "retention: {unusedFor: 90d, history: 0}")
	s.settle(s.acme)
	var expired *v1alpha1.Expired
	enginetest.Eventually(t, func() error {
		status := s.statusOf(s.acme)
		expired = status.Expired
		return holds(expired != nil && expired.Memories == 2 && time.Since(expired.LastAt.Time) < time.Minute &&
			status.Records == 3, "the status is %+v", status)
	})
	left, err := s.as(key).Count(t.Context(), wire.Selection{DocumentIDs: []string{"document", "knowledge", "recent"}})
	s.Must(holds(left == 3, "%d of the others are left (%v)", left, err))
	s.Must(holds(s.keysFile().Retention["acme"].KeepHistory() == 0, "the keys file is %+v", s.keysFile()))

	loadGuardedKeys(s.crew, s.Pod)
	s.operator.awaitQuiet(s.Namespace, s.crew, 5)
	s.operator.stop()
	s.operator = startOperator(s.Namespace, often)
	s.operator.reconcile(s.Namespace, s.crew, 5)
	writes := s.operator.takeWrites()
	s.Must(holds(len(writes) == 0, "with nothing new to expire, there are %q", writes))

	// With no rule, an engine that has just started reports no expiry.
	s.edit(s.acme, "retention: null")
	s.settle(s.acme)
	s.Stop()
	s.startAgain()
	s.RefreshUntil(func() error { return s.put(key, "later", "") })
	s.RefreshUntil(func() error { return holds(s.statusOf(s.acme).Records == 4, "the usage is not refreshed") })
	after := s.statusOf(s.acme).Expired
	s.Must(holds(after.Memories == 2 && after.LastAt.Equal(&expired.LastAt), "it was %+v, and is %+v", expired, after))
}

func TestRetentionEntersTheKeysFileOnceTheEngineCanReadItAndThenStays(t *testing.T) {
	var isUpgraded atomic.Bool
	n := newNamespace(t, withoutCapabilities(t, &isUpgraded, wire.CapabilityRetention))
	s := tenancyIn(n, crewSpec(n, "{inputDim: 3, tls: {disabled: true}}"))
	expectAbsent := func(when string) {
		t.Helper()
		s.Must(holds(s.keysFile().Retention == nil, "%s, the keys file has retention", when))
	}
	s.edit(s.acme, "retention: {unusedFor: 0}")
	s.settle(s.acme)
	s.edit(s.acme, "retention: {unusedFor: 90d}")
	expectMessage(t, s.Await(s.acme, v1alpha1.ConditionStalled, v1alpha1.ReasonEngineOutdated),
		"too old for retention")
	expectAbsent("for an old engine")

	// The pull Secret holds the rollout back, so the pod that runs stays the same.
	const heldBack = ", pod: {imagePullSecrets: [{name: unlabelled}]}"
	s.edit(s.crew, "image: 'warm-server:9.0.0'"+heldBack)
	s.Await(s.crew, v1alpha1.ConditionStalled, v1alpha1.ReasonSecretNotUsable)
	isUpgraded.Store(true)
	s.edit(s.acme, "retention: {unusedFor: 80d}")
	s.Await(s.acme, v1alpha1.ConditionStalled, v1alpha1.ReasonEngineOutdated)
	expectAbsent("before an upgrade has finished")

	s.edit(s.crew, "image: null, pod: null")
	s.settle(s.acme)
	s.Must(holds(s.keysFile().Retention["acme"].KeepUnused() == 80*24*time.Hour, "a newer engine gets no retention"))

	s.edit(s.crew, "image: 'warm-server:mistyped'"+heldBack)
	s.Await(s.crew, v1alpha1.ConditionStalled, v1alpha1.ReasonSecretNotUsable)
	s.Must(holds(s.keysFile().Retention["acme"].KeepUnused() > 0, "an image that has not served has ended retention"))
}
