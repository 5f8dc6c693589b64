package controllers_test

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/resources"
	engineclient "crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/kubetest"
)

const (
	firstOwnKey  = "the-first-key-from-a-users-vault"
	secondOwnKey = "the-second-key-from-a-users-vault"
	thirdOwnKey  = "the-third-key-from-a-users-vault"
)

// changeKey edits acme's key, and returns the one that is published once it is Ready.
func (s *tenancy) changeKey(key string) string {
	s.T.Helper()
	s.edit(s.acme, "key: {"+key+"}")
	s.settle(s.acme)
	return s.keyIn("acme-memory")
}

func TestARotatedKeyIsPublishedOnceAcceptedEvenAcrossARestart(t *testing.T) {
	s := newTenancy(t)
	first := s.keyIn("acme-memory")
	s.edit(s.acme, "key: {generation: 1}")
	s.Await(s.acme, v1alpha1.ConditionReconciling, v1alpha1.ReasonLoadingKeys)
	second := string(s.secret("acme-memory").Data["next-key"])
	s.Await(s.crew, v1alpha1.ConditionReconciling, v1alpha1.ReasonLoadingKeys)

	s.operator.stop()
	s.edit(s.acme, "key: {overlap: 1h}")
	startOperator(s.Namespace)
	s.Await(s.acme, v1alpha1.ConditionReconciling, v1alpha1.ReasonLoadingKeys)
	s.Must(holds(s.keyIn("acme-memory") == first &&
		s.statusOf(s.acme).KeyGeneration == 0, "a key that the engine lacks was published"))
	s.settle(s.acme)
	s.Must(holds(s.keyIn("acme-memory") == second, "the restart changed the next key"))
	expectMessage(t, s.awaitEvent("KeyRotated"), "the old one works until")

	third := s.changeKey("generation: 2")
	s.Must(s.opens("acme", first, second, third))
	status := s.statusOf(s.acme)
	s.Must(holds(third != second && status.KeyGeneration == 2 && status.OldKeysExpireAt != nil,
		"after two rotations the status is %+v", status))

	s.Must(holds(s.changeKey("generation: 0") == third, "lowering the generation changed the key"))
	s.Must(holds(s.changeKey("overlap: 0s") == third &&
		s.statusOf(s.acme).OldKeysExpireAt == nil, "ending the overlaps changed the key, or left an expiry"))
	s.Must(s.refuses(first, second))
	fourth := s.changeKey("generation: 1, overlap: 24h")
	s.Must(cmp.Or(holds(fourth != third, "a raise after a lowering changed no key"), s.opens("acme", third, fourth),
		s.refuses(first, second)))
}

func TestAnOldKeyExpiresWithTheOperatorStopped(t *testing.T) {
	s := newTenancy(t)
	// On a busy machine the overlap can end before the operator is stopped, which would prove nothing.
	for generation := 1; ; generation++ {
		old := s.keyIn("acme-memory")
		current := s.changeKey(fmt.Sprintf("generation: %d, overlap: %s", generation, time.Second<<generation))
		if s.operator.stop(); s.isInKeysFile(old) {
			enginetest.Eventually(t, func() error { return s.refuses(old) })
			s.Must(s.opens("acme", current))
			return
		}
		s.operator = startOperator(s.Namespace)
	}
}

func TestAKeyRevokedWithNoEngineStaysRevoked(t *testing.T) {
	for name, absence := range absences {
		t.Run(name, func(t *testing.T) {
			s := newTenancy(t)
			s.edit(s.acme, "readOnlySecretName: reader")
			s.settle(s.acme)
			revoked := []string{s.keyIn("acme-memory"), s.keyIn("reader")}
			absence.begin(s)
			s.awaitReason(s.acme, absence.reason)
			for _, key := range []string{"{generation: 1, overlap: 0s}", "{overlap: 24h}", "null"} {
				s.edit(s.acme, "key: "+key)
				s.awaitReason(s.acme, absence.reason)
			}
			s.Must(s.Patch(s.secret("reader"), `{"metadata": {"annotations": null}}`))
			absence.end(s)
			s.startAgain()
			s.Must(s.refuses(revoked...))
			s.RefreshUntil(func() error { return s.opens("acme", s.keyIn("acme-memory"), s.keyIn("reader")) })
			s.Must(s.refuses(revoked...))
		})
	}
}

