package controllers_test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	engineclient "crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/kubetest"
	"crewmemory.dev/warm-operator/test/postgrestest"
)

var lifecycleSeeds = flag.Int("lifecycle.seeds", 2, "how many random lifecycles to run on each kind of storage")

const (
	lifecycleSteps = 40
	// lifecyclePause leaves the processor to the operator and the engine.
	lifecyclePause = 80 * time.Millisecond
)

var lifecycleTenants = []string{"a", "b", "c"}

func TestAReadyTenantHoldsWhatWasSavedAndNothingThatWasErased(t *testing.T) {
	t.Parallel()
	for storage, spec := range map[string]string{"volume": "{inputDim: 3}", "postgres": "{" + onPostgres + "}"} {
		for seed := range *lifecycleSeeds {
			t.Run(fmt.Sprint(storage, "/", seed), func(t *testing.T) {
				l := newLifecycle(t, spec, uint64(seed))
				for range lifecycleSteps {
					l.step()
				}
				l.serveEveryTenant()
			})
		}
	}
}

// A lifecycle is a user who acts at random, with a model of what each tenant should hold.
type lifecycle struct {
	*simulatedCluster
	random *rand.Rand
	spec   v1alpha1.CrewMemorySpec
	// saved has, by tenant, the ids that were acknowledged, and that nobody has asked to erase or give up.
	saved map[string][]string
	// destroyed has the tenants whose storage was destroyed, and for which nobody has decided anything since.
	destroyed map[string]bool
	writes    int
}

func newLifecycle(t *testing.T, spec string, seed uint64) *lifecycle {
	n := kubetest.NewNamespace(t, admin)
	createLabelledSecret(n, "db", map[string][]byte{"uri": []byte(postgrestest.URL(t))})
	l := &lifecycle{
		simulatedCluster: &simulatedCluster{
			tenancy: &tenancy{Pod: &kubetest.Pod{Namespace: n, Root: t.TempDir()}, operator: startOperator(n)},
		},
		random: rand.New(rand.NewPCG(seed, uint64(len(spec)))), spec: crewSpec(n, spec),
		saved: map[string][]string{}, destroyed: map[string]bool{},
	}
	l.serveEveryTenant()
	return l
}

func (l *lifecycle) step() {
	tenant := lifecycleTenants[l.random.IntN(len(lifecycleTenants))]
	actions := []struct {
		name   string
		weight int
		run    func()
	}{
		{"create or delete tenant " + tenant, 5, func() { l.toggleTenant(tenant) }},
		{"recreate tenant " + tenant, 3, func() { l.toggleTenant(tenant); l.toggleTenant(tenant) }},
		{"change the policy of tenant " + tenant, 3, func() { l.changePolicy(l.findTenant(tenant)) }},
		{"create or delete the CrewMemory", 2, l.toggleCrew},
		{"change the CrewMemory's policy", 1, func() { l.changePolicy(l.findCrew()) }},
		{"hibernate or wake", 2, l.toggleHibernation},
		{"destroy the storage", 1, l.destroyStorage},
		{"restart the operator", 1, func() { l.operator.stop(); l.operator = startOperator(l.Namespace) }},
		{"serve every tenant", 2, l.serveEveryTenant},
	}
	for {
		if action := actions[l.random.IntN(len(actions))]; l.random.IntN(5) < action.weight {
			l.T.Log(action.name)
			action.run()
			break
		}
	}
	// Half of the time, the next step finds the operator still at work.
	if l.random.IntN(2) == 0 {
		l.await(l.checkConverged)
	}
	l.saveWherePossible()
}

// await runs the cluster until done passes, and checks the tenants all the while.
func (l *lifecycle) await(done func() error) {
	l.T.Helper()
	enginetest.Eventually(l.T, func() error {
		l.run()
		for _, name := range lifecycleTenants {
			_ = l.read(name)
		}
		err := done()
		if err != nil {
			time.Sleep(lifecyclePause)
		}
		return err
	})
}

// connect returns nil unless the tenant and its Secret exist.
func (l *lifecycle) connect(name string) *engineclient.Client {
	tenant, secret := l.findTenant(name), &corev1.Secret{}
	if tenant == nil || !l.find(tenant.SecretName(), secret) {
		return nil
	}
	return connectThroughRoutes(l.Namespace, l.Binding(tenant))
}

// read fails the test if a crew is shown anything but what was saved. An error is all that it may get instead.
func (l *lifecycle) read(name string) error {
	engine := l.connect(name)
	if engine == nil || !l.isRunning {
		return fmt.Errorf("tenant %s has no Secret or no engine", name)
	}
	defer engine.Close()
	var ids []string
	for page, err := range engine.Pages(l.T.Context(), wire.Listing{}) {
		if err != nil {
			return err
		}
		for _, document := range page.Documents {
			ids = append(ids, document.ID)
		}
	}
	slices.Sort(ids)
	l.Must(holds(slices.Equal(ids, l.saved[name]), "tenant %s holds %q, not %q", name, ids, l.saved[name]))
	return nil
}

func (l *lifecycle) saveWherePossible() {
	for _, name := range lifecycleTenants {
		if l.read(name) != nil || l.random.IntN(3) == 0 {
			continue
		}
		l.writes++
		id := fmt.Sprintf("%04d", l.writes)
		if l.connect(name).Put(l.T.Context(), wire.Document{ID: &id, Vector: wire.Vector{1, 0, 0}}) == nil {
			l.saved[name] = append(l.saved[name], id)
			delete(l.destroyed, name)
		}
	}
}

