package controllers_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers"
	"crewmemory.dev/warm-operator/controllers/resources"
	engineclient "crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/kubetest"
	"crewmemory.dev/warm-operator/test/postgrestest"
)

func TestATenantAtItsQuotaSaysSo(t *testing.T) {
	s := newTenancy(t, func(o *controllers.Options) { o.UsageInterval = 100 * time.Millisecond })
	awaitShortage := func(want string) {
		t.Helper()
		s.RefreshUntil(func() error {
			status, got := s.statusOf(s.acme), ""
			if condition := meta.FindStatusCondition(
				status.Conditions,
				v1alpha1.ConditionNearlyFull,
			); condition != nil {
				got = condition.Reason
			}
			return holds(got == want, "the status is %+v", status)
		})
	}
	key := s.keyIn("acme-memory")
	s.edit(s.acme, "quota: {records: 10}")
	s.settle(s.acme)
	for i := range 10 {
		s.Must(s.put(key, fmt.Sprint(i), "text"))
	}
	awaitShortage(v1alpha1.ReasonQuotaNearlyReached)
	expectMessage(t, s.awaitEvent(v1alpha1.ReasonQuotaNearlyReached), "quota of 10 records")

	s.Must(isRefusedAs("quota_exceeded", s.put(key, "one too many", "text")))
	awaitShortage(v1alpha1.ReasonWritesRefused)
	expectMessage(t, s.awaitEvent(v1alpha1.ReasonWritesRefused), "raise the tenant's quota")
	s.Must(s.isReady(s.acme))

	s.edit(s.acme, "quota: {records: 100}")
	awaitShortage("")
}

func TestAReplicaThatThrashesShowsInTheStatusUntilItStops(t *testing.T) {
	n := kubetest.NewNamespace(t, admin)
	createLabelledSecret(n, "db", map[string][]byte{"uri": []byte(postgrestest.URL(t))})
	s := &replicas{tenancy: newIdleTenancy(n, "replicas: 2, resources: {limits: {memory: 48Mi}}, "+onPostgres)}
	s.operator = startOperator(n, func(o *controllers.Options) { o.UsageInterval = time.Second })
	s.acme = n.Tenant("acme", "research")
	other := n.Tenant("other", "research")
	s.addPod()
	s.addPod()
	s.settleAll(s.acme)
	s.settleAll(other)
	// The operator probes the first pod by name, and crews reach only the second.
	slices.SortFunc(s.pods, func(a, b *kubetest.Pod) int { return strings.Compare(a.Object.Name, b.Object.Name) })
	calm, busy := s.pods[0], s.pods[1]
	kubetest.Routes.Store(resources.Address(s.crew), busy.Engine.Address)

	engines := []*engineclient.Client{s.as(s.keyIn("acme-memory")), s.as(s.keyIn("other-memory"))}
	for _, engine := range engines {
		s.Must(isRefusedAs("memory_full", fillMemory(t, engine)))
	}
	for range 4 {
		for _, engine := range engines {
			_, err := engine.Query(t.Context(), wire.Query{QueryVector: wire.Vector{1, 0, 0}})
			s.Must(err)
		}
	}
	awaitThrashing := func(want bool) {
		awaitObject(n, "research", func(crew *v1alpha1.CrewMemory) bool {
			return (meta.FindStatusCondition(crew.Status.Conditions, v1alpha1.ConditionThrashing) != nil) == want
		})
	}
	awaitThrashing(true)
	expectMessage(t, s.awaitEvent(v1alpha1.ReasonMemoryTooSmall), "raise resources.limits.memory")
	s.settleAll(s.acme)
	s.AwaitReady(s.crew)
	s.operator.awaitQuiet(n, s.crew, 3)
	s.Must(holds(scrape(n)["thrashing research"] == 1, "the metrics are %v", scrape(n)))

	kubetest.Routes.Store(resources.Address(s.crew), calm.Engine.Address)
	kill(busy)
	awaitThrashing(false)
}

// fillMemory saves records with long metadata, which the index holds, until one is refused.
func fillMemory(t *testing.T, engine *engineclient.Client) (err error) {
	batch := make([]wire.Document, 8)
	for next := 0; next < 1000 && err == nil; {
		for i := range batch {
			next++
			batch[i] = wire.Document{
				ID: new(fmt.Sprint(next)), Text: "text", Vector: wire.Vector{1, 0, 0},
				Metadata: fmt.Appendf(nil, `{"padding": "%060000d"}`, next),
			}
		}
		err = engine.Put(t.Context(), batch...)
	}
	return err
}
