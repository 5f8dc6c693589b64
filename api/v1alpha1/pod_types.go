package v1alpha1

import corev1 "k8s.io/api/core/v1"

// Resources are a container's compute resources.
//
// +kubebuilder:validation:XValidation:rule="!has(self.limits) || !('memory' in self.limits) || !quantity(string(self.limits['memory'])).isLessThan(quantity('48Mi'))",message="the engine needs a memory limit of at least 48Mi"
type Resources struct {
	// Requests are what the scheduler reserves.
	// +optional
	Requests corev1.ResourceList `json:"requests,omitempty"`

	// Limits are the most that the container may use. That on memory must be at least 48Mi.
	// +optional
	Limits corev1.ResourceList `json:"limits,omitempty"`
}

// Pod holds settings of an engine's pod. Beyond its metadata, each is the PodSpec's field of that name.
type Pod struct {
	// Labels are added to the pod's. Those by which the operator knows it cannot be set.
	// +kubebuilder:validation:MaxProperties=256
	// +kubebuilder:validation:XValidation:rule="!['app.kubernetes.io/name', 'app.kubernetes.io/component', 'app.kubernetes.io/managed-by', 'crewmemory.dev/crew-memory'].exists(label, label in self)",message="app.kubernetes.io/name, component and managed-by, and crewmemory.dev/crew-memory, are the operator's labels"
	// +optional
	Labels map[string]string `json:"labels,omitempty"`

	// Annotations are added to the pod's.
	// +optional
	Annotations map[string]string `json:"annotations,omitempty"`

	// NodeSelector keeps the pod to nodes with these labels.
	// +optional
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`

	// Affinity draws the pod to nodes or other pods, or keeps it from them.
	// +optional
	Affinity *corev1.Affinity `json:"affinity,omitempty"`

	// Tolerations let the pod onto tainted nodes.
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

	// SecurityContext is laid over the default, field by field. That is a non-root user, group and
	// fsGroup of 65532 (none of the three on OpenShift) and the runtime's seccomp profile.
	// +optional
	SecurityContext *corev1.PodSecurityContext `json:"securityContext,omitempty"`
}
