package v1alpha1

import (
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The condition types, as kstatus defines them. Reconciling and Stalled are present only while true.
const (
	// ConditionReady is true when the resource can be used as its spec describes.
	ConditionReady = "Ready"
	// ConditionReconciling is true while the operator is working or waiting.
	ConditionReconciling = "Reconciling"
	// ConditionStalled is true when a person must act.
	ConditionStalled = "Stalled"
)

// ConditionBackedUp is on a CrewMemory with spec.backup. It is true when the last backup succeeded with the present
// settings, false when that failed, none can run or records are in none, and otherwise unknown.
// It has no bearing on Ready.
const ConditionBackedUp = "BackedUp"

// The reasons of BackedUp, beside SecretNotUsable, EngineOutdated, NameTaken, SpecRefused and ReconcileFailed.
const (
	ReasonBackupSucceeded = "BackupSucceeded"
	ReasonNoBackupYet     = "NoBackupYet"
	ReasonBackupFailed    = "BackupFailed"
	ReasonBackupBlocked   = "BackupBlocked"
	ReasonScheduleInvalid = "ScheduleInvalid"
	ReasonTryingSettings  = "TryingSettings"
	ReasonNoFinalBackup   = "NoFinalBackup"

	ReasonServiceAccountNotUsable = "ServiceAccountNotUsable"
)

// ConditionNearlyFull is present only while it is true: writes are being refused, or soon will be.
// It has no bearing on Ready, because reads and deletes still work.
const ConditionNearlyFull = "NearlyFull"

// The reasons of NearlyFull.
const (
	ReasonQuotaNearlyReached = "QuotaNearlyReached"
	ReasonVolumeNearlyFull   = "VolumeNearlyFull"
	ReasonWritesRefused      = "WritesRefused"
)

// ConditionThrashing is on a CrewMemory, and is present only while it is true: the active tenants do not fit in memory
// together, so the engine keeps loading them again. It has no bearing on Ready, because they are still served.
const ConditionThrashing = "Thrashing"

// ReasonMemoryTooSmall is the reason of Thrashing.
const ReasonMemoryTooSmall = "MemoryTooSmall"

// The reasons of Ready when it is true.
const (
	ReasonServing     = "Serving"
	ReasonKeyAccepted = "KeyAccepted"
)

// ReasonHibernated is the one reason for which Ready is false with neither Reconciling nor Stalled.
const ReasonHibernated = "Hibernated"

// The reasons of Reconciling.
const (
	ReasonCrewMemoryNotFound  = "CrewMemoryNotFound"
	ReasonEngineStarting      = "EngineStarting"
	ReasonEngineStopping      = "EngineStopping"
	ReasonEngineUnreachable   = "EngineUnreachable"
	ReasonDatabaseUnavailable = "DatabaseUnavailable"
	ReasonPodBlocked          = "PodBlocked"
	ReasonVolumeUnbound       = "VolumeUnbound"
	ReasonVolumeGrowing       = "VolumeGrowing"
	ReasonLoadingKeys         = "LoadingKeys"
	ReasonTooManyOldKeys      = "TooManyOldKeys"
	ReasonErasing             = "Erasing"
	ReasonFindingBackups      = "FindingBackups"
	ReasonRestoring           = "Restoring"
	ReasonReconcileFailed     = "ReconcileFailed"
)

// The reasons of Stalled.
const (
	ReasonNameTaken             = "NameTaken"
	ReasonSpecRefused           = "SpecRefused"
	ReasonSecretNotUsable       = "SecretNotUsable"
	ReasonKeyInvalid            = "KeyInvalid"
	ReasonCertificateInvalid    = "CertificateInvalid"
	ReasonImagePullFailed       = "ImagePullFailed"
	ReasonEngineCrashing        = "EngineCrashing"
	ReasonEngineOutdated        = "EngineOutdated"
	ReasonDatabaseChanged       = "DatabaseChanged"
	ReasonStoreRefused          = "StoreRefused"
	ReasonTooManyTenants        = "TooManyTenants"
	ReasonMonitoringUnavailable = "MonitoringUnavailable"
	ReasonVolumeMismatch        = "VolumeMismatch"
	ReasonVolumeDeleted         = "VolumeDeleted"
	ReasonVolumeNotGrown        = "VolumeNotGrown"
	ReasonDataLost              = "DataLost"
	ReasonAwaitingRestore       = "AwaitingRestore"
	ReasonRecordsExist          = "RecordsExist"
	ReasonProviderUnknown       = "ProviderUnknown"
	ReasonSchemaTaken           = "SchemaTaken"
	ReasonTenantsRemain         = "TenantsRemain"
)

// Status is what every kind reports.
type Status struct {
	// ObservedGeneration is the generation that the conditions describe.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Conditions are Ready, Reconciling and Stalled, and NearlyFull while that is true. A CrewMemory also has
	// Thrashing while that is true and, with spec.backup, BackedUp.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// ReadyReason returns the reason of the condition Ready, or "" if there is none yet.
func (s *Status) ReadyReason() string {
	if ready := meta.FindStatusCondition(s.Conditions, ConditionReady); ready != nil {
		return ready.Reason
	}
	return ""
}
