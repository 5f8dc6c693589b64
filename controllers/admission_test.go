package controllers_test

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/test/kubetest"
)

// admit returns what the API server says to a manifest, and stores nothing.
func admit(n kubetest.Namespace, manifest string) error {
	object := &unstructured.Unstructured{Object: fromYAML[map[string]any](n, manifest)}
	return n.Client.Create(n.T.Context(), object, client.DryRunAll, client.FieldValidation("Strict"))
}

func manifest(kind, name, spec string) string {
	return fmt.Sprintf("apiVersion: crewmemory.dev/v1alpha1\nkind: %s\nmetadata: {name: %s}\nspec: %s", kind, name, spec)
}

// expectRefusal takes an empty cause to mean that there must be no error.
func expectRefusal(t *testing.T, what string, err error, cause string) {
	t.Helper()
	if (err == nil) != (cause == "") || (err != nil && !strings.Contains(err.Error(), cause)) {
		t.Errorf("%s: got %v, want %q", what, err, cause)
	}
}

func TestAdmission(t *testing.T) {
	n := kubetest.NewNamespace(t, admin)
	tenantWith := func(fields string) string { return "{crewMemoryRef: {name: a}, " + fields + "}" }
	for _, c := range []struct{ kind, spec, cause string }{
		{"CrewMemory", "", "spec: Required value"},
		{"CrewMemory", "{}", "dimension is needed"},
		{"MemoryTenant", tenantWith("secretName: own, key: {secretRef: {name: own}}"), "a Secret of your own"},
		{"MemoryTenant", tenantWith("readOnlySecretName: own, key: {secretRef: {name: own}}"), "a Secret of your own"},
		// Go could decode none of these.
		{"CrewMemory", "{inputDim: 3, resources: {requests: {cpu: '1e1.5'}}}", "should match"},
		{"CrewMemory", "{inputDim: 3, resources: {limits: {cpu: '1e99999999999999999999'}}}", "should match"},
		{"CrewMemory", "{inputDim: 3, pod: {topologySpreadConstraints: [{maxSkew: 99999999999, topologyKey: a, whenUnsatisfiable: b}]}}", "maxSkew"},
		{"CrewMemory", "{inputDim: 3, pod: {affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: -99999999999, preference: {}}]}}}}", "weight"},
		{"CrewMemory", "{inputDim: 3, pod: {securityContext: {runAsUser: 99999999999999999999}}}", "runAsUser"},
		{"CrewMemory", "{inputDim: 3, replicas: 99999999999}", "replicas"},
		{"MemoryTenant", tenantWith("quota: {requestsPerSecond: 99999999999}"), "requestsPerSecond"},
		{"CrewMemory", "{inputDim: 3, resources: {limits: {memory: '1e9'}}}", ""},
		{"CrewMemory", "{inputDim: 0}", "greater than or equal to 1"},
		{"CrewMemory", "{embedder: {provider: ollama, model: mine}}", "is not known: set inputDim"},
		{"CrewMemory", "{embedder: {provider: ollama, model: 'org/mine:v1.5'}, inputDim: 7}", ""},
		{"CrewMemory", "{inputDim: 3, maxTopK: 10001}", "less than or equal to 10000"},
		{"CrewMemory", "{inputDim: 3, storage: {volume: {size: 5}}}", "give a unit"},
		{"CrewMemory", "{inputDim: 3, storage: {volume: {size: 500m}}}", "give a unit"},
		{"CrewMemory", "{inputDim: 3, replicas: 0}", ""},
		{"CrewMemory", "{inputDim: 3, replicas: -1}", "greater than or equal to 0"},
		{"CrewMemory", "{inputDim: 3, replicas: 2}", "a volume serves one pod"},
		{"CrewMemory", "{inputDim: 3, deletionPolicy: delete}", "Unsupported value"},
		{"CrewMemory", "{inputDim: 3, tls: {secretRef: {name: own}, disabled: true}}", "does not go with"},
		{"CrewMemory", "{inputDim: 3, tls: {secretRef: {name: own}, disabled: false}}", ""},
		{"CrewMemory", "{inputDim: 3, tls: {secretRef: {name: other/own}}}", "should match"},
		{"CrewMemory", "{inputDim: 3, monitoring: {interval: 30}}", "must be of type string"},
		{"CrewMemory", "{inputDim: 3, monitoring: {interval: 0s}}", "should match"},
		{"CrewMemory", "{inputDim: 3, resources: {limits: {memory: 47Mi}}}", "at least 48Mi"},
		{"CrewMemory", "{inputDim: 3, resources: {limits: {memory: 512}}}", "at least 48Mi"},
		{"CrewMemory", "{inputDim: 3, resources: {limits: {memory: 50331648}}}", ""},
		{"CrewMemory", "{inputDim: 3, resources: {limits: {cpu: 1}, requests: {memory: 1Mi}}}", ""},
		{"CrewMemory", "{inputDim: 3, pod: {labels: {app.kubernetes.io/part-of: x}}}", ""},
		{"CrewMemory", "{inputDim: 3, pod: {labels: {app.kubernetes.io/name: x}}}", "the operator's labels"},
		{"CrewMemory", "{inputDim: 3, pod: {labels: {app.kubernetes.io/component: x}}}", "the operator's labels"},
		{"CrewMemory", "{inputDim: 3, pod: {labels: {app.kubernetes.io/managed-by: x}}}", "the operator's labels"},
		{"CrewMemory", "{inputDim: 3, pod: {labels: {crewmemory.dev/crew-memory: x}}}", "the operator's labels"},
		{"MemoryTenant", "{}", "crewMemoryRef: Required value"},
		{"MemoryTenant", tenantWith("readOnlySecretName: a-memory"), "must differ"},
		{"MemoryTenant", tenantWith("readOnlySecretName: b, secretName: b"), "must differ"},
		{"MemoryTenant", tenantWith("readOnlySecretName: a-memory, secretName: b"), ""},
		{"MemoryTenant", tenantWith("key: {generation: -1}"), "greater than or equal to 0"},
		{"MemoryTenant", tenantWith("key: {overlap: 0s}"), ""},
		{"MemoryTenant", tenantWith("key: {overlap: 8759h59.5m30s}"), ""},
		{"MemoryTenant", tenantWith("key: {overlap: 8760h1s}"), "from 0s to 8760h"},
		{"MemoryTenant", tenantWith("key: {overlap: 9999999h}"), "from 0s to 8760h"},
		{"MemoryTenant", tenantWith("key: {overlap: -1h}"), "from 0s to 8760h"},
		{"MemoryTenant", tenantWith("key: {overlap: 2d}"), "from 0s to 8760h"},
		{"MemoryTenant", tenantWith("quota: {records: 0}"), "greater than or equal to 1"},
		{"MemoryTenant", tenantWith("quota: {bytes: 1}"), ""},
		{"MemoryTenant", tenantWith("quota: {bytes: 1Pi}"), ""},
		{"MemoryTenant", tenantWith("quota: {bytes: 500m}"), "from 1 to 1Pi"},
		{"MemoryTenant", tenantWith("quota: {bytes: 2Pi}"), "from 1 to 1Pi"},
	} {
		expectRefusal(t, c.spec, admit(n, manifest(c.kind, "a", c.spec)), c.cause)
	}
}