// checkConverged passes once each tenant is Ready and can be read, or says truly why it cannot.
func (l *lifecycle) checkConverged() error {
	crew := l.findCrew()
	for _, name := range lifecycleTenants {
		tenant := l.findTenant(name)
		if tenant == nil {
			continue
		}
		isReady, reason := l.isReady(tenant) == nil, tenant.Status.ReadyReason()
		switch {
		case crew == nil || crew.IsHibernated():
			if isReady {
				return fmt.Errorf("tenant %s is Ready with no engine", name)
			}
		case isReady:
			if err := l.read(name); err != nil {
				return fmt.Errorf("tenant %s is Ready, and cannot be read: %w", name, err)
			}
		case reason != v1alpha1.ReasonDataLost || !l.destroyed[name]:
			return fmt.Errorf("tenant %s is not Ready: %+v; its CrewMemory says %+v", name, tenant.Status, crew.Status)
		}
	}
	return nil
}

// serveEveryTenant brings back all that is absent, and gives up the records that were destroyed.
func (l *lifecycle) serveEveryTenant() {
	if l.findCrew() == nil {
		l.toggleCrew()
	}
	if l.findCrew().IsHibernated() {
		l.toggleHibernation()
	}
	for _, name := range lifecycleTenants {
		if l.findTenant(name) == nil {
			l.toggleTenant(name)
		}
	}
	l.await(l.checkConverged)
	for name := range l.destroyed {
		delete(l.saved, name)
	}
	l.await(func() error {
		// It is read once, since the operator may clear the loss at any moment.
		if crew := l.findCrew(); crew.Status.MissingData != nil {
			l.acceptLoss(crew, crew.Status.MissingData.ID)
		}
		for _, name := range lifecycleTenants {
			if err := l.isReady(l.findTenant(name)); err != nil {
				return err
			}
		}
		return l.checkConverged()
	})
	clear(l.destroyed)
	l.saveWherePossible()
}

func (l *lifecycle) somePolicy() v1alpha1.DeletionPolicy {
	return []v1alpha1.DeletionPolicy{v1alpha1.Retain, v1alpha1.Delete}[l.random.IntN(2)]
}

func (l *lifecycle) toggleTenant(name string) {
	tenant := l.findTenant(name)
	if tenant == nil {
		l.awaitPolicy(l.addTenant(name, "deletionPolicy: "+string(l.somePolicy())))
		return
	}
	l.Must(l.Client.Delete(l.T.Context(), tenant))
	// Until the tenant is gone, its key may still work, and show what is about to be erased.
	enginetest.Eventually(l.T, func() error { l.run(); return l.isGone(tenant) })
	if tenant.Spec.DeletionPolicy == v1alpha1.Delete {
		delete(l.saved, name)
	}
}

func (l *lifecycle) changePolicy(resource client.Object) {
	if resource == (*v1alpha1.MemoryTenant)(nil) || resource == (*v1alpha1.CrewMemory)(nil) {
		return
	}
	l.edit(resource, "deletionPolicy: "+string(l.somePolicy()))
	l.awaitPolicy(resource)
}

// awaitPolicy waits until the operator has seen a policy of Delete, which it cannot act on otherwise.
func (l *lifecycle) awaitPolicy(resource client.Object) {
	l.await(func() error {
		l.find(resource.GetName(), resource)
		return holds(policyOf(resource) != v1alpha1.Delete || len(resource.GetFinalizers()) > 0, "no finalizer")
	})
}

func policyOf(resource client.Object) v1alpha1.DeletionPolicy {
	if crew, isCrew := resource.(*v1alpha1.CrewMemory); isCrew {
		return crew.Spec.DeletionPolicy
	}
	return resource.(*v1alpha1.MemoryTenant).Spec.DeletionPolicy
}

func (l *lifecycle) toggleCrew() {
	crew := l.findCrew()
	if crew == nil {
		l.spec.DeletionPolicy = l.somePolicy()
		l.crew = l.CrewMemory("research", l.spec)
		l.awaitPolicy(l.crew)
		l.await(func() error { return holds(l.isRunning, "there is no engine") })
		return
	}
	deletesClaim := crew.Spec.DeletionPolicy == v1alpha1.Delete && !crew.IsOnPostgres()
	isHeldUp := slices.ContainsFunc(lifecycleTenants, func(name string) bool {
		tenant := l.findTenant(name)
		return tenant != nil && tenant.Spec.DeletionPolicy == v1alpha1.Retain
	})
	l.Must(l.Client.Delete(l.T.Context(), crew))
	if deletesClaim && isHeldUp {
		l.await(func() error {
			stalled := meta.FindStatusCondition(l.findCrew().Status.Conditions, v1alpha1.ConditionStalled)
			return holds(stalled != nil && stalled.Reason == v1alpha1.ReasonTenantsRemain, "it says %+v", stalled)
		})
		l.edit(crew, "deletionPolicy: Retain")
	}
	l.await(func() error { return l.isGone(crew) })
	l.run()
	if deletesClaim && !isHeldUp {
		clear(l.saved)
	}
}

func (l *lifecycle) toggleHibernation() {
	switch crew := l.findCrew(); {
	case crew == nil:
	case crew.IsHibernated():
		l.edit(crew, "replicas: 1")
	default:
		l.edit(crew, "replicas: 0")
	}
}

func (l *lifecycle) destroyStorage() {
	l.stopPod()
	if l.spec.Storage.Postgres != nil {
		postgrestest.DropSchema(l.T, l.crew.Schema())
	} else if l.find("research-warm", &corev1.PersistentVolumeClaim{}) {
		l.deleteClaim()
	}
	for _, name := range lifecycleTenants {
		l.destroyed[name] = true
	}
	l.T.Logf("destroyed the records of %q", slices.Sorted(maps.Keys(l.saved)))
}
