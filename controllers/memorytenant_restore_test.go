package controllers_test

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/test/kubetest"
)

func listKind(n kubetest.Namespace, apiVersion, kind string) []unstructured.Unstructured {
	list := unstructured.UnstructuredList{Object: map[string]any{"apiVersion": apiVersion, "kind": kind + "List"}}
	n.Must(n.Client.List(n.T.Context(), &list))
	return list.Items
}

// restoreKind copies objects as Velero does: with no UID, owner or status.
func restoreKind(from, to kubetest.Namespace, apiVersion, kind string) {
	for _, object := range listKind(from, apiVersion, kind) {
		labels, annotations := object.GetLabels(), object.GetAnnotations()
		object.Object["metadata"] = map[string]any{"name": object.GetName()}
		object.SetLabels(labels)
		object.SetAnnotations(annotations)
		delete(object.Object, "status")
		to.Must(to.Client.Create(to.T.Context(), &object))
	}
}

func TestARestoreKeepsKeysOverlapsAndErasures(t *testing.T) {
	old := newTenancy(t)
	doomed, _ := old.addDoomed()
	old.edit(old.acme, "readOnlySecretName: reader")
	replaced, current, readOnly := old.keyIn("acme-memory"), old.changeKey("generation: 3"), old.keyIn("reader")
	old.Must(old.put(current, "a", "text"))
	expiry := old.statusOf(old.acme).OldKeysExpireAt
	old.Stop()
	old.awaitReason(doomed, v1alpha1.ReasonEngineStarting)
	old.remove(doomed)
	old.operator.stop()

	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: old.Name + "-restored"}}
	old.Must(admin.Create(t.Context(), namespace))
	n := kubetest.Namespace{T: t, Name: namespace.Name, Client: client.NewNamespacedClient(admin, namespace.Name)}
	startOperator(n)
	restoreKind(old.Namespace, n, "v1", "Secret")
	restoreKind(old.Namespace, n, "v1", "PersistentVolumeClaim")
	claim := kubetest.Get[corev1.PersistentVolumeClaim](n, "research-warm")
	restoreKind(old.Namespace, n, v1alpha1.GroupVersion.String(), "CrewMemory")
	restoreKind(old.Namespace, n, v1alpha1.GroupVersion.String(), "MemoryTenant")

	s := &tenancy{
		crew: kubetest.Get[v1alpha1.CrewMemory](n, "research"), acme: kubetest.Get[v1alpha1.MemoryTenant](n, "acme"),
	}
	s.Pod = n.StartPodIn(s.crew, old.Root)
	s.settle(s.acme)
	status := s.statusOf(s.acme)
	s.Must(cmp.Or(
		holds(s.keyIn("acme-memory") == current && s.keyIn("reader") == readOnly, "a key changed"),
		holds(status.KeyGeneration == 3 && status.OldKeysExpireAt.Equal(expiry), "the status is %+v", status),
		holds(metav1.IsControlledBy(s.secret("acme-memory"), s.acme), "the Secret was not adopted"),
		holds(string(s.Binding(s.acme).CACert) == string(old.Binding(old.acme).CACert), "the CA changed"),
		holds(kubetest.Get[corev1.PersistentVolumeClaim](n, claim.Name).ResourceVersion == claim.ResourceVersion,
			"the claim changed"),
		s.opens("acme", replaced, current, readOnly),
	))
	s.expectRecords(current, 1)
	s.awaitEvent("TenantErased")
	s.expectErased(doomed.Name, true)
}

func TestTrackingMetadataReachesNoClaimOrSecret(t *testing.T) {
	n := newNamespace(t)
	tracked := func(name string) metav1.ObjectMeta {
		return metav1.ObjectMeta{
			Name: name,
			Labels: map[string]string{
				"app.kubernetes.io/instance": "tracked", "argocd.argoproj.io/instance": "tracked",
			},
			Annotations: map[string]string{"argocd.argoproj.io/tracking-id": "tracked"},
		}
	}
	crew := &v1alpha1.CrewMemory{ObjectMeta: tracked("research"), Spec: threeDimensions}
	tenant := &v1alpha1.MemoryTenant{ObjectMeta: tracked("acme"), Spec: v1alpha1.MemoryTenantSpec{
		CrewMemoryRef: v1alpha1.CrewMemoryRef{Name: crew.Name}, ReadOnlySecretName: "reader",
	}}
	n.Must(cmp.Or(n.Client.Create(t.Context(), crew), n.Client.Create(t.Context(), tenant)))
	n.StartPod(crew).RefreshUntil(func() error {
		secrets := listKind(n, "v1", "Secret")
		return holds(len(secrets) == 7, "there are %d Secrets", len(secrets))
	})
	for _, object := range slices.Concat(listKind(n, "v1", "Secret"), listKind(n, "v1", "PersistentVolumeClaim")) {
		values := slices.AppendSeq(slices.Collect(maps.Values(object.GetLabels())),
			maps.Values(object.GetAnnotations()))
		if strings.Contains(strings.Join(values, " "), "tracked") {
			t.Errorf("%s %s has %v and %v", object.GetKind(), object.GetName(), object.GetLabels(),
				object.GetAnnotations())
		}
	}
}