func TestO10ANameThatCannotServeIsRefusedWithTheRule(t *testing.T) {
	n := kubetest.NewNamespace(t, admin)
	for name, cause := range map[string]struct{ crew, tenant string }{
		strings.Repeat("a", 58):  {"", ""},
		strings.Repeat("a", 59):  {"at most 58", ""},
		strings.Repeat("a", 63):  {"at most 58", ""},
		strings.Repeat("a", 64):  {"at most 58", "at most 63"},
		strings.Repeat("a", 253): {"at most 58", "at most 63"},
		"9lives":                 {"begin with a letter", ""},
		"a.b":                    {"no dots", "no dots"},
	} {
		expectRefusal(t, name, admit(n, manifest("CrewMemory", name, "{inputDim: 3}")), cause.crew)
		expectRefusal(t, name, admit(n, manifest("MemoryTenant", name, "{crewMemoryRef: {name: a}}")), cause.tenant)
	}
}

func TestO21AVolumeThatHasNoStatusYetCannotShrink(t *testing.T) {
	n := kubetest.NewNamespace(t, admin)
	crew := n.CrewMemory("a", crewSpec(n, "{inputDim: 3, storage: {volume: {size: 8Gi}}}"))
	expectRefusal(t, "a smaller size", n.Patch(crew, `{"spec": {"storage": {"volume": {"size": "8G"}}}}`), "cannot shrink")
	expectRefusal(t, "the default size", n.Patch(crew, `{"spec": {"storage": null}}`), "cannot shrink")
	expectRefusal(t, "the same size", n.Patch(crew, `{"spec": {"storage": {"volume": {"size": 8589934592}}}}`), "")
}

func TestAdmissionKnowsTheSameModelsAsTheOperator(t *testing.T) {
	n := kubetest.NewNamespace(t, admin)
	for model, known := range v1alpha1.KnownModels {
		embedder := "embedder: {provider: any, model: " + model + "}"
		expectRefusal(t, model, admit(n, manifest("CrewMemory", "a", "{"+embedder+"}")), "")
		for dimension, cause := range map[int32]string{known.Min: "", known.Max: "", known.Min - 1: "cannot produce", known.Max + 1: "cannot produce"} {
			spec := fmt.Sprintf("{%s, inputDim: %d}", embedder, dimension)
			expectRefusal(t, spec, admit(n, manifest("CrewMemory", "a", spec)), cause)
		}
	}
}

func TestImmutableFields(t *testing.T) {
	n := kubetest.NewNamespace(t, admin)
	crew := n.CrewMemory("a", v1alpha1.CrewMemorySpec{Embedder: &v1alpha1.Embedder{Provider: "openai", Model: "text-embedding-3-small"}})
	tenant := n.Tenant("a", "a")
	for spec, resource := range map[string]client.Object{
		`{"inputDim": 512}`: crew,
		`{"embedder": {"model": "text-embedding-3-large"}}`:     crew,
		`{"storage": {"volume": {"storageClassName": "fast"}}}`: crew,
		`{"crewMemoryRef": {"name": "b"}}`:                      tenant,
		`{"secretName": "b"}`:                                   tenant,
	} {
		expectRefusal(t, spec, n.Patch(resource, `{"spec": `+spec+`}`), "is immutable")
	}
}
