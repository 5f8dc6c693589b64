//go:build e2e

package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/test/kubetest"
)

func TestApplyToReady(t *testing.T) {
	n := newNamespace(t)
	crew, tenant := n.CrewMemory("research", spec), n.Tenant("acme", "research")
	n.AwaitReady(tenant)
	engine := connect(n, n.Binding(tenant))
	n.Must(engine.Put(t.Context(), document("a", 1, 0, 0)))
	n.AwaitReady(crew)

	secret := kubetest.Get[corev1.Secret](n, "acme-memory").Data
	args := kubetest.Get[appsv1.Deployment](n, "research-warm").Spec.Template.Spec.Containers[0].Args
	dimension, maxFetch := string(secret["WARM_INPUT_DIM"]), string(secret["WARM_MAX_FETCH"])
	argsAgree := slices.Contains(args, "--input-dim="+dimension) && slices.Contains(args, "--max-top-k="+maxFetch)
	if dimension != "3" || maxFetch != "250" || !argsAgree {
		t.Errorf("the Secret says %s and %s, and the args are %q", dimension, maxFetch, args)
	}
	expectStatus(t, engine.Put(t.Context(), document("b", 1, 0, 0, 0, 0)), http.StatusUnprocessableEntity,
		"vector has 5 dimensions, but this server takes 3")
}

func TestKeysWorkTheMomentTheyAreReadyAndOnlyForTheirTenant(t *testing.T) {
	n := newNamespace(t)
	n.AwaitReady(n.CrewMemory("research", spec))
	pod := enginePods(n)[0]
	var tenants []*v1alpha1.MemoryTenant
	for _, name := range []string{"a", "b", "c"} {
		tenant := n.Tenant(name, "research")
		n.AwaitReady(tenant)
		engine := connect(n, n.Binding(tenant))
		n.Must(engine.Put(t.Context(), document(name, 1, 0, 0)))
		if matches, err := queryAll(n, engine); err != nil || len(matches) != 1 || matches[0].ID != name {
			t.Errorf("tenant %s sees %v, %v", name, matches, err)
		}
		tenants = append(tenants, tenant)
	}

	a := n.Binding(tenants[0])
	aOnB := a
	aOnB.Tenant = "b"
	_, err := queryAll(n, connect(n, aOnB))
	expectStatus(t, err, http.StatusForbidden, "tenant_forbidden")

	n.Must(n.Client.Delete(t.Context(), tenants[0]))
	awaitRefusal(n, a)
	expectNoRestart(n, pod)
}

func TestATenantBecomesReadyWhenItsCrewMemoryAppears(t *testing.T) {
	n := newNamespace(t)
	tenant := n.Tenant("acme", "research")
	message := n.Await(tenant, v1alpha1.ConditionReconciling, v1alpha1.ReasonCrewMemoryNotFound)
	if !strings.Contains(message, "research") {
		t.Errorf("the message is %q", message)
	}
	n.CrewMemory("research", spec)
	n.AwaitReady(tenant)
	n.Must(connect(n, n.Binding(tenant)).Put(t.Context(), document("a", 1, 0, 0)))
}

func TestKubectlApplyRefusesACrewMemoryWithNoDimension(t *testing.T) {
	n := newNamespace(t)
	apply := kubectl(n, "apply", "-f", "-")
	apply.Stdin = strings.NewReader(`apiVersion: crewmemory.dev/v1alpha1
kind: CrewMemory
metadata: {name: a}
spec: {maxTopK: 10}`)
	if output, err := apply.CombinedOutput(); err == nil || !strings.Contains(string(output), "set inputDim") {
		t.Errorf("got %v: %s", err, output)
	}
}
