package controllers

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/controllers/resources"
	"crewmemory.dev/warm-operator/engine/auth"
)

// annotationApplied is a digest of what the operator last applied to an object.
const annotationApplied = "crewmemory.dev/applied"

// apply converges an object, as find left it in existing, on an apply configuration, and reports whether it wrote.
//
// It compares no values but a Secret's, since an admission webhook may have changed those for good. It writes
// if what is wanted has changed since the last write, or if the object has drifted.
func (c cluster) apply(ctx context.Context, id resources.Identity, existing client.Object, configuration any) (bool, error) {
	content, err := json.Marshal(configuration)
	wanted := &unstructured.Unstructured{}
	if err = cmp.Or(err, wanted.UnmarshalJSON(content)); err != nil {
		return false, err
	}
	digest := auth.Hash(content)
	isAsApplied := existing.GetAnnotations()[annotationApplied] == digest
	isEdited := isAsApplied && (!ownsAll(existing, wanted.Object) || hasOtherData(existing, configuration))
	editors := editorsOfSpec(existing, isEdited)
	switch {
	case !exists(existing):
		err = c.checkNamespace(ctx, id.Namespace)
	case len(editors) > 0:
		err = c.takeOver(ctx, existing, editors)
	case isAsApplied && !isEdited:
		return false, nil
	}
	if err != nil {
		return false, err
	}
	wanted.SetAnnotations(labels.Merge(wanted.GetAnnotations(), labels.Set{annotationApplied: digest}))
	// The write must be over the version that was read, or a stale cache could replace a key. Any version
	// will do for making an object, and keeps the write off a stranger that has just taken the name.
	wanted.SetResourceVersion(cmp.Or(existing.GetResourceVersion(), "1"))
	// The version alone would let it make again, with its old key, a Secret that has just been deleted.
	wanted.SetUID(existing.GetUID())
	err = c.Apply(ctx, client.ApplyConfigurationFromUnstructured(wanted), client.FieldOwner(resources.Manager), client.ForceOwnership)
	if err != nil {
		return false, fmt.Errorf("write %s %s: %w", wanted.GetKind(), id.Name, err)
	}
	if isEdited || len(editors) > 0 {
		c.announce(ctx, id.Owner, wanted, eventDriftReverted, "an edit of %s %s was reverted", wanted.GetKind(), id.Name)
	}
	return true, nil
}

// converge finds an object, and applies a configuration that does not depend on it.
func (c cluster) converge(ctx context.Context, id resources.Identity, into client.Object, configuration any) error {
	if err := c.find(ctx, id, into); err != nil {
		return err
	}
	_, err := c.apply(ctx, id, into, configuration)
	return err
}

type wantedSecret = *coreapply.SecretApplyConfiguration

// applySecret converges a Secret whose wanted content depends on what it already holds.
func (c cluster) applySecret(ctx context.Context, id resources.Identity, build func(existing *corev1.Secret) (wantedSecret, error)) error {
	var existing corev1.Secret
	if err := c.find(ctx, id, &existing); err != nil {
		return err
	}
	wanted, err := build(&existing)
	if err != nil {
		return fmt.Errorf("build Secret %s: %w", id.Name, err)
	}
	_, err = c.apply(ctx, id, &existing, wanted)
	return err
}
