package v1alpha1

import "k8s.io/apimachinery/pkg/api/resource"

// Storage says where a CrewMemory's records are kept.
type Storage struct {
	// Volume keeps them in SQLite files on a PersistentVolumeClaim.
	// +kubebuilder:default={}
	// +optional
	Volume *Volume `json:"volume,omitempty"`
}

// Volume describes a PersistentVolumeClaim.
//
// +kubebuilder:validation:XValidation:rule="has(self.storageClassName) == has(oldSelf.storageClassName) && (!has(self.storageClassName) || self.storageClassName == oldSelf.storageClassName)",message="storageClassName is immutable"
type Volume struct {
	// Size is the storage to request. Raising it grows the claim, if the storage class allows that.
	// It cannot be lowered, except to take back a raise that the claim has not taken.
	// +kubebuilder:default="5Gi"
	// +kubebuilder:validation:XValidation:rule="isQuantity(string(self)) && !quantity(string(self)).isLessThan(quantity('1Mi'))",message="size must be at least 1Mi; give a unit, as in 5Gi"
	// +optional
	Size *resource.Quantity `json:"size,omitempty"`

	// StorageClassName defaults to the cluster's default class. Immutable.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	StorageClassName *string `json:"storageClassName,omitempty"`
}
