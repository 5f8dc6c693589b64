package crewmemory

import (
	"context"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/kube"
	"crewmemory.dev/warm-operator/controllers/probe"
	"crewmemory.dev/warm-operator/controllers/storage"
)

// debounce is how long changes of tenants are collected, since each reconcile writes the whole keys file.
const debounce = 200 * time.Millisecond

// Setup adds the CrewMemory controller to a manager.
func Setup(manager ctrl.Manager, secrets kube.UserSecrets, r *Reconciler) error {
	children := handler.EnqueueRequestsFromMapFunc(kube.RequestForCrew)
	usersOfSecret := kube.CrewsReferringTo(manager.GetClient(), refersTo)
	specOrAnnotations := predicate.Or(predicate.GenerationChangedPredicate{}, predicate.AnnotationChangedPredicate{})
	return ctrl.NewControllerManagedBy(manager).
		For(&v1alpha1.CrewMemory{}).
		Watches(&appsv1.Deployment{}, children).
		Watches(&corev1.Service{}, children).
		Watches(&corev1.PersistentVolumeClaim{}, children).
		Watches(&corev1.Pod{}, children, builder.WithPredicates(probe.IgnoreRefresh)).
		Watches(&networkingv1.NetworkPolicy{}, children).
		Watches(&policyv1.PodDisruptionBudget{}, children).
		Watches(&batchv1.CronJob{}, children, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Watches(&batchv1.Job{}, children).
		Watches(&v1alpha1.MemoryRestore{}, debounced()).
		Watches(&corev1.Secret{}, debounced()).
		Watches(&v1alpha1.MemoryTenant{}, debounced(), builder.WithPredicates(specOrAnnotations)).
		Watches(&corev1.Secret{}, handler.EnqueueRequestsFromMapFunc(r.Upgrader.RequestsForWaiting)).
		WatchesRawSource(secrets.Source(usersOfSecret)).
		Complete(r)
}

// refersTo reports whether the engine uses one of the user's Secrets.
func refersTo(spec v1alpha1.CrewMemorySpec, secret v1alpha1.SecretRef) bool {
	certificate, database := spec.TLS.SecretRef, spec.Storage.Postgres
	return slices.Contains(spec.Pod.ImagePullSecrets, secret) ||
		(certificate != nil && *certificate == secret) ||
		(database != nil && storage.MayRead(*database, secret))
}

// debounced enqueues an object's CrewMemory after a delay.
func debounced() handler.EventHandler {
	type queue = workqueue.TypedRateLimitingInterface[ctrl.Request]
	add := func(ctx context.Context, object client.Object, q queue) {
		for _, request := range kube.RequestForCrew(ctx, object) {
			q.AddAfter(request, debounce)
		}
	}
	return handler.Funcs{
		CreateFunc: func(ctx context.Context, e event.CreateEvent, q queue) { add(ctx, e.Object, q) },
		DeleteFunc: func(ctx context.Context, e event.DeleteEvent, q queue) { add(ctx, e.Object, q) },
		UpdateFunc: func(ctx context.Context, e event.UpdateEvent, q queue) {
			add(ctx, e.ObjectOld, q)
			add(ctx, e.ObjectNew, q)
		},
	}
}
