package v1alpha1

// LabelUsable must be "true" on every Secret that a resource refers to. Without that rule, whoever
// may create a resource could read any Secret of its namespace through it.
const LabelUsable = "crewmemory.dev/usable"

// DeletionPolicy says what happens to the records when a resource is deleted.
//
// +kubebuilder:validation:Enum=Retain;Delete
type DeletionPolicy string

// The deletion policies.
const (
	Retain DeletionPolicy = "Retain"
	Delete DeletionPolicy = "Delete"
)

// SecretRef names a Secret in the resource's namespace.
type SecretRef struct {
	// Name is the Secret's name. The Secret must have the label crewmemory.dev/usable=true.
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name"`
}

// SecretKeyRef names one entry of a Secret in the resource's namespace.
type SecretKeyRef struct {
	SecretRef `json:",inline"`

	// Key is the entry's name.
	// +kubebuilder:default=WARM_API_KEY
	// +kubebuilder:validation:Pattern=`^[-._a-zA-Z0-9]+$`
	// +kubebuilder:validation:MaxLength=253
	// +optional
	Key string `json:"key,omitempty"`
}
