package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// The condition types, as kstatus defines them. Reconciling and Stalled are present only while true.
const (
	// ConditionReady is true when the resource can be used as its spec describes.
	ConditionReady = "Ready"
	// ConditionReconciling is true while the operator is working or waiting.
	ConditionReconciling = "Reconciling"
	// ConditionStalled is true when a person must act.
	ConditionStalled = "Stalled"
)

// The reasons of conditions.
const (
	ReasonServing            = "Serving"
	ReasonKeyAccepted        = "KeyAccepted"
	ReasonCrewMemoryNotFound = "CrewMemoryNotFound"
	ReasonEngineStarting     = "EngineStarting"
	ReasonEngineUnreachable  = "EngineUnreachable"
	ReasonLoadingKeys        = "LoadingKeys"
	ReasonNameTaken          = "NameTaken"
	ReasonVolumeMismatch     = "VolumeMismatch"
	ReasonVolumeDeleted      = "VolumeDeleted"
	ReasonVolumeNotGrown     = "VolumeNotGrown"
	ReasonReconcileFailed    = "ReconcileFailed"
)

// Status is what both kinds report.
type Status struct {
	// ObservedGeneration is the generation that the conditions describe.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Conditions are Ready, Reconciling and Stalled.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}
