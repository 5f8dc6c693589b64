package kube

import (
	"bytes"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"

	"crewmemory.dev/warm-operator/controllers/resources"
)

// Drift is read from an object's managed fields. A client that changes or removes one of the operator's fields
// takes it out of the operator's set. An admission webhook does not, so its changes are not drift.

var (
	// identityFields name an object. They are in every configuration, and have no owner.
	identityFields = fieldpath.NewSet(
		fieldpath.MakePathOrDie("apiVersion"), fieldpath.MakePathOrDie("kind"),
		fieldpath.MakePathOrDie("metadata", "name"), fieldpath.MakePathOrDie("metadata", "namespace"),
	)
	labelsAndAnnotations = fieldpath.NewSet(
		fieldpath.MakePathOrDie("metadata", "labels"), fieldpath.MakePathOrDie("metadata", "annotations"),
	)
)

func fieldsOf(entry metav1.ManagedFieldsEntry) (*fieldpath.Set, error) {
	fields := &fieldpath.Set{}
	err := fields.FromJSON(bytes.NewReader(entry.FieldsV1.GetRawBytes()))
	return fields, err
}

// ownsAll reports whether the operator still owns every field of wanted.
func ownsAll(object client.Object, wanted map[string]any) bool {
	for _, entry := range object.GetManagedFields() {
		if entry.Manager == resources.Manager && entry.Operation == metav1.ManagedFieldsOperationApply {
			owned, err := fieldsOf(entry)
			return err == nil && covers(owned.Union(identityFields), wanted)
		}
	}
	return false
}

// covers reports whether a set has every field and item of content. The set itself says which lists have keys and
// which values are atomic. Asking Kubernetes' schema would keep all of it in memory, and it has no ServiceMonitor.
func covers(owned *fieldpath.Set, content any) bool {
	switch content := content.(type) {
	case map[string]any:
		for name, field := range content {
			if !coversChild(owned, fieldpath.PathElement{FieldName: &name}, field) {
				return false
			}
		}
	case []any:
		elements := slices.AppendSeq(slices.Collect(owned.Children.All()), owned.Members.All())
		for _, item := range content {
			i := slices.IndexFunc(elements, func(element fieldpath.PathElement) bool { return isKeyOf(element, item) })
			if i < 0 || !coversChild(owned, elements[i], item) {
				return false
			}
		}
	}
	return true
}

func coversChild(owned *fieldpath.Set, element fieldpath.PathElement, content any) bool {
	if children, hasChildren := owned.Children.Get(element); hasChildren {
		return covers(children, content)
	}
	return owned.Members.Has(element) // it is owned as a whole
}

// isKeyOf reports whether a path element, such as [name="data"], selects a list's item.
func isKeyOf(element fieldpath.PathElement, item any) bool {
	fields, _ := item.(map[string]any)
	return element.Key != nil && !slices.ContainsFunc(*element.Key, func(key value.Field) bool {
		return !value.Equals(key.Value, value.NewValueInterface(fields[key.Name]))
	})
}

// editorsOfSpec returns the field managers whose additions to an object's spec must be removed.
//
// What kubectl adds is drift, except for the annotation of a rollout restart. What another controller adds is left,
// because it would add it again. But once the operator's own fields are edited, every addition is removed, as it may
// clash with what is put back. An entry that is added to a Secret always stays, since it may be the only copy.
func editorsOfSpec(object client.Object, isEdited bool) sets.Set[string] {
	editors := sets.New[string]()
	for _, entry := range object.GetManagedFields() {
		isExempt := entry.Manager == resources.Manager || entry.Manager == "kubectl-rollout" || entry.Subresource != ""
		if !isExempt && (isEdited || strings.HasPrefix(entry.Manager, "kubectl")) && managesSpec(entry) {
			editors.Insert(entry.Manager)
		}
	}
	return editors
}

func managesSpec(entry metav1.ManagedFieldsEntry) bool {
	fields, err := fieldsOf(entry)
	spec := fieldpath.PathElement{FieldName: new("spec")}
	return err == nil && (fields.Members.Has(spec) || !fields.WithPrefix(spec).Empty())
}

// transferFields gives the editors' fields to the operator. Their labels and annotations are for other tools to read,
// so those are left with no owner, and stay.
func transferFields(object client.Object, editors sets.Set[string]) error {
	entries := object.GetManagedFields()
	for i, entry := range entries {
		if !editors.Has(entry.Manager) {
			continue
		}
		fields, err := fieldsOf(entry)
		if err != nil {
			return err
		}
		content, err := fields.RecursiveDifference(labelsAndAnnotations).ToJSON()
		if err != nil {
			return err
		}
		entries[i].FieldsV1 = metav1.NewFieldsV1(string(content))
		entries[i].Operation = metav1.ManagedFieldsOperationUpdate // csaupgrade takes no other kind
	}
	object.SetManagedFields(entries)
	return csaupgrade.UpgradeManagedFields(object, editors, resources.Manager)
}
