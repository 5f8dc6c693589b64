package v1alpha1

import corev1 "k8s.io/api/core/v1"

// Resources are a container's compute resources.
//
// +kubebuilder:validation:XValidation:rule="!has(self.limits) || !('memory' in self.limits) || !quantity(string(self.limits['memory'])).isLessThan(quantity('48Mi'))",message="the engine needs a memory limit of at least 48Mi"
type Resources struct {
	// Requests are what the scheduler reserves.
	// +optional
	Requests corev1.ResourceList `json:"requests,omitempty"`

	// Limits are the most that the container may use. A memory limit must be at least 48Mi.
	// +optional
	Limits corev1.ResourceList `json:"limits,omitempty"`
}

// Pod holds settings of an engine's pod. Apart from labels and annotations, each is the PodSpec field of the
// same name.
type Pod struct {
	// Labels are added to the pod. The operator's own labels cannot be set.
	// +kubebuilder:validation:MaxProperties=256
	// +kubebuilder:validation:XValidation:rule="!['app.kubernetes.io/name', 'app.kubernetes.io/component', 'app.kubernetes.io/managed-by', 'crewmemory.dev/crew-memory'].exists(label, label in self)",message="app.kubernetes.io/name, component and managed-by, and crewmemory.dev/crew-memory, are the operator's labels"
	// +optional
	Labels map[string]string `json:"labels,omitempty"`

	// Annotations are added to the pod.
	// +optional
	Annotations map[string]string `json:"annotations,omitempty"`

	// NodeSelector restricts the pod to nodes with these labels.
	// +optional
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`

	// Affinity holds the pod's node affinity, pod affinity and pod anti-affinity.
	// +optional
	Affinity *corev1.Affinity `json:"affinity,omitempty"`

	// Tolerations allow the pod to run on tainted nodes.
	// +listType=atomic
	// +optional
	Tolerations []corev1.Toleration `json:"tolerations,omitempty"`

	// TopologySpreadConstraints spread pods over zones or nodes.
	// +listType=map
	// +listMapKey=topologyKey
	// +listMapKey=whenUnsatisfiable
	// +optional
	TopologySpreadConstraints []corev1.TopologySpreadConstraint `json:"topologySpreadConstraints,omitempty"`

	// PriorityClassName is the pod's priority class.
	// +optional
	PriorityClassName string `json:"priorityClassName,omitempty"`

	// ImagePullSecrets are for pulling the engine's image.
	// +kubebuilder:validation:MaxItems=32
	// +listType=map
	// +listMapKey=name
	// +optional
	ImagePullSecrets []SecretRef `json:"imagePullSecrets,omitempty"`

	// SecurityContext overrides the default, field by field. The default runs as non-root with the runtime's seccomp
	// profile. It sets the user, group and fsGroup to 65532, except on OpenShift.
	// +optional
	SecurityContext *corev1.PodSecurityContext `json:"securityContext,omitempty"`
}
