package crewmemory

import (
	"context"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/backup"
	"crewmemory.dev/warm-operator/controllers/capability"
	"crewmemory.dev/warm-operator/controllers/certificate"
	"crewmemory.dev/warm-operator/controllers/correction"
	"crewmemory.dev/warm-operator/controllers/erasure"
	"crewmemory.dev/warm-operator/controllers/keys"
	"crewmemory.dev/warm-operator/controllers/kube"
	"crewmemory.dev/warm-operator/controllers/loss"
	"crewmemory.dev/warm-operator/controllers/ownership"
	"crewmemory.dev/warm-operator/controllers/probe"
	"crewmemory.dev/warm-operator/controllers/state"
	"crewmemory.dev/warm-operator/controllers/storage"
	"crewmemory.dev/warm-operator/controllers/upgrade"
	"crewmemory.dev/warm-operator/controllers/workload"
)

// A deployer applies the objects that run an engine.
type deployer struct {
	objects      kube.Objects
	certificates certificate.Manager
	storage      storage.Provisioner
	workloads    workload.Manager
	eraser       erasure.Eraser
	publisher    Publisher
}

// deployment is what a deployer applied.
type deployment struct {
	backend     storage.Backend
	certificate certificate.Mounted
	storage     storage.Prepared
	workload    workload.Applied
	// sharedSchema is a stall if the schema is another CrewMemory's, or is shared with one.
	sharedSchema error
}

// warning is a stall about a user's Secret that has gone bad, while the pods run on with what they have of it.
func (d deployment) warning() error {
	return kube.MostSevere(d.storage.HeldBack, d.storage.CA.Warning, d.certificate.Warning, d.workload.Warning)
}

// advice is what a user should know of an engine that is Ready.
func (d deployment) advice() string { return joinClauses(d.certificate.Advice, d.storage.CA.Advice) }

// deploy applies what the pods need, and then the Deployment. With an error it returns the parts that came before.
// oldPods gives the target for asking the running pods whether the spec may be applied.
func (d deployer) deploy(
	ctx context.Context,
	crew *v1alpha1.CrewMemory,
	saved *state.State,
	plan upgrade.Plan,
	oldPods func(deployment) probe.Target,
) (applied deployment, err error) {
	applied.backend = d.storage.For(crew)
	if err := saved.SaveSchema(ctx); err != nil {
		return applied, err
	}
	applied.certificate, err = d.certificates.Apply(ctx, crew, []byte(d.publisher.lastCACert(crew)))
	if err != nil {
		return applied, err
	}
	if err := correction.Check(ctx, d.objects, oldPods(applied), saved, plan); err != nil {
		return applied, err
	}
	applied.storage, err = applied.backend.Prepare(ctx, pastOf(saved, plan))
	if err != nil {
		return applied, err
	}
	applied.sharedSchema, err = ownership.Check(ctx, d.objects, crew, saved.Engine)
	if err != nil {
		return applied, err
	}
	applied.workload, err = d.applyWorkload(ctx,
		workload.Engine{Crew: crew, State: saved, Plan: plan, Storage: applied.backend, Prepared: applied.storage})
	return applied, err
}

func pastOf(saved *state.State, plan upgrade.Plan) storage.Past {
	past := storage.Past{HasServed: plan.Served != "", Last: saved.Inventory.Storage}
	if past.HasServed {
		past.NoCASupport = plan.IgnoreOutdated(plan.Capabilities.Check(capability.DatabaseCA))
	}
	return past
}

// applyWorkload first has any erasure Job leave the storage, and records that an engine may start on it.
func (d deployer) applyWorkload(ctx context.Context, engine workload.Engine) (workload.Applied, error) {
	if err := d.eraser.StopJob(ctx, engine.Crew); err != nil {
		return workload.Applied{}, err
	}
	if !engine.Crew.IsHibernated() {
		if err := loss.NoteStart(ctx, engine.State); err != nil {
			return workload.Applied{}, err
		}
	}
	return d.workloads.Apply(ctx, engine)
}

// applyOptional does what the engine can serve without. No part waits for another.
func (d deployer) applyOptional(
	ctx context.Context, crew *v1alpha1.CrewMemory, plan upgrade.Plan, deployed deployment, file *keys.File,
) error {
	return kube.MostSevere(
		deployed.backend.Resize(ctx, deployed.storage),
		d.workloads.ApplyDisruptionBudget(ctx, crew),
		d.applyMonitoring(ctx, crew, plan, deployed.certificate.CACert),
		backup.AwaitSetup(ctx, d.objects.Client, crew, file.HasBackupKey),
	)
}

func (d deployer) applyMonitoring(
	ctx context.Context, crew *v1alpha1.CrewMemory, plan upgrade.Plan, caCert []byte,
) error {
	if crew.Spec.Monitoring == nil {
		return d.workloads.RemoveMonitoring(ctx, crew)
	}
	if err := plan.Capabilities.Check(capability.Monitoring); err != nil {
		return plan.IgnoreOutdated(err)
	}
	return d.workloads.ApplyMonitoring(ctx, crew, caCert)
}
