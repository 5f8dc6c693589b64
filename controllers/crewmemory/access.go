package crewmemory

import (
	"context"
	"errors"
	"slices"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/erasure"
	"crewmemory.dev/warm-operator/controllers/keys"
	"crewmemory.dev/warm-operator/controllers/kube"
	"crewmemory.dev/warm-operator/controllers/loss"
	"crewmemory.dev/warm-operator/controllers/podstatus"
	"crewmemory.dev/warm-operator/controllers/probe"
	"crewmemory.dev/warm-operator/controllers/state"
	"crewmemory.dev/warm-operator/controllers/upgrade"
	"crewmemory.dev/warm-operator/engine/wire"
)

// access says who may use the engine.
type access struct {
	tenants []keys.Tenant
	state   *state.State
	loss    loss.Report
	// file is nil if the keys file could not be written.
	file *keys.File
}

// subject has the tenants that may have keys.
func (a access) subject(crew *v1alpha1.CrewMemory) loss.Subject {
	tenants := slices.DeleteFunc(slices.Clone(a.tenants), func(tenant keys.Tenant) bool {
		return tenant.DeletionTimestamp != nil || a.state.AwaitsErasure(tenant.Name)
	})
	return loss.Subject{Crew: crew, Tenants: tenants, State: a.state}
}

// A gatekeeper decides which tenants the engine serves: not those that await an erasure, or whose records are missing.
type gatekeeper struct {
	objects kube.Objects
	keys    keys.Writer
	eraser  erasure.Eraser
	images  upgrade.Policy
	losses  loss.Tracker
}

// writeKeys reads the tenants and the state, and writes the keys file. With an error it returns what it has read.
func (g gatekeeper) writeKeys(ctx context.Context, crew *v1alpha1.CrewMemory, memo *memo) (access, error) {
	tenants, err := g.keys.ListTenants(ctx, crew)
	if err != nil {
		return access{}, err
	}
	// Read the state after the tenants' Secrets. A recreated tenant's Secret is made after the erasure is recorded,
	// so in this order its key is never seen without the erasure.
	saved, err := state.Read(ctx, g.objects, crew)
	if err != nil {
		return access{tenants: tenants}, err
	}
	if err := memo.restoreOrRemember(ctx, saved); err != nil {
		return access{tenants: tenants}, err
	}
	if err := g.eraser.Prepare(ctx, crew, saved); err != nil {
		return access{tenants: tenants}, err
	}

	found := access{tenants: tenants, state: saved}
	subject := found.subject(crew)
	found.loss, err = g.losses.Expect(ctx, subject)
	if err != nil {
		// A key is revoked all the same.
		found.loss = loss.ReportOn(crew, saved.Inventory)
	}
	found.loss.Describe(&crew.Status)

	// An older image may be unable to read what the file says of the storage. Retention stays even so, because
	// a pod that goes on serving without it would erase the history that is older than the default.
	plan := g.images.Plan(crew, saved.Engine)
	canGuard := !plan.MayBeOlder && plan.Capabilities.Has(wire.CapabilityStorageGuard)
	write := func(isGuarded bool) (keys.File, error) {
		served, expected := found.loss.Guard(subject.Tenants, isGuarded)
		return g.keys.Write(ctx, crew, served, expected, plan.Capabilities, &memo.history)
	}
	file, writeErr := write(canGuard)
	if errors.Is(writeErr, keys.ErrTooLarge) {
		file, writeErr = write(false)
	}
	if writeErr != nil {
		return found, writeErr
	}
	found.file = &file
	return found, err
}

// takeInventory checks the stores that the engine lists for losses, and describes them in the status.
func (g gatekeeper) takeInventory(
	ctx context.Context, crew *v1alpha1.CrewMemory, access *access, engine probe.Result,
) (err error) {
	switch {
	case engine.Last != nil:
		err = loss.NoteLastUsage(ctx, access.state, *engine.Last)
	case engine.Usage != nil:
		access.loss, err = g.losses.Observe(ctx, access.subject(crew), engine)
	}
	if err != nil {
		return err
	}
	access.loss.Describe(&crew.Status)
	describeRetained(crew, *access, engine.Usage)
	return nil
}

// takeLastInventory asks the engine of a deleted CrewMemory, in the moment before the garbage collector stops it.
func (g gatekeeper) takeLastInventory(ctx context.Context, target probe.Target) error {
	pods, err := podstatus.ListEngines(ctx, g.objects.Client, target.Crew)
	if err != nil {
		return err
	}
	usage := target.LastUsage(ctx, pods)
	if usage == nil {
		return nil
	}
	saved, err := state.Read(ctx, g.objects, target.Crew)
	if err != nil {
		return err
	}
	return loss.NoteLastUsage(ctx, saved, *usage)
}
