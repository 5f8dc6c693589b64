package controllers

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/resources"
)

type memoryTenantReconciler struct{ cluster }

func (r memoryTenantReconciler) register(manager ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(manager).
		For(&v1alpha1.MemoryTenant{}).
		Owns(&corev1.Secret{}).
		// A CrewMemory's status changes when its pod, keys or CA do.
		Watches(&v1alpha1.CrewMemory{}, handler.EnqueueRequestsFromMapFunc(r.requestsForTenantsOf)).
		Complete(r)
}

func (r memoryTenantReconciler) requestsForTenantsOf(ctx context.Context, crew client.Object) []ctrl.Request {
	tenants, err := r.tenantsOf(ctx, crew)
	if err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "cannot list the tenants", "crewMemory", client.ObjectKeyFromObject(crew))
	}
	requests := make([]ctrl.Request, len(tenants))
	for i, tenant := range tenants {
		requests[i] = request(tenant.Namespace, tenant.Name)
	}
	return requests
}

// A tenantPass is one reconciliation of a MemoryTenant. Each step fills in what later ones need.
type tenantPass struct {
	cluster
	tenant      *v1alpha1.MemoryTenant
	crew        *v1alpha1.CrewMemory
	credentials credentials
}

func (r memoryTenantReconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	tenant := &v1alpha1.MemoryTenant{}
	if err := r.Get(ctx, req.NamespacedName, tenant); err != nil || tenant.DeletionTimestamp != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	before := tenant.DeepCopy()
	p := &tenantPass{cluster: r.cluster, tenant: tenant, crew: &v1alpha1.CrewMemory{}}
	err := runSteps(ctx, p.findCrewMemory, p.findAuthority, p.applyTenantSecret, p.awaitKey)
	return r.report(ctx, outcome{
		before: before, after: tenant, status: &tenant.Status.Status, err: err,
		reason: v1alpha1.ReasonKeyAccepted, message: "the engine accepts the key",
	})
}

func (p *tenantPass) findCrewMemory(ctx context.Context) error {
	name := p.tenant.Spec.CrewMemoryRef.Name
	err := p.Get(ctx, client.ObjectKey{Namespace: p.tenant.Namespace, Name: name}, p.crew)
	if apierrors.IsNotFound(err) || p.crew.DeletionTimestamp != nil {
		return waiting(v1alpha1.ReasonCrewMemoryNotFound, "CrewMemory %s does not exist in namespace %s; create it", name, p.tenant.Namespace)
	}
	return err
}

func (p *tenantPass) findAuthority(ctx context.Context) error {
	var authority corev1.Secret
	if err := p.find(ctx, resources.AuthorityID(p.crew), &authority); err != nil {
		return err
	}
	if p.credentials.caCert = resources.PairIn(&authority).Cert; len(p.credentials.caCert) == 0 {
		return p.engineStarting()
	}
	return nil
}

func (p *tenantPass) applyTenantSecret(ctx context.Context) error {
	err := p.applySecret(ctx, resources.TenantSecretID(p.tenant), func(existing *corev1.Secret) (wantedSecret, error) {
		p.credentials.token = keptOrNewToken(existing, p.tenant, tenantKeyID(p.tenant))
		return resources.TenantSecret(p.tenant, p.crew, p.credentials.token, p.credentials.caCert), nil
	})
	if err == nil {
		p.tenant.Status.SecretName = p.tenant.SecretName()
	}
	return err
}

// awaitKey tries the Secret on every serving pod, and then on the Service, which can lag
// behind its pods, so that a crew started on Ready works at its first call.
func (p *tenantPass) awaitKey(ctx context.Context) error {
	pods, err := p.enginePods(ctx, p.crew)
	if err != nil {
		return err
	}
	var addresses []string
	for _, pod := range serving(pods) {
		addresses = append(addresses, podAddress(pod))
	}
	if len(addresses) == 0 {
		return p.engineStarting()
	}
	for _, address := range append(addresses, resources.Address(p.crew)) {
		switch info, err := p.ask(ctx, p.crew, address, p.credentials); {
		case hasStaleSecrets(err):
			return waiting(v1alpha1.ReasonLoadingKeys, "waiting for the engine to load the key")
		case err != nil:
			return unreachable(address, err)
		case info.InputDim != int(p.crew.Spec.Dimension()) || info.MaxTopK != int(p.crew.Spec.MaxTopK):
			return p.engineStarting()
		}
	}
	return nil
}

func (p *tenantPass) engineStarting() error {
	return waiting(v1alpha1.ReasonEngineStarting, "CrewMemory %s is not serving yet; its status says why", p.crew.Name)
}
