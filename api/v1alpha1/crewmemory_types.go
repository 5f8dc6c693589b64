package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// CrewMemorySpec describes one memory service.
//
// +kubebuilder:validation:XValidation:rule="has(self.inputDim) || has(self.embedder)",message="the vectors' dimension is needed: set inputDim, or name a well-known model in embedder"
// +kubebuilder:validation:XValidation:rule="has(self.inputDim) || !has(self.embedder) || self.embedder.model in ['text-embedding-3-large', 'text-embedding-3-small', 'text-embedding-ada-002', 'all-MiniLM-L6-v2', 'all-mpnet-base-v2', 'embed-english-v3.0', 'embed-multilingual-v3.0']",message="the dimension of embedder.model is not known: set inputDim"
// +kubebuilder:validation:XValidation:rule="!has(self.inputDim) || !has(self.embedder) || [{'text-embedding-3-large': [1, 3072], 'text-embedding-3-small': [1, 1536], 'text-embedding-ada-002': [1536, 1536], 'all-MiniLM-L6-v2': [384, 384], 'all-mpnet-base-v2': [768, 768], 'embed-english-v3.0': [1024, 1024], 'embed-multilingual-v3.0': [1024, 1024]}].all(known, !(self.embedder.model in known) || (known[self.embedder.model][0] <= self.inputDim && self.inputDim <= known[self.embedder.model][1]))",message="embedder.model cannot produce vectors of this inputDim: leave inputDim out to use the model's own"
// +kubebuilder:validation:XValidation:rule="has(self.inputDim) == has(oldSelf.inputDim) && (!has(self.inputDim) || self.inputDim == oldSelf.inputDim)",message="inputDim is immutable: stored vectors cannot change their length"
// +kubebuilder:validation:XValidation:rule="has(self.embedder) == has(oldSelf.embedder) && (!has(self.embedder) || self.embedder == oldSelf.embedder)",message="embedder is immutable: vectors of two models cannot be compared"
type CrewMemorySpec struct {
	// InputDim is the length of every vector. It defaults to that of a well-known
	// embedder.model. Immutable.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65536
	// +optional
	InputDim int32 `json:"inputDim,omitempty"`

	// Embedder names the model with which crews embed. The engine itself runs no model. Immutable.
	// +optional
	Embedder *Embedder `json:"embedder,omitempty"`

	// MaxTopK is the most results that one query may ask for. Changing it restarts the pod.
	// +kubebuilder:default=100
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=10000
	// +optional
	MaxTopK int32 `json:"maxTopK,omitempty"`

	// Storage says where the records are kept.
	// +kubebuilder:default={}
	// +optional
	Storage Storage `json:"storage,omitzero"`

	// Image is the warm-server image. Without it the engine starts on the operator's default,
	// and keeps the image that it last served with. Changing it restarts the pod.
	// +kubebuilder:validation:MaxLength=1024
	// +optional
	Image string `json:"image,omitempty"`

	// Resources are the engine's requests and limits. By default it requests 100m of CPU and
	// 128Mi of memory, with no limits. Changing them restarts the pod.
	// +optional
	Resources *Resources `json:"resources,omitempty"`
}

// Embedder names an embedding model as CrewAI does.
type Embedder struct {
	// Provider is CrewAI's name for the provider, such as openai.
	// +kubebuilder:validation:Pattern=`^[a-z0-9][a-z0-9_-]*$`
	// +kubebuilder:validation:MaxLength=63
	Provider string `json:"provider"`

	// Model is the provider's name for the model, such as text-embedding-3-large.
	// +kubebuilder:validation:Pattern=`^[A-Za-z0-9@/][A-Za-z0-9@/:._+-]*$`
	// +kubebuilder:validation:MaxLength=253
	Model string `json:"model"`
}

// Storage says where a CrewMemory's records are kept.
type Storage struct {
	// Volume keeps them in SQLite files on a PersistentVolumeClaim, which outlives the CrewMemory.
	// +kubebuilder:default={}
	// +optional
	Volume *Volume `json:"volume,omitempty"`
}

// Volume describes a PersistentVolumeClaim.
//
// +kubebuilder:validation:XValidation:rule="has(self.storageClassName) == has(oldSelf.storageClassName) && (!has(self.storageClassName) || self.storageClassName == oldSelf.storageClassName)",message="storageClassName is immutable"
type Volume struct {
	// Size is the storage to request. It can be raised if the storage class allows that.
	// A claim never shrinks, so lowering it has no effect.
	// +kubebuilder:default="5Gi"
	// +kubebuilder:validation:XValidation:rule="isQuantity(string(self)) && !quantity(string(self)).isLessThan(quantity('1Mi'))",message="size must be at least 1Mi; give a unit, as in 5Gi"
	// +optional
	Size *resource.Quantity `json:"size,omitempty"`

	// StorageClassName defaults to the cluster's default class. Immutable.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	StorageClassName *string `json:"storageClassName,omitempty"`
}

// Resources are a container's compute resources.
type Resources struct {
	// Requests are what the scheduler reserves.
	// +optional
	Requests corev1.ResourceList `json:"requests,omitempty"`

	// Limits are the most that the container may use.
	// +optional
	Limits corev1.ResourceList `json:"limits,omitempty"`
}

// CrewMemoryStatus is the observed state of a CrewMemory.
type CrewMemoryStatus struct {
	Status `json:",inline"`

	// URL is the engine's address within the cluster.
	// +optional
	URL string `json:"url,omitempty"`

	// InputDim is the length of every vector.
	// +optional
	InputDim int32 `json:"inputDim,omitempty"`

	// Image is the image with which the engine last served.
	// +optional
	Image string `json:"image,omitempty"`
}

// CrewMemory is a memory service for crews: one warm-server, with its volume and certificate.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=warm
// +kubebuilder:metadata:annotations={"helm.sh/resource-policy=keep","kustomize.toolkit.fluxcd.io/prune=disabled","argocd.argoproj.io/sync-options=Prune=false,Delete=false"}
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z][a-z0-9-]{0,57}$')",message="the name must begin with a letter and have at most 58 characters and no dots, because the Service is named after it"
// +kubebuilder:printcolumn:name="Dim",type=integer,JSONPath=`.status.inputDim`
// +kubebuilder:printcolumn:name="Max-Top-K",type=integer,JSONPath=`.spec.maxTopK`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Status",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="URL",type=string,JSONPath=`.status.url`,priority=1
// +kubebuilder:printcolumn:name="Image",type=string,JSONPath=`.status.image`,priority=1
type CrewMemory struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec CrewMemorySpec `json:"spec"`
	// +kubebuilder:default={"observedGeneration":-1}
	// +optional
	Status CrewMemoryStatus `json:"status,omitzero"`
}

// CrewMemoryList is a list of CrewMemory resources.
//
// +kubebuilder:object:root=true
type CrewMemoryList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []CrewMemory `json:"items"`
}
