// Package room sets the condition NearlyFull, for a tenant or an engine that refuses writes or soon will, and the
// condition Thrashing, for an engine whose active tenants do not fit in its memory.
package room

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/kube"
	"crewmemory.dev/warm-operator/engine/wire"
)

// nearly is the share of a quota or a volume from which it counts as nearly full.
const nearly = 0.85

// remedies has the codes with which an engine refuses a write for lack of room.
var remedies = map[string]string{
	"quota_exceeded": "raise the tenant's quota, or delete records",
	"disk_full":      "give the storage more space, or delete records",
	"memory_full":    "raise the CrewMemory's resources.limits.memory, or delete records",
}

// Shortage is the reason and message of a condition. The zero value is no shortage.
// A message has no figure that changes with each write, or the status would be written as often.
type Shortage struct{ Reason, Message string }

// OfTenant takes the code with which the engine last refused a write, or "".
func OfTenant(tenant *v1alpha1.MemoryTenant, refusal string) Shortage {
	quota, status := tenant.Spec.Quota, tenant.Status
	switch {
	case refusal != "":
		return Shortage{v1alpha1.ReasonWritesRefused,
			fmt.Sprintf("the engine refuses the tenant's saves with %s; %s", refusal, remedies[refusal])}
	case isNear(status.Records, quota.Records):
		return nearQuota(fmt.Sprintf("%d records", quota.Records))
	case quota.Bytes != nil && isNear(status.Bytes, quota.Bytes.Value()):
		return nearQuota(quota.Bytes.String())
	}
	return Shortage{}
}

func nearQuota(quota string) Shortage {
	return Shortage{v1alpha1.ReasonQuotaNearlyReached, fmt.Sprintf(
		"the tenant has reached or nearly reached its quota of %s, beyond which saves are refused; %s",
		quota, remedies["quota_exceeded"])}
}

// OfEngine leaves quotas to the tenants. disk may be nil.
func OfEngine(disk *wire.Disk, usage map[string]wire.TenantUsage) Shortage {
	for _, tenant := range slices.Sorted(maps.Keys(usage)) {
		if refusal := usage[tenant].WritesRefused; refusal != "" && refusal != "quota_exceeded" {
			return Shortage{v1alpha1.ReasonWritesRefused, fmt.Sprintf(
				"the engine refuses the saves of tenant %s with %s; %s", tenant, refusal, remedies[refusal])}
		}
	}
	if disk != nil && isNear(disk.TotalBytes-disk.AvailableBytes, disk.TotalBytes) {
		return Shortage{v1alpha1.ReasonVolumeNearlyFull,
			"the volume is nearly full, and saves are refused once it is; raise storage.volume.size, or delete records"}
	}
	return Shortage{}
}

// EstimateDisk is for an engine that does not describe its disk. It returns nil if there is no claim with a capacity.
func EstimateDisk(claim *corev1.PersistentVolumeClaim, usage map[string]wire.TenantUsage) *wire.Disk {
	total := claim.Status.Capacity.Storage().Value()
	if total == 0 {
		return nil
	}
	disk := &wire.Disk{TotalBytes: total, AvailableBytes: total}
	for _, tenant := range usage {
		// SQLite's pages and indexes add about a quarter to the records.
		disk.AvailableBytes -= tenant.Bytes + tenant.Bytes/4
	}
	return disk
}

func isNear(used, limit int64) bool { return limit > 0 && float64(used) >= nearly*float64(limit) }

// ShowsRefusal reports whether a status says that writes are refused.
func ShowsRefusal(status *v1alpha1.Status) bool {
	shown := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionNearlyFull)
	return shown != nil && shown.Reason == v1alpha1.ReasonWritesRefused
}

// Report sets or removes NearlyFull.
func Report(ctx context.Context, events kube.Recorder, resource kube.Resource, shortage Shortage) {
	report(ctx, events, resource, v1alpha1.ConditionNearlyFull, shortage)
}

// report sets or removes a condition, and records an Event when its reason is new.
func report(ctx context.Context, events kube.Recorder, resource kube.Resource, condition string, shortage Shortage) {
	conditions := &resource.CommonStatus().Conditions
	if shortage == (Shortage{}) {
		meta.RemoveStatusCondition(conditions, condition)
		return
	}
	shown := meta.FindStatusCondition(*conditions, condition)
	if shown == nil || shown.Reason != shortage.Reason {
		event := kube.Event{Type: corev1.EventTypeWarning, Reason: shortage.Reason}
		events.Record(ctx, resource, event, "%s", shortage.Message)
	}
	kube.SetCondition(resource, condition, metav1.ConditionTrue, shortage.Reason, shortage.Message)
}
