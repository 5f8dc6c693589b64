package controllers_test

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/test/kubetest"
)

// admit returns what the API server says to a manifest, and stores nothing.
func admit(n kubetest.Namespace, manifest string) error {
	object := &unstructured.Unstructured{Object: fromYAML[map[string]any](n, manifest)}
	return n.Client.Create(n.T.Context(), object, client.DryRunAll, client.FieldValidation("Strict"))
}

func manifest(kind, name, spec string) string {
	return fmt.Sprintf("apiVersion: crewmemory.dev/v1alpha1\nkind: %s\nmetadata: {name: %s}\nspec: %s", kind, name,
		spec)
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
	postgresWith := func(fields string) string {
		return "{inputDim: 3, replicas: 3, storage: {postgres: {secretRef: {name: db}, " + fields + "}}}"
	}
	backupWith := func(schedule, endpoint, fields string) string {
		return fmt.Sprintf("{inputDim: 3, backup: {schedule: '%s', s3: {endpoint: '%s', bucket: memory, "+
			"secretRef: {name: s3}, %s}}}", schedule, endpoint, fields)
	}
	for _, c := range []struct{ kind, spec, cause string }{
		{"CrewMemory", "", "spec: Required value"},
		{"CrewMemory", "{}", "dimension is needed"},
		{"MemoryTenant", tenantWith("secretName: own, key: {secretRef: {name: own}}"), "a Secret of your own"},
		{"MemoryTenant", tenantWith("readOnlySecretName: own, key: {secretRef: {name: own}}"), "a Secret of your own"},
		// Go could decode none of these.
		{"CrewMemory", "{inputDim: 3, resources: {requests: {cpu: '1e1.5'}}}", "should match"},
		{"CrewMemory", "{inputDim: 3, resources: {limits: {cpu: '1e99999999999999999999'}}}", "should match"},
		{
			"CrewMemory", "{inputDim: 3, pod: {topologySpreadConstraints: [{maxSkew: 99999999999, topologyKey: a, " +
				"whenUnsatisfiable: b}]}}", "maxSkew",
		},
		{
			"CrewMemory", "{inputDim: 3, pod: {affinity: {nodeAffinity: " +
				"{preferredDuringSchedulingIgnoredDuringExecution: [{weight: -99999999999, preference: {}}]}}}}",
			"weight",
		},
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
		{"CrewMemory", "{inputDim: 3, replicas: 2, storage: {}}", "a volume serves one pod"},
		{"CrewMemory", "{inputDim: 3, storage: {}}", ""},
		{"CrewMemory", "{inputDim: 3, storage: {volume: {}, postgres: {secretRef: {name: db}}}}", "not both"},
		{"CrewMemory", "{inputDim: 3, storage: {postgres: {}}}", "secretRef: Required value"},
		{"CrewMemory", postgresWith(""), ""},
		{"CrewMemory", postgresWith("schema: Crew-1_a"), ""},
		{"CrewMemory", postgresWith("schema: pg_crew"), "PostgreSQL's own"},
		{"CrewMemory", postgresWith("schema: a.b"), "should match"},
		{"CrewMemory", postgresWith("schema: " + strings.Repeat("a", 64)), "63"},
		{"CrewMemory", backupWith("*/5 0-6,22 * * MON", "https://s3.example.com/", "prefix: a/b"), ""},
		{"CrewMemory", backupWith("@daily", "http://[::1]:9000", ""), ""},
		{"CrewMemory", backupWith("daily", "https://s3.example.com", ""), "five fields"},
		{"CrewMemory", backupWith("0 0 3 * * *", "https://s3.example.com", ""), "five fields"},
		{"CrewMemory", backupWith("TZ=UTC 0 3 * *", "https://s3.example.com", ""), "five fields"},
		{"CrewMemory", backupWith("@daily", "s3.example.com", ""), "http or https URL"},
		{"CrewMemory", backupWith("@daily", "https://s3.example.com/bucket", ""), "no path or user"},
		{"CrewMemory", backupWith("@daily", "https://me:secret@s3.example.com", ""), "no path or user"},
		{"CrewMemory", backupWith("@daily", "https://s3.example.com", "prefix: $(HOME)"), "should match"},
		{"CrewMemory", backupWith("@daily", "https://s3.example.com", "prefix: ./prod"), "no . or .."},
		{"CrewMemory", backupWith("@daily", "https://s3.example.com", "prefix: .prod/v1.2"), ""},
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
		{"MemoryTenant", tenantWith("retention: {unusedFor: 90d, history: 0}"), ""},
		{"MemoryTenant", tenantWith("retention: {unusedFor: 1d12h30m5s, history: '0'}"), ""},
		{"MemoryTenant", tenantWith("retention: {unusedFor: 0, history: 1.5h}"), ""},
		{"MemoryTenant", tenantWith("retention: {unusedFor: 90}"), "unusedFor must be 0, or a duration"},
		{"MemoryTenant", tenantWith("retention: {unusedFor: 0.5s}"), "unusedFor must be 0, or a duration"},
		{"MemoryTenant", tenantWith("retention: {unusedFor: 10000d}"), "at most 9999 days"},
		{"MemoryTenant", tenantWith("retention: {history: ''}"), "history must be 0, or a duration"},
		{"MemoryTenant", tenantWith("retention: {history: -1h}"), "history must be 0, or a duration"},
		{"MemoryTenant", tenantWith("retention: {history: 1w}"), "history must be 0, or a duration"},
		{"MemoryTenant", tenantWith("quota: {records: 0}"), "greater than or equal to 1"},
		{"MemoryTenant", tenantWith("quota: {bytes: 1}"), ""},
		{"MemoryTenant", tenantWith("quota: {bytes: 1Pi}"), ""},
		{"MemoryTenant", tenantWith("quota: {bytes: 500m}"), "from 1 to 1Pi"},
		{"MemoryTenant", tenantWith("quota: {bytes: 2Pi}"), "from 1 to 1Pi"},
	} {
		expectRefusal(t, c.spec, admit(n, manifest(c.kind, "a", c.spec)), c.cause)
	}
}

