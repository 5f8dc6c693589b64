package kube

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/controllers/resources"
)

// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch

// Event is the type and reason of a Kubernetes Event.
type Event struct{ Type, Reason string }

// The Events of the operator's actions. An Event for a change of condition has that condition's reason instead.
var (
	EventKeyRotated         = Event{corev1.EventTypeNormal, "KeyRotated"}
	EventKeyReplaced        = Event{corev1.EventTypeWarning, "KeyReplaced"}
	EventCertificateChanged = Event{corev1.EventTypeNormal, "CertificateChanged"}
	EventAuthorityChanged   = Event{corev1.EventTypeWarning, "AuthorityChanged"}
	EventDriftReverted      = Event{corev1.EventTypeWarning, "DriftReverted"}
	EventUpgradeStarted     = Event{corev1.EventTypeNormal, "UpgradeStarted"}
	EventImageChanged       = Event{corev1.EventTypeNormal, "ImageChanged"}
	EventVolumeRaised       = Event{corev1.EventTypeNormal, "VolumeRaised"}
	EventClaimDeleted       = Event{corev1.EventTypeNormal, "ClaimDeleted"}
	EventErasurePending     = Event{corev1.EventTypeWarning, "ErasurePending"}
	EventTenantErased       = Event{corev1.EventTypeNormal, "TenantErased"}
)

// Recorder records Events, except in a namespace that is being deleted.
type Recorder struct {
	Sink events.EventRecorder
	Live client.Reader
}

// Record records an Event about a resource. Kubernetes merges Events of one reason, whatever their messages.
func (r Recorder) Record(ctx context.Context, about resources.Resource, event Event, format string, args ...any) {
	r.RecordRelated(ctx, about, nil, event, format, args...)
}

// RecordRelated is Record with a related object. Events whose related objects differ are not merged.
func (r Recorder) RecordRelated(
	ctx context.Context, about resources.Resource, related runtime.Object, event Event, format string, args ...any,
) {
	const maxNoteBytes = 1024 // the API server refuses more
	if CheckNamespace(ctx, r.Live, about.GetNamespace()) == nil {
		note := Truncate(fmt.Sprintf(format, args...), maxNoteBytes)
		r.Sink.Eventf(about, related, event.Type, event.Reason, "Reconcile", "%s", note)
	}
}

// Truncate cuts text to at most maxBytes, and leaves no partial character.
func Truncate(text string, maxBytes int) string {
	return strings.ToValidUTF8(text[:min(len(text), maxBytes)], "")
}