func TestARevocationReachesAnEngineThatTheOperatorCannot(t *testing.T) {
	s := newTenancy(t)
	revoked := s.keyIn("acme-memory")
	kubetest.Routes.Delete(s.Address())
	s.edit(s.acme, "key: {generation: 1, overlap: 0s}")
	s.Await(s.acme, v1alpha1.ConditionReconciling, v1alpha1.ReasonEngineUnreachable)
	s.FollowAnnotation(func() error { return s.refuses(revoked) })

	kubetest.Routes.Store(s.Address(), s.Engine.Address)
	current := s.changeKey("overlap: 24h")
	s.Must(cmp.Or(s.opens("acme", current), s.refuses(revoked)))
	expectMessage(t, s.awaitEvent("KeyRotated"), "is revoked")
}

func TestAUsersOwnKeyRotatesUnderSteadyTraffic(t *testing.T) {
	s := newTenancy(t)
	generated := s.keyIn("acme-memory")
	// One crew has read its key once, and another reads the Secret for each request.
	underTraffic := func(isWanted func(key string) bool) {
		t.Helper()
		s.RefreshUntil(func() error {
			published := s.keyIn("acme-memory")
			s.Must(cmp.Or(s.put(generated, "a", "steady"), s.put(published, "b", "steady")))
			return cmp.Or(holds(isWanted(published), "another key is published"), s.isReady(s.acme))
		})
	}
	is := func(wanted string) func(string) bool { return func(key string) bool { return key == wanted } }

	s.bringKey("vault", firstOwnKey+"\n")
	s.edit(s.acme, "key: {secretRef: {name: vault}}")
	underTraffic(is(firstOwnKey))

	s.bringKey("vault", secondOwnKey)
	s.Await(s.acme, v1alpha1.ConditionReconciling, v1alpha1.ReasonLoadingKeys)
	s.Must(s.refuses(secondOwnKey))
	underTraffic(is(secondOwnKey))
	s.Must(s.opens("acme", firstOwnKey))

	s.edit(s.acme, "key: {secretRef: null}")
	underTraffic(func(key string) bool { return strings.HasPrefix(key, "warm_") && key != generated })
	regenerated := s.keyIn("acme-memory")
	s.edit(s.acme, "key: {secretRef: {name: vault}}")
	underTraffic(is(secondOwnKey))

	s.Must(holds(s.changeKey("generation: 1, overlap: 2s") == secondOwnKey, "the generation replaced the user's key"))
	s.RefreshUntil(func() error { return s.refuses(generated, firstOwnKey, regenerated) })

	s.bringKey("vault", thirdOwnKey)
	s.RefreshUntil(func() error { return cmp.Or(s.opens("acme", thirdOwnKey), s.refuses(secondOwnKey)) })
}

func TestAnUnusableOwnKeyStallsItsTenantWhichKeepsItsKey(t *testing.T) {
	s := newTenancy(t)
	expectStall := func(reason, message string) {
		t.Helper()
		expectMessage(t, s.Await(s.acme, v1alpha1.ConditionStalled, reason), message)
	}
	generated := s.keyIn("acme-memory")
	s.edit(s.acme, "key: {secretRef: {name: vault}, overlap: 0s}")
	expectStall(v1alpha1.ReasonSecretNotUsable, "Secret vault does not exist")
	s.bringKey("vault", firstOwnKey[:23])
	expectStall(v1alpha1.ReasonKeyInvalid, "24 to 512 characters")
	s.Must(holds(s.keyIn("acme-memory") == generated && s.isInKeysFile(generated), "the generated key was given up"))

	s.bringKey("vault", firstOwnKey)
	s.settle(s.acme)
	s.Must(s.Patch(s.secret("vault"),
		`{"metadata": {"labels": null}, "stringData": {"WARM_API_KEY": "`+secondOwnKey+`"}}`))
	expectStall(v1alpha1.ReasonSecretNotUsable, "lacks the label crewmemory.dev/usable=true")
	s.settle(s.addTenant("later", ""))
	s.Must(cmp.Or(s.opens("acme", firstOwnKey), s.refuses(generated, secondOwnKey)))
}

func TestASharedKeyStaysWithTheTenantThatHadItFirst(t *testing.T) {
	s := newTenancy(t)
	s.bringKey("vault", firstOwnKey)
	holder := s.addTenant("holder", "key: {secretRef: {name: vault}}")
	s.settle(holder)

	// acme is the older, and with no overlap it has no other key.
	s.operator.stop()
	s.edit(s.acme, "key: {secretRef: {name: vault}, overlap: 0s}")
	newcomer := s.addTenant("a-newcomer", "key: {secretRef: {name: vault}}")
	startOperator(s.Namespace)
	s.settle(s.addTenant("later", ""))
	s.Must(s.opens("holder", firstOwnKey))
	for _, tenant := range []*v1alpha1.MemoryTenant{s.acme, newcomer} {
		expectMessage(t, s.Await(tenant, v1alpha1.ConditionStalled, v1alpha1.ReasonKeyInvalid),
			"give each tenant its own")
	}
	s.settle(holder)
	s.Must(s.opens("holder", firstOwnKey))
}

