// Package kubetest is what the tests against an API server and those against a whole cluster share.
package kubetest

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	engineclient "crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/test/enginetest"
)

// Namespace is one test's own namespace, which enforces Pod Security "restricted".
type Namespace struct {
	T      *testing.T
	Name   string
	Client client.Client
}

// NewNamespace makes a namespace, and lets the test run beside others.
func NewNamespace(t *testing.T, c client.Client) Namespace {
	t.Parallel()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		GenerateName: "test-", Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"},
	}}
	enginetest.Must(t, c.Create(t.Context(), namespace))
	return Namespace{T: t, Name: namespace.Name, Client: client.NewNamespacedClient(c, namespace.Name)}
}

// Must ends the test on an error.
func (n Namespace) Must(err error) {
	n.T.Helper()
	enginetest.Must(n.T, err)
}

// CrewMemory creates a CrewMemory.
func (n Namespace) CrewMemory(name string, spec v1alpha1.CrewMemorySpec) *v1alpha1.CrewMemory {
	n.T.Helper()
	crew := &v1alpha1.CrewMemory{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}
	n.Must(n.Client.Create(n.T.Context(), crew))
	return crew
}

// Tenant creates a MemoryTenant.
func (n Namespace) Tenant(name, crew string) *v1alpha1.MemoryTenant {
	n.T.Helper()
	tenant := &v1alpha1.MemoryTenant{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       v1alpha1.MemoryTenantSpec{CrewMemoryRef: v1alpha1.CrewMemoryRef{Name: crew}},
	}
	n.Must(n.Client.Create(n.T.Context(), tenant))
	return tenant
}

// Get waits for an object to exist, and returns it.
func Get[T any, P interface {
	*T
	client.Object
}](n Namespace, name string) P {
	n.T.Helper()
	object := P(new(T))
	enginetest.Eventually(n.T, func() error {
		return n.Client.Get(n.T.Context(), client.ObjectKey{Name: name}, object)
	})
	return object
}

// Patch changes an object with a JSON merge patch.
func (n Namespace) Patch(object client.Object, patch string) error {
	return n.Client.Patch(n.T.Context(), object, client.RawPatch(client.Merge.Type(), []byte(patch)))
}

// Await waits until a condition is true for the resource's present generation, for this reason,
// and returns its message. It also checks that no other condition contradicts it.
func (n Namespace) Await(resource client.Object, conditionType, reason string) (message string) {
	n.T.Helper()
	enginetest.Eventually(n.T, func() error {
		var status v1alpha1.Status
		switch resource.(type) {
		case *v1alpha1.CrewMemory:
			status = Get[v1alpha1.CrewMemory](n, resource.GetName()).Status.Status
		case *v1alpha1.MemoryTenant:
			status = Get[v1alpha1.MemoryTenant](n, resource.GetName()).Status.Status
		case *v1alpha1.MemoryRestore:
			status = Get[v1alpha1.MemoryRestore](n, resource.GetName()).Status.Status
		}
		found := meta.FindStatusCondition(status.Conditions, conditionType)
		isTrue := found != nil && found.Status == metav1.ConditionTrue && found.Reason == reason
		if !isTrue || status.ObservedGeneration != resource.GetGeneration() {
			return fmt.Errorf("%s is not %s for %s: %+v", resource.GetName(), conditionType, reason, status)
		}
		for _, other := range status.Conditions {
			isNotReady := other.Type == v1alpha1.ConditionReady && other.Status == metav1.ConditionFalse
			isApart := other.Type == v1alpha1.ConditionBackedUp || other.Type == v1alpha1.ConditionNearlyFull ||
				other.Type == v1alpha1.ConditionThrashing
			if other.Type != conditionType && !isApart && !isNotReady {
				n.T.Fatalf("%s contradicts itself: %+v", resource.GetName(), status)
			}
		}
		message = found.Message
		return nil
	})
	return message
}

// AwaitReady waits until each resource is Ready.
func (n Namespace) AwaitReady(resources ...client.Object) {
	n.T.Helper()
	for _, resource := range resources {
		reason := v1alpha1.ReasonServing
		if _, isTenant := resource.(*v1alpha1.MemoryTenant); isTenant {
			reason = v1alpha1.ReasonKeyAccepted
		}
		n.Await(resource, v1alpha1.ConditionReady, reason)
	}
}

// Binding reads a tenant's Secret as a crew would.
func (n Namespace) Binding(tenant *v1alpha1.MemoryTenant) engineclient.Config {
	n.T.Helper()
	data := Get[corev1.Secret](n, tenant.SecretName()).Data
	return engineclient.Config{
		URL: string(data["WARM_URL"]), APIKey: string(data["WARM_API_KEY"]),
		Tenant: string(data["WARM_TENANT_ID"]), CACert: data["WARM_CA_CERT"],
	}
}

// Connect returns a client that is closed when the test ends.
func (n Namespace) Connect(config engineclient.Config) *engineclient.Client {
	n.T.Helper()
	engine, err := engineclient.New(config)
	n.Must(err)
	n.T.Cleanup(engine.Close)
	return engine
}
