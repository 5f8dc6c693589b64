package controllers

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/resources"
)

// claimVolume makes the claim, or takes up the one that an earlier CrewMemory of this name left.
func (p *crewPass) claimVolume(ctx context.Context) error {
	if err := p.find(ctx, resources.EngineID(p.crew), &p.claim); err != nil {
		return err
	}
	wanted := resources.Claim(p.crew)
	if p.claim.UID == "" {
		p.claim = *wanted
		if err := p.Create(ctx, &p.claim, client.FieldOwner(resources.Manager)); err != nil {
			return fmt.Errorf("create PersistentVolumeClaim %s: %w", wanted.Name, err)
		}
	}
	if mismatch := resources.ClaimMismatch(&p.claim, wanted); mismatch != "" {
		return stalled(v1alpha1.ReasonVolumeMismatch,
			"PersistentVolumeClaim %s does not fit: %s; create the CrewMemory again to match it, or under another name, "+
				"or delete the claim and with it the records", wanted.Name, mismatch)
	}
	return nil
}

// checkClaimStays gives warning while there is time: a deleted claim lasts only as long as its pod.
func (p *crewPass) checkClaimStays(context.Context) error {
	if p.claim.DeletionTimestamp == nil {
		return nil
	}
	return stalled(v1alpha1.ReasonVolumeDeleted,
		"PersistentVolumeClaim %s is being deleted, and an empty one will replace it when the pod stops; "+
			"to keep the records, set the reclaim policy of PersistentVolume %q to Retain now", p.claim.Name, p.claim.Spec.VolumeName)
}

// describeUnboundClaim names the class, which may be that of an earlier CrewMemory's spec.
func (p *crewPass) describeUnboundClaim() string {
	if p.claim.Status.Phase != corev1.ClaimPending {
		return ""
	}
	return fmt.Sprintf(", and PersistentVolumeClaim %s of storage class %q is not bound", p.claim.Name, ptr.Deref(p.claim.Spec.StorageClassName, ""))
}

// growVolume is the last step, so that a volume that cannot grow keeps serving.
func (p *crewPass) growVolume(ctx context.Context) error {
	has, wants := p.claim.Spec.Resources.Requests.Storage(), p.crew.Spec.Storage.Volume.Size
	if wants.Cmp(*has) <= 0 {
		return nil
	}
	patch := client.MergeFrom(p.claim.DeepCopy())
	p.claim.Spec.Resources.Requests[corev1.ResourceStorage] = *wants
	err := p.Patch(ctx, &p.claim, patch, client.FieldOwner(resources.Manager))
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
		return stalled(v1alpha1.ReasonVolumeNotGrown,
			"the volume cannot grow to %s; set storage.volume.size back to %s, or let its storage class expand: %v", wants, has, err)
	}
	return err
}
