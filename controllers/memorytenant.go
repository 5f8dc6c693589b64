package controllers

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
)

// tenantRetry is long because the board wakes a tenant for nearly all that it waits for.
const tenantRetry = 2 * time.Second

// errNoReport ends a pass with the status as it is, until the CrewMemory has had its own.
var errNoReport = errors.New("the CrewMemory has not been reconciled")

type memoryTenantReconciler struct{ cluster }

// A tenantPass is one reconciliation of a MemoryTenant. Each step fills in what later ones need.
type tenantPass struct {
	cluster
	tenant *v1alpha1.MemoryTenant
	crew   *v1alpha1.CrewMemory
	engine binding
	news   tenantReport
	// isCrewKnown means that there is all that a Secret says of the CrewMemory.
	isCrewKnown bool
	keys        tenantKeys
	// nextExpiry is that of the first old key to expire, if there is one.
	nextExpiry time.Time
}

func (r memoryTenantReconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	tenant := &v1alpha1.MemoryTenant{}
	if err := r.Get(ctx, req.NamespacedName, tenant); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	p := &tenantPass{cluster: r.cluster, tenant: tenant}
	var err error
	if tenant.DeletionTimestamp == nil {
		err = r.setFinalizer(ctx, tenant, tenant.Spec.DeletionPolicy == v1alpha1.Delete)
	} else if err = p.finalize(ctx); err == nil {
		return ctrl.Result{}, nil
	}
	before := tenant.DeepCopy()
	if err == nil {
		err = p.run(ctx)
	}
	if errors.Is(err, errNoReport) {
		return ctrl.Result{RequeueAfter: latestRetry}, nil
	}
	return r.report(ctx, outcome{
		before: before, after: tenant, status: &tenant.Status.Status, err: err,
		reason: v1alpha1.ReasonKeyAccepted, message: "the engine accepts the key",
		soonestRetry: tenantRetry, nextPass: p.nextExpiry,
	})
}

func (p *tenantPass) run(ctx context.Context) error {
	crewErr := runSteps(ctx, p.findCrewMemory, p.readReport)
	if failureIn(crewErr) != nil {
		return crewErr
	}
	// Keys change even with no CrewMemory, or a later edit could undo a revocation that was asked for meanwhile.
	p.isCrewKnown = crewErr == nil
	return cmp.Or(gravest(crewErr, p.applySecrets(ctx)), p.awaitEngine())
}

// findCrewMemory leaves at least the CrewMemory's name in p.crew.
func (p *tenantPass) findCrewMemory(ctx context.Context) error {
	p.crew = &v1alpha1.CrewMemory{}
	p.crew.Namespace, p.crew.Name = p.tenant.Namespace, p.tenant.Spec.CrewMemoryRef.Name
	err := p.Get(ctx, client.ObjectKeyFromObject(p.crew), p.crew)
	if apierrors.IsNotFound(err) || p.crew.DeletionTimestamp != nil {
		return waiting(v1alpha1.ReasonCrewMemoryNotFound, "CrewMemory %s does not exist in namespace %s; create it, or delete this tenant and create it with the right name", p.crew.Name, p.crew.Namespace)
	}
	return err
}

func (p *tenantPass) readReport(context.Context) error {
	report := p.board.latest(p.crew)
	if report == nil || report.generation != p.crew.Generation {
		return errNoReport
	}
	p.engine, p.news = report.binding, report.tenants[p.tenant.Name]
	p.crew.Spec.MaxTopK = report.maxTopK // the Secret describes the engine that runs
	if usage := p.news.usage; usage != nil && usage.Refusal == "" && p.tenant.Status.SecretName != "" {
		p.tenant.Status.Records, p.tenant.Status.Bytes = usage.Records, usage.Bytes
	}
	if p.engine.caCert == "" && !p.crew.Spec.TLS.Disabled {
		return notServing(p.crew)
	}
	return nil
}

// awaitEngine returns nil once every serving pod has exactly the tenant's keys and quota. So Ready
// also says that a revoked key is refused, and that the engine knows when a replaced one expires.
func (p *tenantPass) awaitEngine() error {
	if err := cmp.Or(p.news.obstacle, p.engine.outage); err != nil {
		return err
	}
	if p.keys.isRotating() || !p.news.isLoaded || !reflect.DeepEqual(p.news.grant, wantedGrant(p.tenant, p.keys)) {
		return waiting(v1alpha1.ReasonLoadingKeys, "waiting for the engine to load the tenant's keys and quota")
	}
	return nil
}
