package controllers

import (
	"context"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/resources"
)

// cluster is how both reconcilers read and write objects.
type cluster struct {
	client.Client
	uncached client.Reader
	options  Options
}

func newCluster(manager ctrl.Manager, options Options) cluster {
	return cluster{Client: manager.GetClient(), uncached: manager.GetAPIReader(), options: options}
}

// find reads the object that fills a role, and leaves into empty if there is none.
// A stranger of that name stalls the resource, so it is never read from or overwritten.
func (c cluster) find(ctx context.Context, id resources.Identity, into client.Object) error {
	err := c.Get(ctx, id.NamespacedName, into)
	if apierrors.IsNotFound(err) {
		// The cache lacks strangers, and what was made a moment ago.
		err = c.uncached.Get(ctx, id.NamespacedName, into)
	}
	switch {
	case apierrors.IsNotFound(err):
		return nil
	case err != nil:
		return fmt.Errorf("read %s %s: %w", kindOf(into), id.Name, err)
	case !id.Matches(into):
		return stalled(v1alpha1.ReasonNameTaken, "%s %s exists, but was not made for this resource; use another name or, "+
			"if it is this resource's after all, give it back the labels %s", kindOf(into), id.Name, id.Labels)
	}
	return nil
}

func (c cluster) tenantsOf(ctx context.Context, crew client.Object) ([]v1alpha1.MemoryTenant, error) {
	var tenants v1alpha1.MemoryTenantList
	err := c.List(ctx, &tenants, client.InNamespace(crew.GetNamespace()), client.MatchingFields{crewMemoryIndex: crew.GetName()})
	return tenants.Items, err
}

type applyConfiguration[A any] interface {
	runtime.ApplyConfiguration
	WithResourceVersion(version string) A
}

// apply makes the operator's fields of an object, as find left it in existing, equal to wanted.
// It writes only if they differ, and only over the version that was read, so that a stale
// cache cannot replace a key. It reports whether it wrote.
func apply[O client.Object, A applyConfiguration[A]](
	ctx context.Context, c cluster, existing O, wanted A, extract func(O, string) (A, error),
) (bool, error) {
	applied, err := extract(existing, resources.Manager)
	if err != nil || equality.Semantic.DeepEqual(applied, wanted) {
		return false, err
	}
	if version := existing.GetResourceVersion(); version != "" {
		wanted = wanted.WithResourceVersion(version)
	}
	if err := c.Apply(ctx, wanted, client.FieldOwner(resources.Manager), client.ForceOwnership); err != nil {
		return false, fmt.Errorf("write %s: %w", kindOf(existing), err)
	}
	return true, nil
}

// kindOf asks Go, because a typed object that was read from the API has an empty Kind.
func kindOf(object client.Object) string { return reflect.TypeOf(object).Elem().Name() }
