package controllers_test

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync/atomic"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/kubetest"
	"crewmemory.dev/warm-operator/test/postgrestest"
)

// awaitLoss keeps the mounts fresh until a tenant and its CrewMemory say that its records are lost, and why.
func (s *tenancy) awaitLoss(tenant *v1alpha1.MemoryTenant, cause string) {
	s.T.Helper()
	s.RefreshUntil(func() error {
		status := s.statusOf(tenant)
		stalled := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionStalled)
		return holds(stalled != nil && stalled.Reason == v1alpha1.ReasonDataLost, "the status is %+v", status)
	})
	expectMessage(s.T, s.Await(tenant, v1alpha1.ConditionStalled, v1alpha1.ReasonDataLost), cause)
	expectMessage(s.T, s.Await(s.crew, v1alpha1.ConditionStalled, v1alpha1.ReasonDataLost), cause)
}

// startEmpty gives up the missing records of the CrewMemory, or of one tenant.
func (s *tenancy) startEmpty(resource client.Object) {
	s.T.Helper()
	s.acceptLoss(resource, kubetest.Get[v1alpha1.CrewMemory](s.Namespace, s.crew.Name).Status.MissingData.ID)
}

func (s *tenancy) acceptLoss(resource client.Object, loss string) {
	s.T.Helper()
	s.Must(s.Patch(resource,
		fmt.Sprintf(`{"metadata": {"annotations": {%q: %q}}}`, v1alpha1.AnnotationStartEmpty, loss)))
}

// deleteClaim also does the cluster's part, which is to let the claim go and empty its volume. No pod may be running.
func (s *tenancy) deleteClaim() {
	s.T.Helper()
	claim := kubetest.Get[corev1.PersistentVolumeClaim](s.Namespace, "research-warm")
	s.Must(s.Patch(claim, `{"metadata": {"finalizers": null}}`))
	s.Must(os.RemoveAll(filepath.Join(s.Root, "data")))
	s.Must(client.IgnoreNotFound(s.Client.Delete(s.T.Context(), claim)))
}

// expectDataLost checks that a crew with this key can neither read nor write.
func (s *tenancy) expectDataLost(key string) {
	s.T.Helper()
	_, err := s.as(key).Count(s.T.Context(), wire.Selection{})
	s.Must(cmp.Or(isRefusedAs(wire.CodeDataLost, err), isRefusedAs(wire.CodeDataLost, s.put(key, "new", "text"))))
}

func (s *tenancy) export(key string) io.Reader {
	s.T.Helper()
	export, err := s.as(key).Export(s.T.Context())
	s.Must(err)
	defer export.Close()
	content, err := io.ReadAll(export)
	s.Must(err)
	return bytes.NewReader(content)
}

// awaitStore returns once the operator has seen that a tenant has a store.
func (s *tenancy) awaitStore(tenant string) {
	s.T.Helper()
	s.operator.reconcile(s.Namespace, s.crew, 1)
	awaitObject(s.Namespace, "research-warm-state", func(state *corev1.Secret) bool {
		return string(state.Data["store."+tenant]) == "stored"
	})
}

func TestALostClaimIsDataLostUntilTheRecordsAreBack(t *testing.T) {
	for name, absence := range absences {
		t.Run(name, func(t *testing.T) {
			s := newTenancy(t)
			key := s.keyIn("acme-memory")
			s.Must(s.put(key, "a", "text"))
			export := s.export(key)
			absence.begin(s)
			s.awaitReason(s.acme, absence.reason)
			s.deleteClaim()
			absence.end(s)
			s.Await(s.crew, v1alpha1.ConditionStalled, v1alpha1.ReasonDataLost)
			s.Pod = s.StartPodIn(s.crew, s.Root)

			s.expectDataLost(key)
			s.awaitLoss(s.acme, "gone")
			awaitEventLine(s.Namespace, "Warning DataLost: the records of tenant acme")
			s.operator.awaitQuiet(s.Namespace, s.crew, 2)
			s.expectDataLost(key)

			_, err := s.as(key).Import(t.Context(), export, false)
			s.Must(err)
			s.operator.reconcile(s.Namespace, s.crew, 1)
			s.settle(s.acme)
			s.AwaitReady(s.crew)
			s.expectRecords(key, 1)
		})
	}
}

