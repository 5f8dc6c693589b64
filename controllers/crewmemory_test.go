package controllers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/kubetest"
)

var threeDimensions = v1alpha1.CrewMemorySpec{InputDim: 3}

func expectMessage(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("got the message %q, want %q in it", got, want)
	}
}

func awaitArg(n kubetest.Namespace, arg string) {
	n.T.Helper()
	enginetest.Eventually(n.T, func() error {
		if args := kubetest.Get[appsv1.Deployment](n, "research-warm").Spec.Template.Spec.Containers[0].Args; !slices.Contains(args, arg) {
			return fmt.Errorf("%s is not in %q", arg, args)
		}
		return nil
	})
}

func TestAConvergedPassWritesNothingEvenInANewerOperator(t *testing.T) {
	n := kubetest.NewNamespace(t, admin)
	crew, tenant, _ := serve(n, v1alpha1.CrewMemorySpec{
		InputDim: 3, Resources: &v1alpha1.Resources{Limits: corev1.ResourceList{
			// The API server rewrites both.
			corev1.ResourceMemory: resource.MustParse("1024Mi"), corev1.ResourceCPU: resource.MustParse("0.1005"),
		}},
	})
	newer := operator
	newer.options.EngineImage = "warm-server:newer"
	// The cache may still be catching up with the last write of the running operator.
	enginetest.Eventually(t, func() error {
		log := &writeLog{Client: operator.Client}
		newer.Client = log
		crewResult, crewErr := crewMemoryReconciler{newer}.Reconcile(t.Context(), request(n.Name, crew.Name))
		tenantResult, tenantErr := memoryTenantReconciler{newer}.Reconcile(t.Context(), request(n.Name, tenant.Name))
		if len(log.writes) > 0 || crewErr != nil || tenantErr != nil || !crewResult.IsZero() || !tenantResult.IsZero() {
			return fmt.Errorf("wrote %v; results %v, %v; error %w", log.writes, crewResult, tenantResult, errors.Join(crewErr, tenantErr))
		}
		return nil
	})
}

func TestReadyWaitsForThePodOfTheNewSpec(t *testing.T) {
	n := kubetest.NewNamespace(t, admin)
	crew, tenant, oldPod := serve(n, threeDimensions)
	n.Must(n.Patch(crew, `{"spec": {"maxTopK": 500}}`))
	n.Await(crew, v1alpha1.ConditionReconciling, v1alpha1.ReasonEngineStarting)
	n.Await(tenant, v1alpha1.ConditionReconciling, v1alpha1.ReasonEngineStarting)
	awaitArg(n, "--max-top-k=500")
	if strategy := kubetest.Get[appsv1.Deployment](n, "research-warm").Spec.Strategy.Type; strategy != appsv1.RecreateDeploymentStrategyType {
		t.Errorf("the strategy is %s", strategy)
	}
	n.Must(n.Client.Delete(t.Context(), oldPod.object))
	startPod(n, crew)
	n.AwaitReady(crew, tenant)
}

func TestAnEditOfTheDeploymentIsReverted(t *testing.T) {
	n := kubetest.NewNamespace(t, admin)
	n.CrewMemory("research", threeDimensions)
	deployment := kubetest.Get[appsv1.Deployment](n, "research-warm")
	deployment.Spec.Template.Spec.Containers[0].Args[0] = "--input-dim=9"
	n.Must(n.Client.Update(t.Context(), deployment))
	awaitArg(n, "--input-dim=3")
}

func TestARetainedClaimIsRefusedForOtherVectors(t *testing.T) {
	n := kubetest.NewNamespace(t, admin)
	crew := n.CrewMemory("research", threeDimensions)
	n.Await(crew, v1alpha1.ConditionReconciling, v1alpha1.ReasonEngineStarting)
	claim, ca := kubetest.Get[corev1.PersistentVolumeClaim](n, "research-warm"), kubetest.Get[corev1.Secret](n, "research-warm-ca")
	if size := claim.Spec.Resources.Requests.Storage().String(); size != "5Gi" || len(claim.OwnerReferences)+len(ca.OwnerReferences) > 0 {
		t.Errorf("got size %s, and owners %v and %v", size, claim.OwnerReferences, ca.OwnerReferences)
	}
	n.Must(n.Client.Delete(t.Context(), crew))
	crew = n.CrewMemory("research", v1alpha1.CrewMemorySpec{InputDim: 4})
	expectMessage(t, n.Await(crew, v1alpha1.ConditionStalled, v1alpha1.ReasonVolumeMismatch), "made for inputDim 3 with no embedder, not inputDim 4")
	if after := kubetest.Get[corev1.PersistentVolumeClaim](n, claim.Name); after.ResourceVersion != claim.ResourceVersion {
		t.Error("the claim was changed")
	}
}

