package controllers

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"crewmemory.dev/warm-operator/api/v1alpha1"
)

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
		"Deleted tenants of a CrewMemory whose records are yet to be erased.")
	upgradeAvailable = describe("engine_upgrade_available",
		"Whether the operator's default image is an upgrade for a CrewMemory.")
	backupDue = describe("backup_due_timestamp_seconds",
		"When the backup after the last successful one is due, for a CrewMemory that is not hibernated.")
	backupSuccess = describe("backup_last_success_timestamp_seconds",
		"When a backup of a CrewMemory last succeeded.")
)

// A statusCollector turns the resources' statuses into metrics, at each scrape.
type statusCollector struct{ cache client.Reader }

// AddMetrics adds the resources' statuses to the process's metrics, while the manager leads.
func AddMetrics(manager ctrl.Manager) error { return manager.Add(statusCollector{manager.GetClient()}) }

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
		resourceStatus, engineServing, certificateExpiry, pendingErasures, upgradeAvailable, backupDue, backupSuccess,
	} {
		out <- desc
	}
}

func (c statusCollector) Collect(out chan<- prometheus.Metric) {
	var crews v1alpha1.CrewMemoryList
	var tenants v1alpha1.MemoryTenantList
	for _, list := range []client.ObjectList{&crews, &tenants} {
		if err := c.cache.List(context.Background(), list); err != nil {
			out <- prometheus.NewInvalidMetric(resourceStatus, err)
		}
	}
	gauge := func(desc *prometheus.Desc, resource client.Object, value float64, labels ...string) {
		labels = append([]string{resource.GetNamespace(), resource.GetName()}, labels...)
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	for _, tenant := range tenants.Items {
		gauge(resourceStatus, &tenant, 1, "MemoryTenant", stateOf(&tenant.Status.Status), tenant.Status.ReadyReason())
	}
	for _, crew := range crews.Items {
		gauge(resourceStatus, &crew, 1, "CrewMemory", stateOf(&crew.Status.Status), crew.Status.ReadyReason())
		gauge(pendingErasures, &crew, float64(crew.Status.PendingErasures))
		gauge(upgradeAvailable, &crew, oneIf(crew.Status.AvailableImage != ""))
		if !crew.IsHibernated() {
			gauge(engineServing, &crew, oneIf(crew.Status.Serving))
		}
		if expiry := crew.Status.CertificateExpiresAt; expiry != nil {
			gauge(certificateExpiry, &crew, float64(expiry.Unix()))
		}
		backup := ptr.Deref(crew.Status.Backup, v1alpha1.BackupStatus{})
		if backup.DueAt != nil && !crew.IsHibernated() {
			gauge(backupDue, &crew, float64(backup.DueAt.Unix()))
		}
		if backup.LastSuccessAt != nil {
			gauge(backupSuccess, &crew, float64(backup.LastSuccessAt.Unix()))
		}
	}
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
