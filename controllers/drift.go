package controllers

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/controllers/resources"
)

// Drift is read from the API server's record of who set each field. A client that changes or removes
// one of the operator's fields takes it out of the operator's record. An admission webhook does not.

type fields = map[string]any

// ownsAll reports whether the operator still owns every field of wanted.
func ownsAll(object client.Object, wanted fields) bool {
	for _, entry := range object.GetManagedFields() {
		var owned fields
		if entry.Manager != resources.Manager || entry.Operation != metav1.ManagedFieldsOperationApply ||
			json.Unmarshal(entry.FieldsV1.GetRawBytes(), &owned) != nil {
			continue
		}
		metadata, found := owned["f:metadata"].(fields)
		if !found {
			return false
		}
		// No one owns what names the object.
		owned["f:apiVersion"], owned["f:kind"], metadata["f:name"], metadata["f:namespace"] = fields{}, fields{}, fields{}, fields{}
		return covers(owned, wanted)
	}
	return false
}

// hasOtherData is for an edit through stringData, which changes a Secret's entry without taking it.
func hasOtherData(object client.Object, configuration any) bool {
	if wanted, isSecret := configuration.(wantedSecret); isSecret {
		for name, value := range wanted.Data {
			if !bytes.Equal(object.(*corev1.Secret).Data[name], value) {
				return true
			}
		}
	}
	return false
}

// covers walks a tree of owned fields beside a value. A node with no children is owned whole.
func covers(node, value any) bool {
	children, isOwned := node.(fields)
	if len(children) == 0 {
		return isOwned
	}
	switch value := value.(type) {
	case fields:
		for name, member := range value {
			if !covers(children["f:"+name], member) {
				return false
			}
		}
	case []any:
		for _, item := range value {
			if !covers(nodeOfItem(children, item), item) {
				return false
			}
		}
	}
	return true
}

// nodeOfItem finds a list's item by its key, which is written as in k:{"name":"data"}.
func nodeOfItem(children fields, item any) any {
	members, _ := item.(fields)
	for name, node := range children {
		var key fields
		isMatch := json.Unmarshal([]byte(strings.TrimPrefix(name, "k:")), &key) == nil
		for field, value := range key {
			isMatch = isMatch && fmt.Sprint(members[field]) == fmt.Sprint(value)
		}
		if isMatch {
			return node
		}
	}
	return nil
}

// editorsOfSpec names the clients whose additions to an object's spec are to be removed. What kubectl
// adds is drift, but for the annotation of a rollout restart. What a controller adds is left, as it would
// add it again, unless the object has been edited: then an addition may clash with what is put back.
// An entry that is added to a Secret always stays, since it may be the only copy.
func editorsOfSpec(object client.Object, isEdited bool) sets.Set[string] {
	editors := sets.New[string]()
	for _, entry := range object.GetManagedFields() {
		isDrift := entry.Manager != resources.Manager && entry.Manager != "kubectl-rollout" &&
			(isEdited || strings.HasPrefix(entry.Manager, "kubectl"))
		if isDrift && entry.Subresource == "" && strings.Contains(entry.FieldsV1.GetRawString(), `"f:spec"`) {
			editors.Insert(entry.Manager)
		}
	}
	return editors
}

// takeOver makes the editors' fields the operator's, so that its next apply removes those it does not want.
func (c cluster) takeOver(ctx context.Context, object client.Object, editors sets.Set[string]) error {
	patch := client.MergeFromWithOptions(object.DeepCopyObject().(client.Object), client.MergeFromWithOptimisticLock{})
	entries := object.GetManagedFields()
	for i := range entries {
		if editors.Has(entries[i].Manager) {
			entries[i].Operation = metav1.ManagedFieldsOperationUpdate // csaupgrade takes no other kind
			if err := disownLabelsAndAnnotations(&entries[i]); err != nil {
				return err
			}
		}
	}
	object.SetManagedFields(entries)
	if err := csaupgrade.UpgradeManagedFields(object, editors, resources.Manager); err != nil {
		return err
	}
	// With no digest, the apply is tried again if it fails this time.
	annotations := object.GetAnnotations()
	delete(annotations, annotationApplied)
	object.SetAnnotations(annotations)
	if err := c.Patch(ctx, object, patch); err != nil {
		return fmt.Errorf("take back %s %s: %w", kindOf(object), object.GetName(), err)
	}
	return nil
}

// disownLabelsAndAnnotations leaves them to no one, so that they stay: they are for other tools to read.
func disownLabelsAndAnnotations(entry *metav1.ManagedFieldsEntry) error {
	var owned map[string]fields
	if err := json.Unmarshal(entry.FieldsV1.GetRawBytes(), &owned); err != nil {
		return err
	}
	delete(owned["f:metadata"], "f:labels")
	delete(owned["f:metadata"], "f:annotations")
	if len(owned["f:metadata"]) == 0 {
		delete(owned, "f:metadata") // with no children it would stand for the whole
	}
	content, err := json.Marshal(owned)
	entry.FieldsV1 = metav1.NewFieldsV1(string(content))
	return err
}
