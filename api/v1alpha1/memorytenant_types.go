package v1alpha1

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// MemoryTenantSpec describes one tenant.
//
// +kubebuilder:validation:XValidation:rule="has(self.secretName) == has(oldSelf.secretName) && (!has(self.secretName) || self.secretName == oldSelf.secretName)",message="secretName is immutable"
type MemoryTenantSpec struct {
	// CrewMemoryRef names the CrewMemory, in the same namespace, that holds the tenant. Immutable.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="crewMemoryRef is immutable"
	CrewMemoryRef CrewMemoryRef `json:"crewMemoryRef"`

	// SecretName is the name of the Secret that the operator makes for the tenant's crews. It defaults to
	// <name>-memory. Immutable.
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	// +kubebuilder:validation:MaxLength=253
	// +optional
	SecretName string `json:"secretName,omitempty"`

	// ReadOnlySecretName, if set, makes a second Secret of this name, with a key that can only read. Changing or
	// removing it deletes the old Secret and revokes its key.
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	// +kubebuilder:validation:MaxLength=253
	// +optional
	ReadOnlySecretName string `json:"readOnlySecretName,omitempty"`

	// Key says where the tenant's key comes from, and when it is rotated. Changing it restarts no pod.
	// +optional
	Key Key `json:"key,omitzero"`

	// Quota limits what the tenant may store and how often it may call. Changing it restarts no pod.
	// +optional
	Quota Quota `json:"quota,omitzero"`

	// Retention says how long unused memories and history are kept. Changing it restarts no pod.
	// +optional
	Retention Retention `json:"retention,omitzero"`

	// DeletionPolicy says what happens to the records when the MemoryTenant is deleted. Retain keeps them for a
	// later tenant of the same name. Delete erases them. The keys stop working either way.
	// +kubebuilder:default=Retain
	// +optional
	DeletionPolicy DeletionPolicy `json:"deletionPolicy,omitempty"`
}

// Key describes a tenant's API keys.
type Key struct {
	// Generation rotates the keys that the operator made, each time you raise it. Lowering it changes no key.
	// +kubebuilder:validation:Minimum=0
	// +optional
	Generation int64 `json:"generation,omitempty"`

	// Overlap is how long a replaced key keeps working, such as 90m. It defaults to 24h, and 0s revokes the key at
	// once. Lowering it also applies to keys that are already replaced. Raising it does not.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,7}([.][0-9]+)?(h|m|s))+$') && duration(self) <= duration('8760h')",message="overlap must be from 0s to 8760h, in h, m and s, such as 48h or 1h30m"
	// +optional
	Overlap *metav1.Duration `json:"overlap,omitempty"`

	// SecretRef names a Secret with a key of your own, of 24 to 512 visible ASCII characters. To rotate the key,
	// change the value in that Secret.
	// +optional
	SecretRef *SecretKeyRef `json:"secretRef,omitempty"`
}

// OverlapOrDefault is how long a replaced key keeps working.
func (k Key) OverlapOrDefault() time.Duration {
	if k.Overlap == nil {
		return 24 * time.Hour
	}
	return k.Overlap.Duration
}

// Quota limits a tenant. A field that is left out sets no limit.
type Quota struct {
	// Records is the most documents and notes that the tenant may hold.
	// +kubebuilder:validation:Minimum=1
	// +optional
	Records int64 `json:"records,omitempty"`

	// Bytes is the most space that the records' ids, text, metadata and vectors may take, such as 1Gi.
	// +kubebuilder:validation:XValidation:rule="isQuantity(string(self)) && !quantity(string(self)).isLessThan(quantity('1')) && !quantity(string(self)).isGreaterThan(quantity('1Pi'))",message="bytes must be from 1 to 1Pi, such as 500Mi"
	// +optional
	Bytes *resource.Quantity `json:"bytes,omitempty"`

	// RequestsPerSecond limits the rate of requests. A burst may use one second's allowance at once.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000000
	// +optional
	RequestsPerSecond int32 `json:"requestsPerSecond,omitempty"`
}

