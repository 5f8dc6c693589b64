package controllers_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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

func TestReadyWaitsForThePodOfTheNewSpec(t *testing.T) {
	n := newNamespace(t)
	crew, tenant, oldPod := serve(n, threeDimensions)
	n.Must(n.Patch(crew, `{"spec": {"maxTopK": 500}}`))
	n.Await(crew, v1alpha1.ConditionReconciling, v1alpha1.ReasonEngineStarting)
	n.Await(tenant, v1alpha1.ConditionReconciling, v1alpha1.ReasonEngineStarting)
	awaitArg(n, "--max-top-k=500")
	if strategy := kubetest.Get[appsv1.Deployment](n, "research-warm").Spec.Strategy.Type; strategy != appsv1.RecreateDeploymentStrategyType {
		t.Errorf("the strategy is %s", strategy)
	}
	n.Must(n.Client.Delete(t.Context(), oldPod.Object))
	n.StartPod(crew)
	n.AwaitReady(crew, tenant)
}

func TestAnEditOfTheDeploymentIsReverted(t *testing.T) {
	n := newNamespace(t)
	n.CrewMemory("research", threeDimensions)
	deployment := kubetest.Get[appsv1.Deployment](n, "research-warm")
	deployment.Spec.Template.Spec.Containers[0].Args[0] = "--input-dim=9"
	n.Must(n.Client.Update(t.Context(), deployment))
	awaitArg(n, "--input-dim=3")
}

func TestARetainedClaimIsRefusedForOtherVectors(t *testing.T) {
	n := newNamespace(t)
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
	n := newNamespace(t)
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
	n := newNamespace(t)
	crew, _, _ := serve(n, threeDimensions)
	n.Must(n.Client.Delete(t.Context(), kubetest.Get[corev1.PersistentVolumeClaim](n, "research-warm")))
	expectMessage(t, n.Await(crew, v1alpha1.ConditionStalled, v1alpha1.ReasonVolumeDeleted), "to Retain now")
}

func TestARelabelledClaimStallsWithASafeRemedyAndKeysStillChange(t *testing.T) {
	n := newNamespace(t)
	crew, _, pod := serve(n, threeDimensions)
	n.Must(n.Patch(kubetest.Get[corev1.PersistentVolumeClaim](n, "research-warm"), `{"metadata": {"labels": null}}`))
	expectMessage(t, n.Await(crew, v1alpha1.ConditionStalled, v1alpha1.ReasonNameTaken), "give it back the labels app.kubernetes.io/component=engine,")
	n.Must(n.Patch(pod.Object, `{"metadata": {"annotations": null}}`))
	late := n.Tenant("late", crew.Name)
	pod.AwaitKeyOf(late)
}

func TestAnUnscheduledPodIsReportedWithItsUnboundClaim(t *testing.T) {
	n := newNamespace(t)
	crew, _, pod := serve(n, v1alpha1.CrewMemorySpec{InputDim: 3, Storage: v1alpha1.Storage{Volume: &v1alpha1.Volume{StorageClassName: new("typo")}}})
	unscheduled := kubetest.Get[corev1.Pod](n, pod.Object.Name)
	unscheduled.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: "no node fits"}}
	n.Must(n.Client.Status().Update(t.Context(), unscheduled))
	expectMessage(t, n.Await(crew, v1alpha1.ConditionReconciling, v1alpha1.ReasonVolumeUnbound), `storage class "typo" is not bound: no node fits`)
}

func TestAStrangersServiceIsLeftAlone(t *testing.T) {
	n := newNamespace(t)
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
	n := newNamespace(t)
	crew, tenant, pod := serve(n, threeDimensions)
	old := n.Binding(tenant)
	n.Must(n.Client.Delete(t.Context(), kubetest.Get[corev1.Secret](n, "research-warm-ca")))
	pod.FollowAnnotation(func() error {
		if pod.Try(old) == nil {
			return errors.New("the old certificate is still served")
		}
		return pod.Try(n.Binding(tenant))
	})
	n.AwaitReady(crew, tenant)
}