func TestTheVolumeGrowsOnlyIfItsClassAllows(t *testing.T) {
	n := kubetest.NewNamespace(t, admin)
	class := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: n.Name}, Provisioner: "test"}
	n.Must(admin.Create(t.Context(), class))
	crew, _, _ := serve(n, v1alpha1.CrewMemorySpec{InputDim: 3, Storage: v1alpha1.Storage{Volume: &v1alpha1.Volume{StorageClassName: &class.Name}}})
	claim := kubetest.Get[corev1.PersistentVolumeClaim](n, "research-warm")
	claim.Status.Phase = corev1.ClaimBound
	n.Must(n.Client.Status().Update(t.Context(), claim))

	n.Must(n.Patch(crew, `{"spec": {"storage": {"volume": {"size": "8Gi"}}}}`))
	expectMessage(t, n.Await(crew, v1alpha1.ConditionStalled, v1alpha1.ReasonVolumeNotGrown), "back to 5Gi")
	class.AllowVolumeExpansion = new(true)
	n.Must(admin.Update(t.Context(), class))
	n.AwaitReady(crew)
	if size := kubetest.Get[corev1.PersistentVolumeClaim](n, claim.Name).Spec.Resources.Requests.Storage().String(); size != "8Gi" {
		t.Errorf("the claim asks for %s", size)
	}
}

func TestADeletedClaimIsReportedWhileItCanBeSaved(t *testing.T) {
	n := kubetest.NewNamespace(t, admin)
	crew, _, _ := serve(n, threeDimensions)
	n.Must(n.Client.Delete(t.Context(), kubetest.Get[corev1.PersistentVolumeClaim](n, "research-warm")))
	expectMessage(t, n.Await(crew, v1alpha1.ConditionStalled, v1alpha1.ReasonVolumeDeleted), "to Retain now")
}

func TestARelabelledClaimStallsWithASafeRemedyAndKeysStillChange(t *testing.T) {
	n := kubetest.NewNamespace(t, admin)
	crew, _, pod := serve(n, threeDimensions)
	n.Must(n.Patch(kubetest.Get[corev1.PersistentVolumeClaim](n, "research-warm"), `{"metadata": {"labels": null}}`))
	expectMessage(t, n.Await(crew, v1alpha1.ConditionStalled, v1alpha1.ReasonNameTaken), "give it back the labels app.kubernetes.io/component=engine,")
	n.Must(n.Patch(pod.object, `{"metadata": {"annotations": null}}`))
	late := n.Tenant("late", crew.Name)
	pod.awaitKeyOf(late)
}

func TestAnUnscheduledPodIsReportedWithItsUnboundClaim(t *testing.T) {
	n := kubetest.NewNamespace(t, admin)
	crew, _, pod := serve(n, v1alpha1.CrewMemorySpec{InputDim: 3, Storage: v1alpha1.Storage{Volume: &v1alpha1.Volume{StorageClassName: new("typo")}}})
	unscheduled := kubetest.Get[corev1.Pod](n, pod.object.Name)
	unscheduled.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: "no node fits"}}
	n.Must(n.Client.Status().Update(t.Context(), unscheduled))
	expectMessage(t, n.Await(crew, v1alpha1.ConditionReconciling, v1alpha1.ReasonEngineStarting), `storage class "typo" is not bound: no node fits`)
}

func TestAStrangersServiceIsLeftAlone(t *testing.T) {
	n := kubetest.NewNamespace(t, admin)
	stranger := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: "research-warm"}, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}}}
	n.Must(n.Client.Create(t.Context(), stranger))
	crew := n.CrewMemory("research", threeDimensions)
	expectMessage(t, n.Await(crew, v1alpha1.ConditionStalled, v1alpha1.ReasonNameTaken), "Service research-warm")
	if kubetest.Get[corev1.Service](n, stranger.Name).ResourceVersion != stranger.ResourceVersion {
		t.Error("the Service was changed")
	}
	n.Must(n.Client.Delete(t.Context(), stranger))
	n.Await(crew, v1alpha1.ConditionReconciling, v1alpha1.ReasonEngineStarting)
}

func TestANewCAReachesTheEngineAndTheTenantsWithoutARestart(t *testing.T) {
	n := kubetest.NewNamespace(t, admin)
	crew, tenant, pod := serve(n, threeDimensions)
	old := n.Binding(tenant)
	n.Must(n.Client.Delete(t.Context(), kubetest.Get[corev1.Secret](n, "research-warm-ca")))
	pod.followAnnotation(func() error {
		if pod.try(old) == nil {
			return errors.New("the old certificate is still served")
		}
		return pod.try(n.Binding(tenant))
	})
	n.AwaitReady(crew, tenant)
}

// A writeLog records the writes that the reconcilers make, and sends none.
type writeLog struct {
	client.Client
	writes []string
}

func (w *writeLog) note(what any) error {
	w.writes = append(w.writes, fmt.Sprintf("%T", what))
	return nil
}

func (w *writeLog) Apply(_ context.Context, object runtime.ApplyConfiguration, _ ...client.ApplyOption) error {
	return w.note(object)
}

func (w *writeLog) Create(_ context.Context, object client.Object, _ ...client.CreateOption) error {
	return w.note(object)
}

func (w *writeLog) Patch(_ context.Context, object client.Object, _ client.Patch, _ ...client.PatchOption) error {
	return w.note(object)
}

func (w *writeLog) Status() client.SubResourceWriter {
	status := client.NewDryRunClient(w.Client).Status()
	_ = w.note(status)
	return status
}
