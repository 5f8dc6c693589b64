package controllers

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/resources"
)

// finalizer is on a resource only while its deletionPolicy is Delete. Retain leaves nothing to do
// that could not be done later, so by default a missing operator holds up no deletion.
const finalizer = "crewmemory.dev/erase"

// errNamespaceEnding ends a pass with no report, since the resource is about to be deleted.
var errNamespaceEnding = errors.New("the namespace is being deleted")

// cluster is how both reconcilers read and write objects.
type cluster struct {
	// Client reads from a cache of the two kinds and of the operator's own objects.
	client.Client
	uncached client.Reader
	// usable holds only the Secrets that resources may refer to.
	usable   client.Reader
	recorder events.EventRecorder
	board    *board
	options  Options
}

// find reads the object that fills a role, and leaves into empty if there is none.
// A stranger of that name stalls the resource, so it is never read from or overwritten.
func (c cluster) find(ctx context.Context, id resources.Identity, into client.Object) error {
	if err := findIn(ctx, c, id, into); err != nil || exists(into) {
		return err
	}
	// The cache lacks strangers, and what was made a moment ago.
	return findIn(ctx, c.uncached, id, into)
}

func findIn(ctx context.Context, reader client.Reader, id resources.Identity, into client.Object) error {
	switch err := reader.Get(ctx, id.NamespacedName, into); {
	case apierrors.IsNotFound(err):
		return nil
	case err != nil:
		return fmt.Errorf("read %s %s: %w", kindOf(into), id.Name, err)
	case !id.Matches(into):
		defer reflect.ValueOf(into).Elem().SetZero()
		const remedy = "create this resource again with another name for it"
		if owner := metav1.GetControllerOf(into); owner != nil {
			return stalled(v1alpha1.ReasonNameTaken, "%s %s exists, but belongs to %s %s; %s", kindOf(into), id.Name, owner.Kind, owner.Name, remedy)
		}
		return stalled(v1alpha1.ReasonNameTaken, "%s %s exists, but was not made for this resource; %s or, "+
			"if the operator did make it, give it back the labels %s", kindOf(into), id.Name, remedy, id.Labels)
	}
	return nil
}

func exists(object client.Object) bool { return object.GetUID() != "" }

// usableSecret reads a Secret that a resource refers to. It does not tell a missing one from one
// that lacks the label, as the operator has no business with either.
func (c cluster) usableSecret(ctx context.Context, namespace, name string) (*corev1.Secret, error) {
	var secret corev1.Secret
	err := c.usable.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, &secret)
	if apierrors.IsNotFound(err) {
		return nil, stalled(v1alpha1.ReasonSecretNotUsable,
			"Secret %s does not exist, or lacks the label %s=true, which allows resources to use it", name, v1alpha1.LabelUsable)
	}
	// A Secret made from files has the byte order marks with which Windows editors begin them.
	for entry, value := range secret.Data {
		secret.Data[entry] = bytes.TrimPrefix(value, []byte("\ufeff"))
	}
	return &secret, err
}

// discard deletes the object that fills a role, if reader has one. A stranger is left alone.
func (c cluster) discard(ctx context.Context, reader client.Reader, id resources.Identity, into client.Object) error {
	if err := findIn(ctx, reader, id, into); err != nil {
		return failureIn(err)
	}
	return c.remove(ctx, into)
}

// remove deletes an object that has been read and found to be the operator's, and never a namesake.
func (c cluster) remove(ctx context.Context, object client.Object) error {
	if !exists(object) || object.GetDeletionTimestamp() != nil {
		return nil
	}
	if err := c.Delete(ctx, object, client.Preconditions{UID: new(object.GetUID())}); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("delete %s %s: %w", kindOf(object), object.GetName(), err)
	}
	return nil
}

// checkNamespace comes before anything is made.
func (c cluster) checkNamespace(ctx context.Context, name string) error {
	var namespace corev1.Namespace
	if err := c.uncached.Get(ctx, client.ObjectKey{Name: name}, &namespace); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("read namespace %s: %w", name, err)
	} else if !exists(&namespace) || namespace.DeletionTimestamp != nil {
		return errNamespaceEnding
	}
	return nil
}

func (c cluster) create(ctx context.Context, object client.Object) error {
	if err := c.checkNamespace(ctx, object.GetNamespace()); err != nil {
		return err
	}
	if err := c.Create(ctx, object, client.FieldOwner(resources.Manager)); err != nil {
		return fmt.Errorf("create %s %s: %w", kindOf(object), object.GetName(), err)
	}
	return nil
}

func (c cluster) setFinalizer(ctx context.Context, resource client.Object, isWanted bool) error {
	if controllerutil.ContainsFinalizer(resource, finalizer) == isWanted {
		return nil
	}
	patch := client.MergeFromWithOptions(resource.DeepCopyObject().(client.Object), client.MergeFromWithOptimisticLock{})
	if isWanted {
		controllerutil.AddFinalizer(resource, finalizer)
	} else {
		controllerutil.RemoveFinalizer(resource, finalizer)
	}
	if err := c.Patch(ctx, resource, patch); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("write the finalizer: %w", err)
	}
	return nil
}

func (c cluster) tenantsOf(ctx context.Context, crew client.Object) ([]v1alpha1.MemoryTenant, error) {
	var tenants v1alpha1.MemoryTenantList
	err := c.List(ctx, &tenants, client.InNamespace(crew.GetNamespace()), client.MatchingFields{crewMemoryIndex: crew.GetName()})
	return tenants.Items, err
}

// kindOf falls back on Go, because a typed object that was read from the API has an empty Kind.
func kindOf(object client.Object) string {
	return cmp.Or(object.GetObjectKind().GroupVersionKind().Kind, reflect.TypeOf(object).Elem().Name())
}
