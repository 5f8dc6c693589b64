package memorytenant

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/keys"
	"crewmemory.dev/warm-operator/controllers/kube"
	"crewmemory.dev/warm-operator/controllers/resources"
	"crewmemory.dev/warm-operator/controllers/rotation"
)

// A user's key must fit in a header. It must also be too long to guess,
// because the engine keeps a fast hash and does not limit attempts.
var ownTokenPattern = regexp.MustCompile(`^[!-~]{24,512}$`)

// SecretWriter writes a tenant's Secrets, and takes their keys through the stages of package rotation.
type SecretWriter struct {
	Objects     kube.Objects
	UserSecrets kube.UserSecrets
	Events      kube.Recorder
}

// apply writes each Secret whatever is wrong with the other, so that nothing holds up a revocation.
// It returns the keys that they hold, and sets status.secretName.
func (w SecretWriter) apply(
	ctx context.Context, tenant *v1alpha1.MemoryTenant, engine engineView,
) (keys.Tenant, error) {
	readWrite, readWriteErr := w.applyReadWrite(ctx, tenant, engine)
	readOnly, readOnlyErr := w.applyReadOnly(ctx, tenant, engine)
	pruneErr := w.pruneReadOnly(ctx, tenant)
	current := keys.Tenant{MemoryTenant: tenant, ReadWrite: readWrite, ReadOnly: readOnly}
	return current, kube.MostSevere(readWriteErr, readOnlyErr, pruneErr)
}

func (w SecretWriter) applyReadWrite(
	ctx context.Context, tenant *v1alpha1.MemoryTenant, engine engineView,
) (rotation.Keys, error) {
	id := resources.TenantSecretID(tenant)
	var existing corev1.Secret
	if err := w.Objects.Get(ctx, id, &existing); err != nil {
		return rotation.Keys{}, err
	}
	old := resources.KeysIn(&existing, id)
	ownToken, ownErr := w.ownToken(ctx, tenant)
	if ownErr != nil {
		if old.Token == "" {
			return rotation.Keys{}, ownErr
		}
		ownToken = old.NewestOwnToken() // the present key stays, as crews depend on it
	}
	current, err := w.advance(ctx, id, &existing, rotationSpec(tenant, ownToken), engine)
	if err != nil || current.Token == "" {
		return current, err
	}
	if old.Token == "" && tenant.Status.SecretName != "" && ownToken == "" {
		w.Events.Record(ctx, tenant, kube.EventKeyReplaced,
			"the key in Secret %s was lost; it has a new one, and the old ones stop working", id.Name)
	}
	tenant.Status.SecretName = id.Name
	return current, ownErr
}

func (w SecretWriter) applyReadOnly(
	ctx context.Context, tenant *v1alpha1.MemoryTenant, engine engineView,
) (rotation.Keys, error) {
	if tenant.Spec.ReadOnlySecretName == "" {
		return rotation.Keys{}, nil
	}
	id := resources.ReadOnlySecretID(tenant)
	var existing corev1.Secret
	if err := w.Objects.Get(ctx, id, &existing); err != nil {
		return rotation.Keys{}, err
	}
	return w.advance(ctx, id, &existing, rotationSpec(tenant, ""), engine)
}

func rotationSpec(tenant *v1alpha1.MemoryTenant, ownToken string) rotation.Spec {
	key := tenant.Spec.Key
	return rotation.Spec{Generation: key.Generation, Overlap: key.OverlapOrDefault(), OwnToken: ownToken}
}

// advance takes one Secret's keys to their next stage, and returns those that it then holds.
func (w SecretWriter) advance(
	ctx context.Context, id resources.Identity, existing *corev1.Secret, spec rotation.Spec, engine engineView,
) (rotation.Keys, error) {
	isAccepted := func(key rotation.Key) bool {
		return engine.status.Outage == nil && engine.tenant.IsLoaded && engine.tenant.Entry.Has(key.Hash)
	}
	old := resources.KeysIn(existing, id)
	next := old.Advance(spec, isAccepted, time.Now())
	var wanted *coreapply.SecretApplyConfiguration
	switch {
	case engine.crew != nil:
		wanted = resources.TenantSecret(id, engine.crew, engine.status.MaxTopK, next, []byte(engine.status.CACert))
	case old.Token != "":
		wanted = resources.RekeyedSecret(id, existing, next)
	default:
		return old, nil // a first Secret waits until it can say where the engine is
	}
	if _, err := w.Objects.Apply(ctx, id, existing, wanted); err != nil {
		return old, err
	}
	if old.Token != "" && next.Token != old.Token {
		w.Events.RecordRelated(ctx, id.Owner, existing, kube.EventKeyRotated,
			"Secret %s has a new key; the old one %s", id.Name, describeReplaced(old.Current, next))
	}
	return next, nil
}

func describeReplaced(replaced rotation.Key, current rotation.Keys) string {
	for _, old := range current.Old {
		if old.Key == replaced {
			return "works until " + time.Unix(old.ExpiresAt, 0).UTC().Format(time.RFC3339)
		}
	}
	return "is revoked"
}

// ownToken returns the key in key.secretRef, or "" if the tenant has none.
func (w SecretWriter) ownToken(ctx context.Context, tenant *v1alpha1.MemoryTenant) (string, error) {
	ref := tenant.Spec.Key.SecretRef
	if ref == nil {
		return "", nil
	}
	secret, err := w.UserSecrets.Get(ctx, tenant.Namespace, ref.Name)
	if err != nil {
		return "", err
	}
	return tokenIn(secret.Data, *ref)
}

func tokenIn(data map[string][]byte, ref v1alpha1.SecretKeyRef) (string, error) {
	value, found := data[ref.Key]
	if !found {
		return "", kube.Stalled(v1alpha1.ReasonKeyInvalid,
			"Secret %s has no entry %s; name the one that holds the key in key.secretRef.key", ref.Name, ref.Key)
	}
	// A Secret that is made from a file has the file's last newline.
	token := strings.TrimSpace(string(value))
	if !ownTokenPattern.MatchString(token) {
		return "", kube.Stalled(v1alpha1.ReasonKeyInvalid, "entry %s of Secret %s must hold 24 to 512 characters "+
			"of visible ASCII, on one line, as from openssl rand -hex 32", ref.Key, ref.Name)
	}
	return token, nil
}

// pruneReadOnly deletes the read-only Secrets that the tenant had under other names.
func (w SecretWriter) pruneReadOnly(ctx context.Context, tenant *v1alpha1.MemoryTenant) error {
	var secrets corev1.SecretList
	err := w.Objects.Client.List(ctx, &secrets,
		client.InNamespace(tenant.Namespace), client.MatchingFields{indexByReadOnlyTenant: tenant.Name})
	if err != nil {
		return fmt.Errorf("list the tenant's Secrets: %w", err)
	}
	for _, secret := range secrets.Items {
		// One with no owner may be a user's copy, labels and all.
		if secret.Name == tenant.Spec.ReadOnlySecretName || !metav1.IsControlledBy(&secret, tenant) {
			continue
		}
		if err := w.Objects.Delete(ctx, &secret); err != nil {
			return err
		}
	}
	return nil
}
