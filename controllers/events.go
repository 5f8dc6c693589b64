package controllers

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"crewmemory.dev/warm-operator/controllers/resources"
)

// An event is a kind of Event. Those for a change of condition have that condition's reason instead.
type event struct{ severity, reason string }

var (
	eventKeyRotated         = event{corev1.EventTypeNormal, "KeyRotated"}
	eventKeyReplaced        = event{corev1.EventTypeWarning, "KeyReplaced"}
	eventCertificateChanged = event{corev1.EventTypeNormal, "CertificateChanged"}
	eventAuthorityChanged   = event{corev1.EventTypeWarning, "AuthorityChanged"}
	eventDriftReverted      = event{corev1.EventTypeWarning, "DriftReverted"}
	eventUpgradeStarted     = event{corev1.EventTypeNormal, "UpgradeStarted"}
	eventImageChanged       = event{corev1.EventTypeNormal, "ImageChanged"}
	eventVolumeRaised       = event{corev1.EventTypeNormal, "VolumeRaised"}
	eventClaimDeleted       = event{corev1.EventTypeNormal, "ClaimDeleted"}
	eventErasurePending     = event{corev1.EventTypeWarning, "ErasurePending"}
	eventTenantErased       = event{corev1.EventTypeNormal, "TenantErased"}
)

// announce records an Event about a resource. Events of one reason are merged, whatever they say,
// unless their related objects differ.
func (c cluster) announce(ctx context.Context, about resources.Resource, related runtime.Object, e event, format string, args ...any) {
	// The API server refuses a longer note.
	const maxNoteBytes = 1024
	if c.checkNamespace(ctx, about.GetNamespace()) == nil {
		c.recorder.Eventf(about, related, e.severity, e.reason, "Reconcile", "%s", clip(fmt.Sprintf(format, args...), maxNoteBytes))
	}
}

func clip(text string, maxBytes int) string {
	return strings.ToValidUTF8(text[:min(len(text), maxBytes)], "")
}
