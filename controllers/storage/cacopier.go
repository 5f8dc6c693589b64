package storage

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/kube"
	"crewmemory.dev/warm-operator/controllers/probe"
	"crewmemory.dev/warm-operator/controllers/resources"
)

// CA says whether an engine's pods verify their database against a private CA.
type CA struct {
	IsUsed bool
	// IsNamed is true if it is used, and the spec names it.
	IsNamed bool
	// Warning is a stall if the pods keep the last good CA, or if the engine is too old for the one that is named.
	Warning error
	// Advice says how to have the database verified, if there seems to be a CA that is not used.
	Advice string
}

// A caCopier copies the user's CA into the Secret that the pods mount.
//
// Once the pods verify, only the user's word ends that: removing caSecretRef, or an sslmode in the URI. A Secret that
// goes missing does not.
type caCopier struct {
	crew    *v1alpha1.CrewMemory
	objects kube.Objects
	secrets kube.UserSecrets
	pods    []corev1.Pod
	// isInTemplate is true if the Deployment's template mounts the copy.
	isInTemplate bool
	// noSupport is Past.NoCASupport.
	noSupport error
}

// apply returns a stall in heldBack if the pods should have a CA, and there is none to give them.
func (c caCopier) apply(ctx context.Context) (ca CA, heldBack, err error) {
	offered, problem := FindCA(ctx, c.secrets, c.crew)
	if kube.IsFailure(problem) {
		return CA{}, nil, problem
	}
	// An engine that would ignore the CA keeps its template. So upgrading the operator restarts none.
	if c.noSupport != nil && !c.isInTemplate {
		return c.describe(offered, false), nil, c.prune(ctx)
	}
	isOffered := len(offered.Certificates) > 0
	existing, err := c.read(ctx, isOffered)
	if err != nil {
		return CA{}, nil, err
	}
	copied := resources.DatabaseCAIn(existing)
	switch hasVerified := c.isInTemplate || kube.Exists(existing); {
	case isOffered:
		copied = copied.Advance(offered.Certificates, time.Now())
		copied.IsNamed = c.isNamed()
	case problem != nil:
	case !hasVerified || copied.IsNamed || offered.IsDeclined:
		return c.describe(offered, false), nil, c.prune(ctx)
	default:
		problem = c.lost(offered)
	}
	if len(copied.Current) == 0 {
		return CA{IsUsed: c.isInTemplate}, problem, nil
	}
	ca = c.describe(offered, true)
	ca.Warning = kube.MostSevere(problem, ca.Warning)
	return ca, nil, c.write(ctx, existing, copied.Advance(copied.Current, time.Now()))
}

func (c caCopier) isNamed() bool { return c.crew.Spec.Storage.Postgres.CASecretRef != nil }

// read spares an engine that has no CA a request at each reconcile.
func (c caCopier) read(ctx context.Context, isOffered bool) (*corev1.Secret, error) {
	id, existing := resources.DatabaseCAID(c.crew), &corev1.Secret{}
	if isOffered || c.isInTemplate {
		return existing, c.objects.Get(ctx, id, existing)
	}
	return existing, kube.GetOwned(ctx, c.objects.Client, id, existing)
}

// write has the kubelet refresh the mounts at once, as the database may have its new certificate already.
func (c caCopier) write(ctx context.Context, existing *corev1.Secret, copied resources.DatabaseCA) error {
	wrote, err := c.objects.Apply(ctx, resources.DatabaseCAID(c.crew), existing,
		resources.DatabaseCASecret(c.crew, copied))
	if !wrote {
		return err
	}
	for _, pod := range c.pods {
		if !mountsCA(pod) {
			continue
		}
		if err := probe.RefreshMounts(ctx, c.objects.Client, &pod); err != nil {
			return err
		}
	}
	return nil
}

// prune deletes the copy once no pod needs it.
func (c caCopier) prune(ctx context.Context) error {
	if c.isInTemplate || slices.ContainsFunc(c.pods, mountsCA) {
		return nil
	}
	return c.objects.Prune(ctx, resources.DatabaseCAID(c.crew), &corev1.Secret{})
}

func mountsCA(pod corev1.Pod) bool { return resources.HasDatabaseCA(pod.Spec) }

func (c caCopier) describe(offered UserCA, isUsed bool) CA {
	ca := CA{IsUsed: isUsed, IsNamed: isUsed && c.isNamed()}
	switch {
	case c.isNamed():
		ca.Warning = c.noSupport
	case c.noSupport != nil && len(offered.Certificates) > 0:
		ca.Advice = "it is too old to verify the database against its CA, and will once it is upgraded"
	case c.noSupport == nil && !isUsed && offered.Unlabelled != "":
		ca.Advice = fmt.Sprintf("to have it verify the database, give Secret %s the label %s=true",
			offered.Unlabelled, v1alpha1.LabelUsable)
	}
	return ca
}

// lost is the stall for a CA that the operator found earlier, and no longer finds.
func (c caCopier) lost(offered UserCA) error {
	remedy := fmt.Sprintf("put it in the entry %s of Secret %s",
		resources.AuthorityField, c.crew.Spec.Storage.Postgres.SecretRef.Name)
	if offered.Unlabelled != "" {
		remedy = fmt.Sprintf("see that Secret %s exists and has the label %s=true",
			offered.Unlabelled, v1alpha1.LabelUsable)
	}
	return kube.Stalled(v1alpha1.ReasonSecretNotUsable, "the database's CA is gone, and the pods keep the last one; "+
		"%s, or name it in storage.postgres.caSecretRef; to do without, put sslmode=prefer in the URI", remedy)
}
