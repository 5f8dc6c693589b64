package controllers

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/erasure"
	"crewmemory.dev/warm-operator/controllers/kube"
)

// collectTimeout is well within the 10 seconds that Prometheus gives a scrape.
const collectTimeout = 3 * time.Second

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("warm_operator_"+name, help, append([]string{"namespace", "name"}, labels...), nil)
}

var (
	resourceStatus = describe("resource_status",
		"1 for each resource, labelled with its state and reason.", "kind", "state", "reason")
	certificateExpiry = describe("certificate_expiry_timestamp_seconds",
		"When a CrewMemory's serving certificate expires.")
	engineServing = describe("engine_serving",
		"Whether the engine of a CrewMemory that is not hibernated answers the operator.")
	pendingErasures = describe("pending_erasures",
		"Deleted tenants whose records are yet to be erased, even if their CrewMemory or its namespace is gone.")
	missingData = describe("missing_data",
		"Whether tenants of a CrewMemory are held, as their records are lost or are yet to be restored.")
	nearlyFull = describe("nearly_full",
		"1 for each resource whose condition NearlyFull is true.", "kind", "reason")
	thrashing = describe("thrashing",
		"Whether the active tenants of a CrewMemory keep closing each other for lack of memory.")
	upgradeAvailable = describe("engine_upgrade_available",
		"Whether the operator's default image is an upgrade for a CrewMemory.")
	backupDue = describe("backup_due_timestamp_seconds",
		"When the backup after the last successful one is due, unless all is backed up and hibernated.")
	backupSuccess = describe("backup_last_success_timestamp_seconds",
		"When a backup of a CrewMemory last succeeded.")
)

// A statusCollector turns the resources' statuses and the pending erasures into metrics, at each scrape.
type statusCollector struct {
	cache, live       client.Reader
	operatorNamespace string
}

// AddMetrics adds the resources' statuses to the process's metrics, while the manager leads.
func AddMetrics(manager ctrl.Manager, operatorNamespace string) error {
	return manager.Add(statusCollector{manager.GetClient(), manager.GetAPIReader(), operatorNamespace})
}

// Start is called on the leader alone, so that each series has one source.
func (c statusCollector) Start(ctx context.Context) error {
	if err := metrics.Registry.Register(c); err != nil {
		return err
	}
	<-ctx.Done()
	metrics.Registry.Unregister(c)
	return nil
}

func (statusCollector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		resourceStatus, engineServing, certificateExpiry, pendingErasures, missingData, nearlyFull, upgradeAvailable,
		thrashing, backupDue, backupSuccess,
	} {
		out <- desc
	}
}

func (c statusCollector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), collectTimeout)
	defer cancel()
	var crews v1alpha1.CrewMemoryList
	var tenants v1alpha1.MemoryTenantList
	var restores v1alpha1.MemoryRestoreList
	for _, list := range []client.ObjectList{&crews, &tenants, &restores} {
		if err := c.cache.List(ctx, list); err != nil {
			out <- prometheus.NewInvalidMetric(resourceStatus, err)
		}
	}
	gauge := func(desc *prometheus.Desc, resource metav1.Object, value float64, labels ...string) {
		labels = append([]string{resource.GetNamespace(), resource.GetName()}, labels...)
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	conditions := func(kind string, resource kube.Resource) {
		status := resource.CommonStatus()
		gauge(resourceStatus, resource, 1, kind, stateOf(status), status.ReadyReason())
		if full := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionNearlyFull); full != nil {
			gauge(nearlyFull, resource, 1, kind, full.Reason)
		}
	}
	for _, tenant := range tenants.Items {
		conditions("MemoryTenant", &tenant)
	}
	for _, restore := range restores.Items {
		conditions("MemoryRestore", &restore)
	}
	for name, count := range c.countErasures(ctx, crews.Items) {
		gauge(pendingErasures, &metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name}, float64(count))
	}
	for _, crew := range crews.Items {
		conditions("CrewMemory", &crew)
		gauge(missingData, &crew, oneIf(crew.Status.MissingData != nil))
		gauge(thrashing, &crew, oneIf(meta.IsStatusConditionTrue(crew.Status.Conditions, v1alpha1.ConditionThrashing)))
		gauge(upgradeAvailable, &crew, oneIf(crew.Status.AvailableImage != ""))
		if !crew.IsHibernated() {
			gauge(engineServing, &crew, oneIf(crew.Status.Serving))
		}
		if expiry := crew.Status.CertificateExpiresAt; expiry != nil {
			gauge(certificateExpiry, &crew, float64(expiry.Unix()))
		}
		backup := ptr.Deref(crew.Status.Backup, v1alpha1.BackupStatus{})
		if backup.DueAt != nil && needsBackups(&crew) {
			gauge(backupDue, &crew, float64(backup.DueAt.Unix()))
		}
		if backup.LastSuccessAt != nil {
			gauge(backupSuccess, &crew, float64(backup.LastSuccessAt.Unix()))
		}
	}
}

// countErasures has an entry for each CrewMemory, and for each deleted one with erasures pending.
func (c statusCollector) countErasures(ctx context.Context, crews []v1alpha1.CrewMemory) map[client.ObjectKey]int {
	counts, err := erasure.CountPending(ctx, c.cache, c.live, c.operatorNamespace)
	if err != nil {
		// An invalid metric would fail the whole scrape, and most of it needs no API server.
		ctrl.Log.Error(err, "some pending erasures are not counted")
	}
	for _, crew := range crews {
		name := client.ObjectKeyFromObject(&crew)
		counts[name] = max(counts[name], int(crew.Status.PendingErasures))
	}
	return counts
}

// needsBackups is false for a hibernated engine that has never served, or whose records are all backed up.
func needsBackups(crew *v1alpha1.CrewMemory) bool {
	isBackedUp := meta.IsStatusConditionTrue(crew.Status.Conditions, v1alpha1.ConditionBackedUp)
	return !crew.IsHibernated() || (crew.Status.Image != "" && !isBackedUp)
}

func oneIf(isTrue bool) float64 {
	if isTrue {
		return 1
	}
	return 0
}

func stateOf(status *v1alpha1.Status) string {
	switch {
	case meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionReady):
		return "ready"
	case meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionStalled):
		return "stalled"
	case status.ReadyReason() == v1alpha1.ReasonHibernated:
		return "hibernated"
	}
	return "reconciling"
}
