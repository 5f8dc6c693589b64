package controllers_test

import (
	"fmt"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers"
	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/kubetest"
)

// scrape returns a namespace's series. Each is named by its metric and its other labels' values, in the order of the
// labels' names, as in "nearly_full CrewMemory research VolumeNearlyFull".
func scrape(n kubetest.Namespace) map[string]float64 {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(controllers.StatusCollectorOver(n.Client, admin, operatorNamespace))
	families, err := registry.Gather()
	n.Must(err)
	series := map[string]float64{}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			name, namespace := family.GetName()[len("warm_operator_"):], ""
			for _, label := range metric.GetLabel() {
				if label.GetName() == "namespace" {
					namespace = label.GetValue()
				} else {
					name += " " + label.GetValue()
				}
			}
			if namespace == n.Name {
				series[name] = metric.GetGauge().GetValue()
			}
		}
	}
	return series
}

func (s *tenancy) awaitPendingErasures(want float64) {
	s.T.Helper()
	enginetest.Eventually(s.T, func() error {
		got := scrape(s.Namespace)["pending_erasures "+s.crew.Name]
		return holds(got == want, "the metric shows %v pending erasures, not %v", got, want)
	})
}

func TestMetricsShowMissingDataShortagesAndRestores(t *testing.T) {
	n := kubetest.NewNamespace(t, admin)
	condition := func(conditionType, reason string) string {
		return fmt.Sprintf("conditions: [{type: %s, status: 'True', reason: %s, message: '', "+
			"lastTransitionTime: '2020-01-01T00:00:00Z'}]", conditionType, reason)
	}
	n.CrewMemory("fine", threeDimensions)
	patchStatusOf(n, n.CrewMemory("research", threeDimensions),
		"{missingData: {id: a}, "+condition("NearlyFull", "VolumeNearlyFull")+"}")
	patchStatusOf(n, n.Tenant("acme", "research"), "{"+condition("NearlyFull", "WritesRefused")+"}")
	restore := &v1alpha1.MemoryRestore{
		ObjectMeta: metav1.ObjectMeta{Name: "all"},
		Spec:       fromYAML[v1alpha1.MemoryRestoreSpec](n, "{crewMemoryRef: {name: research}, allTenants: true}"),
	}
	n.Must(n.Client.Create(t.Context(), restore))
	patchStatusOf(n, restore, "{"+condition("Ready", "Restored")+"}")

	series := scrape(n)
	for name, want := range map[string]float64{
		"missing_data research":                            1,
		"missing_data fine":                                0,
		"thrashing fine":                                   0,
		"pending_erasures fine":                            0,
		"nearly_full CrewMemory research VolumeNearlyFull": 1,
		"nearly_full MemoryTenant acme WritesRefused":      1,
		"resource_status MemoryRestore all Restored ready": 1,
	} {
		if got, isShown := series[name]; got != want || !isShown {
			t.Errorf("%s is not %v: %v", name, want, series)
		}
	}
}
