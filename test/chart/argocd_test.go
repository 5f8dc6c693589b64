package chart

import (
	"fmt"
	"strings"
	"testing"

	lua "github.com/yuin/gopher-lua"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

// healthChecks returns the scripts by key, as kubectl leaves them in Argo CD's ConfigMap.
func healthChecks(t *testing.T) map[string]string {
	const others = `{apiVersion: v1, kind: ConfigMap, metadata: {name: argocd-cm}, data: {url: kept}}`
	patched := run(t, "kubectl", "patch", "--local", "--output=yaml", "--patch-file", chart+"/files/argocd-health.yaml",
		"--filename", write(t, t.TempDir(), "argocd-cm.yaml", others))
	data := only[corev1.ConfigMap](t, parse(t, patched), "ConfigMap").Data
	equal(t, "the other setting", data["url"], "kept")
	return data
}

// assess runs a script as Argo CD does by default: with the resource in obj, and without the string library.
func assess(t *testing.T, script, resource string) string {
	var object map[string]any
	must(t, yaml.Unmarshal([]byte(resource), &object))
	state := lua.NewState(lua.Options{SkipOpenLibs: true})
	defer state.Close()
	for _, open := range []lua.LGFunction{lua.OpenPackage, lua.OpenBase, lua.OpenTable} {
		must(t, state.CallByParam(lua.P{Fn: state.NewFunction(open), Protect: true}))
	}
	state.SetGlobal("obj", toLua(state, object))
	must(t, state.DoString(script))
	result := state.Get(-1)
	return state.GetField(result, "status").String() + " " + state.GetField(result, "message").String()
}

func toLua(state *lua.LState, value any) lua.LValue {
	table := state.NewTable()
	switch value := value.(type) {
	case string:
		return lua.LString(value)
	case float64:
		return lua.LNumber(value)
	case []any:
		for _, item := range value {
			table.Append(toLua(state, item))
		}
	case map[string]any:
		for key, item := range value {
			table.RawSetString(key, toLua(state, item))
		}
	}
	return table
}

func TestArgoCDSeesTheHealthOfEveryKind(t *testing.T) {
	t.Parallel()
	// Each condition is "TYPE STATUS REASON".
	observed := func(fields string, conditions ...string) string {
		for i, condition := range conditions {
			w := strings.Fields(condition)
			conditions[i] = fmt.Sprintf("{type: %s, status: %q, reason: %s, message: why}", w[0], w[1], w[2])
		}
		return "status: {" + fields + ", conditions: [" + strings.Join(conditions, ", ") + "]}"
	}
	const current, earlier = "observedGeneration: 2", "observedGeneration: 1"
	const unseen = "Progressing the operator has not yet seen this spec"
	cases := [][2]string{
		{"spec: {}", unseen},
		{"status: {replicas: 0}", unseen},
		{observed(earlier, "Ready True Serving"), unseen},
		{observed(earlier, "Ready False DataLost", "Stalled True DataLost"), unseen},
		{observed(current, "Ready True Serving", "BackedUp True BackupSucceeded"), "Healthy Serving: why"},
		{observed(current, "Ready False Restoring", "Reconciling True Restoring"), "Progressing Restoring: why"},
		{observed(current, "Ready False ReconcileFailed"), "Progressing ReconcileFailed: why"},
		{observed(current, "Stalled True DataLost", "Ready False DataLost"), "Degraded DataLost: why"},
		{observed(current, "Ready False Hibernated"), "Suspended Hibernated: why"},
		{observed(current+", missingData: {id: x}", "Ready False Hibernated"), "Degraded Hibernated: why"},
		{
			observed(current, "Ready True Serving", "BackedUp False BackupFailed", "NearlyFull True VolumeNearlyFull",
				"Thrashing True MemoryTooSmall"),
			"Healthy Serving: why; VolumeNearlyFull: why; MemoryTooSmall: why; BackupFailed: why",
		},
	}
	scripts, definitions := healthChecks(t), render(t, chart)["CustomResourceDefinition"]
	equal(t, "the number of scripts", len(scripts)-1, len(definitions))
	for _, definition := range definitions {
		kind, _, err := unstructured.NestedString(definition.Object, "spec", "names", "kind")
		must(t, err)
		script := scripts["resource.customizations.health.crewmemory.dev_"+kind]
		for _, c := range cases {
			equal(t, kind+" with "+c[0], assess(t, script, "{metadata: {generation: 2}, "+c[0]+"}"), c[1])
		}
	}
}