func TestANameThatCannotServeIsRefusedWithTheRule(t *testing.T) {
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

func TestAVolumeThatHasHeldDataCannotShrink(t *testing.T) {
	n := kubetest.NewNamespace(t, admin)
	crew := n.CrewMemory("a", crewSpec(n, "{inputDim: 3, storage: {volume: {size: 8Gi}}}"))
	patchStatusOf(n, crew, "{holdsData: true}")
	expectRefusal(t, "a smaller size", n.Patch(crew, `{"spec": {"storage": {"volume": {"size": "8G"}}}}`),
		"cannot shrink")
	expectRefusal(t, "the default size", n.Patch(crew, `{"spec": {"storage": null}}`), "cannot shrink")
	expectRefusal(t, "no volume", n.Patch(crew, `{"spec": {"storage": {"volume": null}}}`), "cannot shrink")
	expectRefusal(t, "the same size", n.Patch(crew, `{"spec": {"storage": {"volume": {"size": 8589934592}}}}`), "")
}

func TestAdmissionKnowsTheSameModelsAsTheOperator(t *testing.T) {
	n := kubetest.NewNamespace(t, admin)
	for model, known := range v1alpha1.KnownModels {
		embedder := "embedder: {provider: any, model: " + model + "}"
		expectRefusal(t, model, admit(n, manifest("CrewMemory", "a", "{"+embedder+"}")), "")
		for dimension, cause := range map[int32]string{
			known.Min: "", known.Max: "", known.Min - 1: "cannot produce", known.Max + 1: "cannot produce",
		} {
			spec := fmt.Sprintf("{%s, inputDim: %d}", embedder, dimension)
			expectRefusal(t, spec, admit(n, manifest("CrewMemory", "a", spec)), cause)
		}
	}
}

// admitChange returns what the API server says to a change of a CrewMemory that has this spec and status.
func admitChange(n kubetest.Namespace, spec, status, change string) error {
	crew := n.CrewMemory("c"+strings.ToLower(rand.Text()), crewSpec(n, spec))
	patchStatusOf(n, crew, status)
	patch, err := yaml.YAMLToJSON([]byte("spec: " + change))
	n.Must(err)
	return n.Patch(crew, string(patch))
}

func TestASpecIsLockedOnlyIfItMayHaveHeldData(t *testing.T) {
	n := kubetest.NewNamespace(t, admin)
	const spec = "{inputDim: 3, embedder: {provider: openai, model: a}, storage: {volume: {storageClassName: a}}}"
	for status, isLocked := range map[string]bool{
		"{}":                               false,
		"{image: a, holdsData: false}":     false,
		"{image: a, holdsData: true}":      true,
		"{image: served-under-0.2.0}":      true,
		"{url: never-served-under-0.2.0 }": false,
	} {
		for _, change := range []string{
			"{inputDim: 4}", "{embedder: null}", "{embedder: {model: b}}", "{embedder: {provider: azure}}",
			"{storage: {volume: {storageClassName: b}}}", "{storage: {volume: {size: 1Gi}}}",
			"{storage: {volume: null, postgres: {secretRef: {name: db}}}}",
		} {
			if err := admitChange(n, spec, status, change); (err != nil) != isLocked {
				t.Errorf("%s under %s: got %v", change, status, err)
			}
		}
	}
}

func TestWithDataAnEmbedderCanOnlyBeAddedOrHaveItsProviderCorrected(t *testing.T) {
	n := kubetest.NewNamespace(t, admin)
	expect := func(spec, change, cause string) {
		t.Helper()
		expectRefusal(t, spec+" to "+change, admitChange(n, spec, "{holdsData: true}", change), cause)
	}
	for model, known := range v1alpha1.KnownModels {
		expect(fmt.Sprintf("{inputDim: %d}", known.Max),
			"{inputDim: null, embedder: {provider: a, model: "+model+"}}", "")
	}
	expect("{inputDim: 3}", "{inputDim: null, embedder: {provider: a, model: all-MiniLM-L6-v2}}",
		"inputDim is immutable")
	expect("{inputDim: 3}", "{embedder: {provider: a, model: all-MiniLM-L6-v2}}", "cannot produce")

	const mistyped = "{inputDim: 3, embedder: {provider: opnai, model: a}}"
	for _, provider := range v1alpha1.KnownProviders {
		expect(mistyped, "{embedder: {provider: "+provider+"}}", "")
	}
	expect(mistyped, "{embedder: {provider: opnia}}", "embedder is immutable")
	expect(mistyped, "{embedder: {provider: openai, model: b}}", "embedder is immutable")
}

func TestImmutableFields(t *testing.T) {
	n := kubetest.NewNamespace(t, admin)
	crew := n.CrewMemory("a",
		v1alpha1.CrewMemorySpec{Embedder: &v1alpha1.Embedder{Provider: "openai", Model: "text-embedding-3-small"}})
	patchStatusOf(n, crew, "{holdsData: true}")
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

func TestStorageThatHasHeldDataIsImmutable(t *testing.T) {
	n := kubetest.NewNamespace(t, admin)
	onVolume := n.CrewMemory("a", crewSpec(n, "{inputDim: 3, storage: {volume: {storageClassName: fast}}}"))
	onPostgres := n.CrewMemory("b", crewSpec(n, "{inputDim: 3, storage: {postgres: {secretRef: {name: db}}}}"))
	inSchema := n.CrewMemory("c",
		crewSpec(n, "{inputDim: 3, storage: {postgres: {secretRef: {name: db}, schema: mine}}}"))
	for _, crew := range []*v1alpha1.CrewMemory{onVolume, onPostgres, inSchema} {
		patchStatusOf(n, crew, "{holdsData: true}")
	}
	for _, c := range []struct {
		crew           *v1alpha1.CrewMemory
		storage, cause string
	}{
		{onVolume, `{"volume": null, "postgres": {"secretRef": {"name": "db"}}}`, "kind of storage is immutable"},
		{onVolume, `{"volume": null}`, "storageClassName is immutable"},
		{onPostgres, `null`, "kind of storage is immutable"},
		{onPostgres, `{"postgres": {"schema": "mine"}}`, "schema is immutable"},
		{inSchema, `{"postgres": {"schema": null}}`, "schema is immutable"},
		{inSchema, `{"postgres": {"secretRef": {"name": "moved", "key": "url"}}}`, ""},
	} {
		expectRefusal(t, c.storage, n.Patch(c.crew, `{"spec": {"storage": `+c.storage+`}}`), c.cause)
	}
	for crew, cause := range map[*v1alpha1.CrewMemory]string{onVolume: "a volume serves one pod", onPostgres: ""} {
		scale := client.RawPatch(client.Merge.Type(), []byte(`{"spec": {"replicas": 2}}`))
		expectRefusal(t, "scaling "+crew.Name, admin.SubResource("scale").Patch(t.Context(), crew, scale,
			client.WithSubResourceBody(&autoscalingv1.Scale{})), cause)
	}
}
