// Package controllers reconciles CrewMemory and MemoryTenant resources.
//
// A key travels like this: the MemoryTenant reconciler puts it in the tenant's Secret, the
// CrewMemory reconciler puts its hash in the keys file and has the pods load that, and the
// MemoryTenant reconciler reports Ready once the key works.
package controllers

import (
	"context"
	"errors"
	"net"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/resources"
)

// The API server asks for "delete" on an object whose owner reference is replaced, as when a
// CrewMemory is made again. The operator deletes nothing, and may not delete a claim.
//
// +kubebuilder:rbac:groups=crewmemory.dev,resources=crewmemories;memorytenants,verbs=get;list;watch
// +kubebuilder:rbac:groups=crewmemory.dev,resources=crewmemories/status;memorytenants/status,verbs=patch
// +kubebuilder:rbac:groups=apps,resources=deployments,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups="",resources=secrets;services,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups="",resources=persistentvolumeclaims,verbs=get;list;watch;create;patch
// +kubebuilder:rbac:groups="",resources=pods,verbs=list;watch;patch

const (
	// crewMemoryIndex finds the tenants of a CrewMemory.
	crewMemoryIndex = "spec.crewMemoryRef.name"
	// workers keeps one unreachable engine from holding up the others.
	workers = 8
)

// Options configure the reconcilers.
type Options struct {
	// EngineImage is the image of an engine whose CrewMemory names none.
	EngineImage string
	// Dial connects to engines' pods and Services.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// NewScheme returns a scheme with the built-in kinds and the operator's.
func NewScheme() (*runtime.Scheme, error) {
	scheme := runtime.NewScheme()
	return scheme, errors.Join(clientgoscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme))
}

// NewManager returns a manager that runs both reconcilers. It sets the scheme and the cache.
func NewManager(ctx context.Context, config *rest.Config, managerOptions ctrl.Options, options Options) (ctrl.Manager, error) {
	var err error
	if managerOptions.Scheme, err = NewScheme(); err != nil {
		return nil, err
	}
	// Caching only our own objects keeps the cluster's other Secrets out of memory.
	managerOptions.Cache = cache.Options{
		DefaultLabelSelector: labels.Set{resources.LabelManagedBy: resources.Manager}.AsSelector(),
		ByObject: map[client.Object]cache.ByObject{
			&v1alpha1.CrewMemory{}:   {Label: labels.Everything()},
			&v1alpha1.MemoryTenant{}: {Label: labels.Everything()},
		},
	}
	managerOptions.Controller.MaxConcurrentReconciles = workers
	manager, err := ctrl.NewManager(config, managerOptions)
	if err != nil {
		return nil, err
	}
	shared := newCluster(manager, options)
	return manager, errors.Join(
		manager.GetFieldIndexer().IndexField(ctx, &v1alpha1.MemoryTenant{}, crewMemoryIndex, crewMemoryName),
		crewMemoryReconciler{shared}.register(manager),
		memoryTenantReconciler{shared}.register(manager),
	)
}

func crewMemoryName(tenant client.Object) []string {
	return []string{tenant.(*v1alpha1.MemoryTenant).Spec.CrewMemoryRef.Name}
}