// Retention says how long a tenant keeps things. A day is 24 hours.
type Retention struct {
	// UnusedFor erases the memories that have been neither written nor recalled for this long, such as 90d, together
	// with their history. It never erases knowledge or notes. It defaults to 0, which keeps memories for ever.
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self == 0 : self != '' && self.matches('^(0|([0-9]{1,4}([.][0-9]{1,2})?d)?([0-9]{1,5}([.][0-9]{1,2})?h)?([0-9]{1,7}m)?([0-9]{1,8}s)?)$')",message="unusedFor must be 0, or a duration in d, h, m and s with at most 9999 days, such as 90d or 1d12h"
	// +optional
	UnusedFor *intstr.IntOrString `json:"unusedFor,omitempty"`

	// History is how long the memories that a run has replaced or removed are kept, so that the run can be reverted.
	// It defaults to 7d, and 0 keeps none. Lowering it also erases what is already kept.
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self == 0 : self != '' && self.matches('^(0|([0-9]{1,4}([.][0-9]{1,2})?d)?([0-9]{1,5}([.][0-9]{1,2})?h)?([0-9]{1,7}m)?([0-9]{1,8}s)?)$')",message="history must be 0, or a duration in d, h, m and s with at most 9999 days, such as 30d or 12h"
	// +optional
	History *intstr.IntOrString `json:"history,omitempty"`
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

	// SecretName is the name of the tenant's Secret, once it exists.
	// +optional
	SecretName string `json:"secretName,omitempty"`

	// Schema is the PostgreSQL schema that holds the records. It is absent if they are on a volume, or if the
	// CrewMemory has been refused that schema.
	// +optional
	Schema string `json:"schema,omitempty"`

	// KeyGeneration is the last key.generation whose rotation has finished.
	// +optional
	KeyGeneration int64 `json:"keyGeneration,omitempty"`

	// OldKeysExpireAt is when the last replaced key stops working. It is absent if no replaced key still works.
	// +optional
	OldKeysExpireAt *metav1.Time `json:"oldKeysExpireAt,omitempty"`

	// Records counts the tenant's documents and notes. It is refreshed at most once a minute.
	// +kubebuilder:default=0
	// +optional
	Records int64 `json:"records"`

	// Bytes is the size of the records, as the quota counts it. It is refreshed together with records.
	// +kubebuilder:default=0
	// +optional
	Bytes int64 `json:"bytes"`

	// Expired says what retention.unusedFor has erased. It is absent until a memory expires, and is refreshed
	// together with records.
	// +optional
	Expired *Expired `json:"expired,omitempty"`
}

// Expired describes the memories that have been erased for being unused.
type Expired struct {
	// Memories counts all that have expired from the tenant's store.
	Memories int64 `json:"memories"`

	// LastAt is when the last of them were erased.
	LastAt metav1.Time `json:"lastAt"`
}

// IsBehind reports whether an engine's count and time are news. A nil Expired has seen none. An engine that has just
// started reports none, and one replica may not yet know of another's, so the status must not simply copy them.
func (e *Expired) IsBehind(memories int64, lastAt time.Time) bool {
	if e == nil {
		return memories > 0
	}
	// A status has only whole seconds.
	return cmp.Or(cmp.Compare(e.LastAt.Unix(), lastAt.Unix()), cmp.Compare(e.Memories, memories)) < 0
}

// MemoryTenant is an isolated store in a CrewMemory, with its own API key. Its name is the
// tenant's id. A CrewMemory holds up to 1,000.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=warm
// +kubebuilder:metadata:annotations={"helm.sh/resource-policy=keep","kustomize.toolkit.fluxcd.io/prune=disabled","argocd.argoproj.io/sync-options=Prune=false,Delete=false"}
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z0-9-]{1,63}$')",message="the name must have at most 63 characters and no dots, because it is the tenant's id"
// +kubebuilder:validation:XValidation:rule="!has(self.spec.readOnlySecretName) || self.spec.readOnlySecretName != (has(self.spec.secretName) ? self.spec.secretName : self.metadata.name + '-memory')",message="readOnlySecretName must differ from the name of the tenant's other Secret"
// +kubebuilder:validation:XValidation:rule="!has(self.spec.key) || !has(self.spec.key.secretRef) || !(self.spec.key.secretRef.name in [has(self.spec.secretName) ? self.spec.secretName : self.metadata.name + '-memory', has(self.spec.readOnlySecretName) ? self.spec.readOnlySecretName : '-'])",message="key.secretRef must name a Secret of your own, and not one that is made for the tenant"
// +kubebuilder:printcolumn:name="CrewMemory",type=string,JSONPath=`.spec.crewMemoryRef.name`
// +kubebuilder:printcolumn:name="Secret",type=string,JSONPath=`.status.secretName`
// +kubebuilder:printcolumn:name="Records",type=integer,JSONPath=`.status.records`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Status",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Bytes",type=integer,JSONPath=`.status.bytes`,priority=1
type MemoryTenant struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec MemoryTenantSpec `json:"spec"`
	// +kubebuilder:default={"observedGeneration":-1}
	// +optional
	Status MemoryTenantStatus `json:"status,omitzero"`
}

// CommonStatus returns the part of the status that both kinds have.
func (t *MemoryTenant) CommonStatus() *Status { return &t.Status.Status }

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