func TestBringingTheStorageBackAlsoReleasesTenantsThatNeverWrote(t *testing.T) {
	s := newTenancy(t)
	idle := s.addTenant("idle", "")
	s.settle(idle)
	s.Must(s.put(s.keyIn("acme-memory"), "a", "text"))
	original := s.Root
	s.Stop()
	s.Pod = s.StartPod(s.crew)
	s.awaitLoss(idle, "the storage is not the one that they were on")

	s.Stop()
	s.Pod = s.StartPodIn(s.crew, original)
	s.settle(s.acme, idle)
	s.AwaitReady(s.crew)
	s.expectRecords(s.keyIn("acme-memory"), 1)
}

func TestAnEngineOnADroppedSchemaRefusesCrewsWithNoOperator(t *testing.T) {
	s := newReplicas(t, 1)
	key := s.keyIn("acme-memory")
	s.operator.awaitQuiet(s.Namespace, s.crew, 2)
	s.operator.stop()
	s.Must(s.put(key, "a", "text"))
	kill(s.Pod)
	postgrestest.DropSchema(t, s.crew.Schema())
	s.Pod = s.StartPod(s.crew)
	s.expectDataLost(key)

	startOperator(s.Namespace)
	s.awaitLoss(s.acme, "the storage is not the one that they were on")
	newcomer := s.addTenant("newcomer", "")
	s.settle(newcomer)
	s.Must(s.put(s.keyIn("newcomer-memory"), "a", "text"))
	s.expectDataLost(key)

	s.startEmpty(s.crew)
	s.settle(s.acme)
	s.expectRecords(key, 0)
	expectMessage(t, s.awaitEvent("StartedEmpty"), "tenant acme")
}

func TestGivingUpRecordsAcceptsOneLossOfOneTenant(t *testing.T) {
	s := newTenancy(t)
	other, spared := s.addTenant("other", ""), s.addTenant("spared", "")
	s.settle(other, spared)
	loseStores := func(tenants ...string) {
		for _, tenant := range tenants {
			s.Must(s.put(s.keyIn(tenant+"-memory"), "a", "text"))
			s.awaitStore(tenant)
		}
		s.operator.reconcile(s.Namespace, s.crew, 1)
		s.Stop()
		for _, tenant := range tenants {
			s.Must(os.RemoveAll(filepath.Dir(s.storeOf(tenant))))
		}
		s.Pod = s.StartPodIn(s.crew, s.Root)
		s.expectDataLost(s.keyIn("acme-memory"))
		s.awaitLoss(s.acme, "gone from the storage")
	}
	s.Must(s.put(s.keyIn("spared-memory"), "a", "text"))

	loseStores("acme", "other")
	missing := kubetest.Get[v1alpha1.CrewMemory](s.Namespace, "research").Status.MissingData
	s.Must(holds(slices.Equal(missing.Tenants, []string{"acme", "other"}), "the status lists %+v", missing))
	s.startEmpty(s.acme)
	s.settle(s.acme, spared)
	s.expectRecords(s.keyIn("acme-memory"), 0)
	s.expectRecords(s.keyIn("spared-memory"), 1)
	s.expectDataLost(s.keyIn("other-memory"))

	loseStores("acme")
}

func TestNoteIDsSkipAheadOnlyForATenantWhoseRecordsWereGivenUp(t *testing.T) {
	s := newTenancy(t)
	saveNote := func(tenant string) string {
		var result struct {
			Content []struct {
				Text string `json:"text"`
			} `json:"content"`
		}
		call := map[string]any{"name": "save_memory", "arguments": map[string]string{"project": "p", "text": "note"}}
		s.Must(s.as(s.keyIn(tenant+"-memory")).MCP(t.Context(), "tools/call", call, &result))
		return result.Content[0].Text
	}
	expectMessage(t, saveNote("acme"), "#1:")
	s.awaitStore("acme")
	s.Stop()
	s.Pod = s.StartPod(s.crew)
	s.awaitLoss(s.acme, "gone")
	s.startEmpty(s.crew)
	newcomer := s.addTenant("newcomer", "")
	s.settle(s.acme, newcomer)

	if saved := saveNote("acme"); !regexp.MustCompile(`#\d{10,}:`).MatchString(saved) {
		t.Errorf("got %q", saved)
	}
	expectMessage(t, saveNote("newcomer"), "#1:")
	s.awaitStore("acme")
	s.RefreshUntil(func() error { return holds(len(s.keysFile().Storage.Lost) == 0, "acme is still listed as lost") })
}

