package kube

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"crewmemory.dev/warm-operator/controllers/resources"
)

func managedBy(manager, fields string) *corev1.Service {
	return &corev1.Service{ObjectMeta: metav1.ObjectMeta{ManagedFields: []metav1.ManagedFieldsEntry{{
		Manager: manager, Operation: metav1.ManagedFieldsOperationApply, FieldsV1: metav1.NewFieldsV1(fields),
	}}}}
}

func TestAFieldThatTheOperatorHasLostIsDrift(t *testing.T) {
	type object = map[string]any
	wanted := object{
		"kind": "Service", "metadata": object{"name": "a"},
		"spec": object{"ports": []any{object{"port": int64(8443), "name": "https"}}},
	}
	for ports, isOwned := range map[string]bool{
		`{"k:{\"port\":8443}": {".": {}, "f:port": {}, "f:name": {}}}`: true,
		`{}`: true, // an atomic list
		`{"k:{\"port\":8443}": {".": {}, "f:port": {}}}`:             false,
		`{"k:{\"port\":80}": {".": {}, "f:port": {}, "f:name": {}}}`: false,
	} {
		if ownsAll(managedBy(resources.Manager, `{"f:spec": {"f:ports": `+ports+`}}`), wanted) != isOwned {
			t.Errorf("%s: owned is not %v", ports, isOwned)
		}
	}
	if ownsAll(managedBy("other", `{"f:spec": {}}`), wanted) {
		t.Error("another manager's fields count as the operator's")
	}
}

func TestOnlySomeAdditionsToASpecAreRemoved(t *testing.T) {
	const inSpec, inData = `{"f:spec": {"f:type": {}}}`, `{"f:data": {"f:extra": {}}}`
	for _, c := range []struct {
		manager, fields     string
		isEdited, isRemoved bool
	}{
		{"kubectl-edit", inSpec, false, true},
		{"kubectl-edit", inData, true, false},
		{"kubectl-rollout", inSpec, true, false},
		{"controller", inSpec, false, false},
		{"controller", inSpec, true, true},
	} {
		editors := sets.List(editorsOfSpec(managedBy(c.manager, c.fields), c.isEdited))
		if slices.Contains(editors, c.manager) != c.isRemoved {
			t.Errorf("%+v: the editors are %q", c, editors)
		}
	}
}
