package controllers

import (
	"context"
	"errors"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/resources"
	engineclient "crewmemory.dev/warm-operator/engine/client"
)

// erasuresPerPass keeps a mass deletion from holding up a revocation.
const erasuresPerPass = 50

// eraseTenants has the engine carry out the recorded erasures. While one is recorded, the keys file has
// no key for its tenant. So the engine serves that id again only after it has erased it, and erases it only
// when no key of the deleted tenant can write to it.
func (p *crewPass) eraseTenants(ctx context.Context) error {
	status := &p.crew.Status
	status.PendingErasures = int32(len(p.state.Erasures)) //nolint:gosec // a count of one Secret's entries
	if status.PendingErasures > 0 && p.engineLevel == levelBasic {
		return engineOutdated(p.crew.Name, "erasing deleted tenants")
	} else if status.PendingErasures == 0 || p.usage == nil || p.history.oldestHeld() != p.history.newest {
		return nil
	}
	done := map[string]string{}
	var engineErr error
	for _, tenant := range p.state.Erasures[:min(len(p.state.Erasures), erasuresPerPass)] {
		err := p.call(ctx, podAddress(p.servingPods()[0]), func(ctx context.Context, engine *engineclient.Client) error {
			return engine.EraseTenant(ctx, tenant)
		})
		if err == nil || engineclient.Status(err) == http.StatusNotFound {
			done[resources.StateErasurePrefix+tenant] = ""
		} else if engineErr = err; engineclient.Status(err) == 0 {
			break
		}
	}
	if err := p.changeState(ctx, p.crew, &p.stateSecret, done); err != nil {
		return err
	}
	for _, name := range p.state.Erasures {
		if _, isDone := done[resources.StateErasurePrefix+name]; isDone {
			status.PendingErasures--
			tenant := &v1alpha1.MemoryTenant{ObjectMeta: metav1.ObjectMeta{Namespace: p.crew.Namespace, Name: name}}
			p.announce(ctx, p.crew, tenant, eventTenantErased, "the records of deleted tenant %s are erased", name)
		}
	}
	if engineErr != nil {
		return waiting(v1alpha1.ReasonErasing, "%d deleted tenants are not yet erased; the engine's log has more than this: %v", status.PendingErasures, rootCause(engineErr))
	}
	return nil
}

// finalize lets a deleted CrewMemory go, after deleting what Retain would keep if its policy is Delete.
func (p *crewPass) finalize(ctx context.Context) error {
	if controllerutil.ContainsFinalizer(p.crew, finalizer) && p.crew.Spec.DeletionPolicy == v1alpha1.Delete {
		if err := p.deleteVolume(ctx); err != nil {
			return err
		}
	}
	return p.setFinalizer(ctx, p.crew, false)
}

func (p *crewPass) deleteVolume(ctx context.Context) error {
	id := resources.EngineID(p.crew)
	var claim corev1.PersistentVolumeClaim
	if err := findIn(ctx, p.uncached, id, &claim); err != nil {
		return failureIn(err)
	} else if exists(&claim) && resources.ClaimMismatch(&claim, resources.Claim(p.crew)) != "" {
		return nil // it is an earlier CrewMemory's, and this one never used it
	}
	if exists(&claim) && claim.DeletionTimestamp == nil {
		if err := p.discard(ctx, p.uncached, id, &claim); err != nil {
			return err
		}
		p.announce(ctx, p.crew, nil, eventClaimDeleted,
			"PersistentVolumeClaim %s goes when the pod has stopped; its volume's reclaim policy says whether the records do", claim.Name)
	}
	return errors.Join(
		p.discard(ctx, p.uncached, resources.AuthorityID(p.crew), &corev1.Secret{}),
		p.discard(ctx, p.uncached, resources.StateID(p.crew), &corev1.Secret{}),
	)
}