func TestAnEngineThatCannotGuardItsStorageLosesTheKeysOfLostTenants(t *testing.T) {
	n := kubetest.NewNamespace(t, admin)
	o := startOperator(n, withoutCapabilities(t, new(atomic.Bool), wire.CapabilityStorageGuard))
	s := tenancyIn(n, crewSpec(n, "{inputDim: 3, tls: {disabled: true}}"))
	key := s.keyIn("acme-memory")
	s.Must(s.put(key, "a", "text"))
	o.reconcile(n, s.crew, 2)
	s.Must(holds(s.keysFile().Storage.ID == "", "the engine would refuse %+v", s.keysFile()))

	absences["hibernated"].begin(s)
	s.deleteClaim()
	absences["hibernated"].end(s)
	s.Await(s.crew, v1alpha1.ConditionStalled, v1alpha1.ReasonDataLost)
	s.Pod = s.StartPodIn(s.crew, s.Root)
	s.Must(s.refuses(key))
	s.awaitLoss(s.acme, "gone")

	s.startEmpty(s.crew)
	s.settle(s.acme)
	s.expectRecords(key, 0)
}

func TestStorageThatIsLostDuringAnUpgradeIsGuardedToo(t *testing.T) {
	n := kubetest.NewNamespace(t, admin)
	o := startOperator(n, withDefaultImage("warm-server:new"))
	crew := n.CrewMemory("research", crewSpec(n, "{inputDim: 3, image: 'warm-server:old'}"))
	s := &tenancy{crew: crew, acme: n.Tenant("acme", "research"), Pod: n.StartPod(crew)}
	s.settle(s.acme)
	key := s.keyIn("acme-memory")
	s.Must(s.put(key, "a", "text"))
	s.edit(s.crew, "image: 'warm-server:new'")
	awaitImage(n, s.crew, "warm-server:new")
	o.stop()
	s.Stop()
	s.Pod = s.StartPod(s.crew)
	s.expectDataLost(key)
}

func TestAClaimThatNeverHeldAStoreIsNoLoss(t *testing.T) {
	for name, absence := range absences {
		t.Run(name, func(t *testing.T) {
			s := newTenancy(t)
			if name == "hibernated" {
				s.edit(s.crew, "replicas: 0")
			} else {
				s.remove(s.crew)
			}
			s.awaitUnused()
			s.Stop()
			s.deleteClaim()
			absence.end(s)
			s.startAgain()
			s.settle(s.acme)
			s.Must(holds(len(s.eventMessages("DataLost")) == 0, "a loss was reported"))
		})
	}
}

func TestAnUnusedClaimThatDoesNotFitCanBeDeletedWithNoLoss(t *testing.T) {
	n := newNamespace(t)
	s := &tenancy{}
	s.crew, s.acme, s.Pod = serve(n, crewSpec(n, "{inputDim: 4}"))
	patchStatusOf(n, objectNamed("PersistentVolumeClaim research-warm"), "{phase: Bound}")
	s.remove(s.crew)
	s.awaitUnused()
	s.Stop()
	s.crew = s.CrewMemory("research", threeDimensions)
	s.Await(s.crew, v1alpha1.ConditionStalled, v1alpha1.ReasonVolumeMismatch)
	s.deleteClaim()
	awaitObject(n, "research-warm", func(d *appsv1.Deployment) bool { return metav1.IsControlledBy(d, s.crew) })
	s.Pod = s.StartPodIn(s.crew, s.Root)
	s.settle(s.acme)
}

// awaitUnused returns once the operator has seen the engine stop with no store.
func (s *tenancy) awaitUnused() {
	s.T.Helper()
	awaitObject(s.Namespace, "research-warm-state", func(state *corev1.Secret) bool {
		return bytes.Contains(state.Data["storage"], []byte("unused"))
	})
}
