package cli

import (
	"cmp"
	"context"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/internal/commands"
)

const eventTimeout = 10 * time.Second

// whoAmI returns the Kubernetes user's name, or an empty string if the cluster does not say.
// Every user may ask by default, through the role system:basic-user.
func (c cluster) whoAmI(ctx context.Context) string {
	var review authenticationv1.SelfSubjectReview
	if err := c.Create(ctx, &review); err != nil {
		return ""
	}
	return review.Status.UserInfo.Username
}

// eventRecorder makes Events about what one user does to one tenant.
type eventRecorder struct {
	cluster cluster
	tenant  *v1alpha1.MemoryTenant
	user    string
}

// record only warns if it fails, because the work has been done.
func (r eventRecorder) record(ctx context.Context, reason commands.EventReason, message string) {
	// An interrupted command has done some of its work too.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), eventTimeout)
	defer cancel()
	now := metav1.Now()
	// The core API's Events are the ones that the built-in roles edit and admin may create.
	event := &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{GenerateName: r.tenant.Name + "-", Namespace: r.tenant.Namespace},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: v1alpha1.GroupVersion.String(), Kind: "MemoryTenant",
			Namespace: r.tenant.Namespace, Name: r.tenant.Name, UID: r.tenant.UID,
		},
		Type:           corev1.EventTypeNormal,
		Reason:         string(reason),
		Message:        cmp.Or(r.user, "An unknown user") + " " + message,
		Source:         corev1.EventSource{Component: "kubectl-warm"},
		FirstTimestamp: now,
		LastTimestamp:  now,
		Count:          1,
	}
	if err := r.cluster.Create(ctx, event); err != nil {
		r.cluster.streams.Logf("Warning: the work is done, but no Event records it: %v", err)
	}
}
