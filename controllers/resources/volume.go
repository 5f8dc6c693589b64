package resources

import (
	"cmp"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	appsapply "k8s.io/client-go/applyconfigurations/apps/v1"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"

	"crewmemory.dev/warm-operator/api/v1alpha1"
)

const (
	// A claim records which vectors it holds, for the CrewMemory that finds it later.
	annotationInputDim = "crewmemory.dev/input-dim"
	annotationEmbedder = "crewmemory.dev/embedder"
	// annotationRequest has the size and class as they were asked for, before any default or webhook.
	annotationRequest = "crewmemory.dev/request"
	// annotationMadeFor has the UID of the CrewMemory that made the claim.
	annotationMadeFor = "crewmemory.dev/made-for"
)

const dataPath = "/data"

// Volume is the Storage of one pod with a PersistentVolumeClaim.
type Volume struct{}

// IsShared is false.
func (Volume) IsShared() bool { return false }

func (Volume) flag(*v1alpha1.CrewMemory) string { return "--data-dir=" + dataPath }

func (Volume) attach(crew *v1alpha1.CrewMemory, _ Engine, pod *podConfig, server *containerConfig) {
	claim := coreapply.PersistentVolumeClaimVolumeSource().WithClaimName(EngineID(crew).Name)
	pod.WithVolumes(coreapply.Volume().WithName("data").WithPersistentVolumeClaim(claim))
	server.WithVolumeMounts(coreapply.VolumeMount().WithName("data").WithMountPath(dataPath))
	// The kubelet then opens every file to the group, so another user can read those that version 0.2.0 wrote as 0600.
	// That is quick, because a tenant has only a few files.
	pod.SecurityContext.WithFSGroupChangePolicy(corev1.FSGroupChangeAlways)
}

// strategy is Recreate, because a rolling update would wait for a new pod that waits for the old pod's volume.
func (Volume) podAnnotations() map[string]string { return nil }

func (Volume) strategy() *appsapply.DeploymentStrategyApplyConfiguration {
	return appsapply.DeploymentStrategy().WithType(appsv1.RecreateDeploymentStrategyType)
}

// Claim builds the engine's claim. It has no owner, so it outlives the CrewMemory.
func Claim(crew *v1alpha1.CrewMemory) *corev1.PersistentVolumeClaim {
	id, volume := EngineID(crew), crew.Spec.Storage.VolumeOrDefault()
	claim := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: id.Namespace, Name: id.Name, Labels: id.Labels},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes:      []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			StorageClassName: volume.StorageClassName,
			Resources: corev1.VolumeResourceRequirements{
				Requests: corev1.ResourceList{corev1.ResourceStorage: *volume.Size},
			},
		},
	}
	claim.Annotations = map[string]string{annotationRequest: requestOf(claim), annotationMadeFor: string(crew.UID)}
	SetClaimLayout(claim, LayoutOf(crew))
	return claim
}

// SetClaimLayout records which vectors a claim holds.
func SetClaimLayout(claim *corev1.PersistentVolumeClaim, layout Layout) {
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, annotationInputDim, layout.Dimension)
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, annotationEmbedder, layout.Model)
}

func requestOf(claim *corev1.PersistentVolumeClaim) string {
	request := claim.Spec.Resources.Requests.Storage().String()
	if class := claim.Spec.StorageClassName; class != nil {
		request += fmt.Sprintf(" of class %q", *class)
	}
	return request
}

// IsSameRequest reports whether an existing claim was made with the wanted one's size and class.
func IsSameRequest(existing, wanted *corev1.PersistentVolumeClaim) bool {
	return cmp.Or(existing.Annotations[annotationRequest], requestOf(existing)) == requestOf(wanted)
}

// IsMadeFor reports whether a claim was made by this very CrewMemory. Version 0.2.0 did not record that.
func IsMadeFor(claim *corev1.PersistentVolumeClaim, crew *v1alpha1.CrewMemory) bool {
	return crew.UID != "" && claim.Annotations[annotationMadeFor] == string(crew.UID)
}

// ClaimMismatch says why an existing claim cannot serve in place of the wanted one, or returns "".
func ClaimMismatch(existing, wanted *corev1.PersistentVolumeClaim) string {
	if has, needs := LayoutOfClaim(existing), LayoutOfClaim(wanted); !needs.Opens(has) {
		return fmt.Sprintf("it was made for %s, not %s", has, needs)
	}
	has, needs := existing.Spec.StorageClassName, wanted.Spec.StorageClassName
	if has != nil && needs != nil && *has != *needs {
		return fmt.Sprintf("its storage class is %q, not %q", *has, *needs)
	}
	return ""
}
