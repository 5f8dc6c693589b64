package resources

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"crewmemory.dev/warm-operator/api/v1alpha1"
)

const stateType corev1.SecretType = "crewmemory.dev/state"

// StateSecret builds the Secret of package state. It has no owner, because it must last as long as the records.
func StateSecret(crew *v1alpha1.CrewMemory, data map[string][]byte) *corev1.Secret {
	id := StateID(crew)
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: id.Namespace, Name: id.Name, Labels: id.Labels},
		Type:       stateType,
		Data:       data,
	}
}
