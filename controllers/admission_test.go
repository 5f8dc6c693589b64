package controllers_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/test/kubetest"
)

// admit returns what the API server says to a manifest, and stores nothing.
func admit(n kubetest.Namespace, manifest string) error {
	decoder := yaml.NewYAMLToJSONDecoder(bytes.NewBufferString(manifest))
	for {
		var object unstructured.Unstructured
		if err := decoder.Decode(&object); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			n.T.Fatal(err)
		}
		if err := n.Client.Create(n.T.Context(), &object, client.DryRunAll, client.FieldValidation("Strict")); err != nil {
			return err
		}
	}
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
	const dim, ref = "{inputDim: 3}", "{crewMemoryRef: {name: a}}"
	for _, c := range []struct{ kind, name, spec, cause string }{
		{"CrewMemory", "a", "", "spec: Required value"},
		{"CrewMemory", "a", "{}", "dimension is needed"},
		{"CrewMemory", "a", "{inputDim: 0}", "greater than or equal to 1"},
		{"CrewMemory", "a", "{embedder: {provider: ollama, model: mine}}", "is not known: set inputDim"},
		{"CrewMemory", "a", "{embedder: {provider: ollama, model: 'org/mine:v1.5'}, inputDim: 7}", ""},
		{"CrewMemory", "a", "{inputDim: 3, maxTopK: 10001}", "less than or equal to 10000"},
		{"CrewMemory", "a", "{inputDim: 3, storage: {volume: {size: 5}}}", "give a unit"},
		{"CrewMemory", "a", "{inputDim: 3, storage: {volume: {size: 500m}}}", "give a unit"},
		{"CrewMemory", strings.Repeat("a", 58), dim, ""},
		{"CrewMemory", strings.Repeat("a", 59), dim, "at most 58"},
		{"CrewMemory", "9lives", dim, "begin with a letter"},
		{"CrewMemory", "a.b", dim, "no dots"},
		{"MemoryTenant", "9lives", ref, ""},
		{"MemoryTenant", "a.b", ref, "no dots"},
		{"MemoryTenant", strings.Repeat("a", 64), ref, "at most 63"},
		{"MemoryTenant", "a", "{}", "crewMemoryRef: Required value"},
	} {
		expectRefusal(t, c.name+" "+c.spec, admit(n, manifest(c.kind, c.name, c.spec)), c.cause)
	}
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

func TestShippedManifestsAreAdmitted(t *testing.T) {
	n := kubetest.NewNamespace(t, admin)
	for _, path := range []string{"examples/quickstart.yaml", "config/samples/crewmemory.yaml", "config/samples/memorytenant.yaml"} {
		content, err := os.ReadFile("../" + path)
		n.Must(err)
		expectRefusal(t, path, admit(n, string(content)), "")
	}
}
