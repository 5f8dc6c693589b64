package v1alpha1

import (
	"cmp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// MemoryTenantSpec describes one tenant.
//
// +kubebuilder:validation:XValidation:rule="has(self.secretName) == has(oldSelf.secretName) && (!has(self.secretName) || self.secretName == oldSelf.secretName)",message="secretName is immutable"
type MemoryTenantSpec struct {
	// CrewMemoryRef names the CrewMemory, in the same namespace, that holds the tenant. Immutable.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="crewMemoryRef is immutable"
	CrewMemoryRef CrewMemoryRef `json:"crewMemoryRef"`

	// SecretName is the Secret to make for the tenant's crews. It defaults to <name>-memory. Immutable.
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	// +kubebuilder:validation:MaxLength=253
	// +optional
	SecretName string `json:"secretName,omitempty"`
}

// CrewMemoryRef names a CrewMemory.
type CrewMemoryRef struct {
	// Name is the CrewMemory's name.
	// +kubebuilder:validation:Pattern=`^[a-z]([a-z0-9-]*[a-z0-9])?$`
	// +kubebuilder:validation:MaxLength=58
	Name string `json:"name"`
}

// MemoryTenantStatus is the observed state of a MemoryTenant.
type MemoryTenantStatus struct {
	Status `json:",inline"`

	// SecretName is the tenant's Secret, once it has been made.
	// +optional
	SecretName string `json:"secretName,omitempty"`
}

// MemoryTenant is an isolated store in a CrewMemory, with its own API key. Its name is the
// tenant's id. Deleting it revokes the key and keeps the records.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=warm
// +kubebuilder:metadata:annotations={"helm.sh/resource-policy=keep","kustomize.toolkit.fluxcd.io/prune=disabled","argocd.argoproj.io/sync-options=Prune=false,Delete=false"}
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z0-9-]{1,63}$')",message="the name must have at most 63 characters and no dots, because it is the tenant's id"
// +kubebuilder:printcolumn:name="CrewMemory",type=string,JSONPath=`.spec.crewMemoryRef.name`
// +kubebuilder:printcolumn:name="Secret",type=string,JSONPath=`.status.secretName`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Status",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type MemoryTenant struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec MemoryTenantSpec `json:"spec"`
	// +kubebuilder:default={"observedGeneration":-1}
	// +optional
	Status MemoryTenantStatus `json:"status,omitzero"`
}

// SecretName is the name of the tenant's Secret.
func (t *MemoryTenant) SecretName() string { return cmp.Or(t.Spec.SecretName, t.Name+"-memory") }

// MemoryTenantList is a list of MemoryTenant resources.
//
// +kubebuilder:object:root=true
type MemoryTenantList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []MemoryTenant `json:"items"`
}