func TestTheReadOnlyKeyCannotWriteAndEndsWithItsSecret(t *testing.T) {
	s := newTenancy(t)
	s.Must(s.put(s.keyIn("acme-memory"), "a", "kept"))
	s.edit(s.acme, "readOnlySecretName: reader")
	s.settle(s.acme)
	first := s.keyIn("reader")
	s.changeKey("generation: 1")
	reader, second := s.secret("reader"), s.keyIn("reader")
	s.Must(holds(second != first, "the read-only key was not rotated"))
	for _, key := range []string{first, second} {
		err := s.put(key, "b", "refused")
		s.Must(holds(engineclient.Status(err) == http.StatusForbidden, "a write gets %v", err))
		s.expectRecords(key, 1)
	}

	s.edit(s.acme, "readOnlySecretName: renamed")
	s.settle(s.acme)
	renamed, third := s.secret("renamed"), s.keyIn("renamed")
	s.Must(cmp.Or(s.isGone(reader), s.refuses(first, second), s.opens("acme", third)))

	s.edit(s.acme, "readOnlySecretName: null")
	s.settle(s.acme)
	s.Must(cmp.Or(s.isGone(renamed), s.refuses(third), s.opens("acme", s.keyIn("acme-memory"))))
}

func TestAKeySurvivesEditsOfTheRestOfItsSecret(t *testing.T) {
	s := newTenancy(t)
	before := s.Binding(s.acme)
	for _, patch := range []string{
		`{"metadata": {"labels": null}}`,
		`{"metadata": {"annotations": null, "ownerReferences": null}}`,
		`{"stringData": {"WARM_URL": "https://elsewhere.invalid"}, "data": {"WARM_TENANT_ID": null}}`,
	} {
		s.Must(s.Patch(s.secret("acme-memory"), patch))
		enginetest.Eventually(t, func() error {
			secret, after := s.secret("acme-memory"), s.Binding(s.acme)
			return holds(secret.Labels[resources.LabelTenant] == "acme" && len(secret.OwnerReferences) == 1 &&
				after.URL == before.URL && after.Tenant == "acme",
				"%s was not undone", patch)
		})
		s.Must(holds(s.keyIn("acme-memory") == before.APIKey && s.isInKeysFile(before.APIKey),
			"%s replaced the key", patch))
	}
}

func TestADeletedOrOverwrittenKeyIsReplacedAndStopsWorking(t *testing.T) {
	s := newTenancy(t)
	lost := []string{s.keyIn("acme-memory"), s.changeKey("generation: 1")}
	awaitReplacement := func() {
		t.Helper()
		s.RefreshUntil(func() error { return cmp.Or(s.refuses(lost...), s.opens("acme", s.keyIn("acme-memory"))) })
	}
	s.Must(s.Client.Delete(t.Context(), s.secret("acme-memory")))
	awaitReplacement()
	expectMessage(t, s.awaitEvent("KeyReplaced"), "Secret acme-memory was lost")

	lost = append(lost, s.keyIn("acme-memory"), firstOwnKey)
	s.Must(s.Patch(s.secret("acme-memory"), `{"stringData": {"WARM_API_KEY": "`+firstOwnKey+`"}}`))
	awaitReplacement()
	s.settle(s.acme)
}

func TestAWriteUnderWayDoesNotBringBackADeletedKey(t *testing.T) {
	s := newTenancy(t)
	secret, lost := s.secret("acme-memory"), s.keyIn("acme-memory")
	// A failure leaves the key, which is checked.
	deleteOnce := sync.OnceFunc(func() { _ = s.Client.Delete(t.Context(), secret) })
	s.operator.beforeWrite.Store(new(func(request *http.Request) {
		if strings.HasSuffix(request.URL.Path, "/acme-memory") {
			deleteOnce()
		}
	}))
	s.edit(s.acme, "key: {generation: 1}")
	s.Await(s.acme, v1alpha1.ConditionReconciling, v1alpha1.ReasonLoadingKeys)
	s.settle(s.acme)
	s.Must(s.refuses(lost))
}
