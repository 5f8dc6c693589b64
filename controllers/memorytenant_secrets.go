package controllers

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/resources"
	"crewmemory.dev/warm-operator/controllers/rotation"
)

// A key must fit in a header, and be too long to guess, as the engine keeps a fast hash and limits no attempts.
var ownTokenPattern = regexp.MustCompile(`^[!-~]{24,512}$`)

// applySecrets converges each Secret whatever is wrong with the other, so that nothing holds up a revocation.
func (p *tenantPass) applySecrets(ctx context.Context) error {
	err := gravest(p.applyReadWriteSecret(ctx), p.applyReadOnlySecret(ctx), p.discardOldReadOnlySecrets(ctx))
	p.describeOldKeys()
	if err == nil && p.isCrewKnown && !p.keys.isRotating() {
		p.tenant.Status.KeyGeneration = p.tenant.Spec.Key.Generation
	}
	return err
}

func (p *tenantPass) applyReadWriteSecret(ctx context.Context) (err error) {
	id, wish := resources.TenantSecretID(p.tenant), p.wish()
	var existing corev1.Secret
	if err := p.find(ctx, id, &existing); err != nil {
		return err
	}
	old := resources.KeysIn(&existing, id)
	var ownErr error
	// Without the user's key the present one stays, as crews depend on it.
	if wish.OwnToken, ownErr = p.ownToken(ctx); ownErr != nil && old.Token == "" {
		return ownErr
	} else if ownErr != nil {
		wish.OwnToken = old.NewestOwnToken()
	}
	if p.keys.readWrite, err = p.advance(ctx, id, &existing, wish); err != nil || p.keys.readWrite.Token == "" {
		return err
	}
	if old.Token == "" && p.tenant.Status.SecretName != "" && wish.OwnToken == "" {
		p.announce(ctx, p.tenant, nil, eventKeyReplaced, "the key in Secret %s was lost; it has a new one, and the old ones stop working", id.Name)
	}
	p.tenant.Status.SecretName = id.Name
	return ownErr
}

func (p *tenantPass) applyReadOnlySecret(ctx context.Context) (err error) {
	id := resources.ReadOnlySecretID(p.tenant)
	if id.Name == "" {
		return nil
	}
	var existing corev1.Secret
	if err := p.find(ctx, id, &existing); err != nil {
		return err
	}
	p.keys.readOnly, err = p.advance(ctx, id, &existing, p.wish())
	return err
}

func (p *tenantPass) wish() rotation.Wish {
	return rotation.Wish{Generation: p.tenant.Spec.Key.Generation, Overlap: p.tenant.Spec.Key.OverlapOrDefault()}
}

func (p *tenantPass) advance(ctx context.Context, id resources.Identity, existing *corev1.Secret, wish rotation.Wish) (rotation.Keys, error) {
	isAccepted := func(key rotation.Key) bool {
		return p.engine.outage == nil && p.news.isLoaded && p.news.grant.has(key.Hash)
	}
	old := resources.KeysIn(existing, id)
	keys := old.Advance(wish, isAccepted, time.Now())
	var wanted wantedSecret
	switch {
	case p.isCrewKnown:
		wanted = resources.TenantSecret(id, p.crew, keys, []byte(p.engine.caCert))
	case old.Token != "":
		wanted = resources.RekeyedSecret(id, existing, keys)
	default:
		return old, nil
	}
	if _, err := p.apply(ctx, id, existing, wanted); err != nil {
		return old, err
	}
	if old.Token != "" && keys.Token != old.Token {
		fate := "is revoked"
		if i := slices.IndexFunc(keys.Old, func(each rotation.OldKey) bool { return each.Key == old.Current }); i >= 0 {
			fate = "works until " + time.Unix(keys.Old[i].ExpiresAt, 0).UTC().Format(time.RFC3339)
		}
		p.announce(ctx, p.tenant, existing, eventKeyRotated, "Secret %s has a new key; the old one %s", id.Name, fate)
	}
	return keys, nil
}

// ownToken returns "" if the tenant brings no key.
func (p *tenantPass) ownToken(ctx context.Context) (string, error) {
	ref := p.tenant.Spec.Key.SecretRef
	if ref == nil {
		return "", nil
	}
	secret, err := p.usableSecret(ctx, p.tenant.Namespace, ref.Name)
	if err != nil {
		return "", err
	}
	if _, found := secret.Data[ref.Key]; !found {
		return "", stalled(v1alpha1.ReasonKeyInvalid, "Secret %s has no entry %s; name the one that holds the key in key.secretRef.key", ref.Name, ref.Key)
	}
	// A Secret made from a file has that file's last newline.
	token := strings.TrimSpace(string(secret.Data[ref.Key]))
	if !ownTokenPattern.MatchString(token) {
		return "", stalled(v1alpha1.ReasonKeyInvalid,
			"entry %s of Secret %s must hold 24 to 512 characters of visible ASCII, on one line, as from openssl rand -hex 32", ref.Key, ref.Name)
	}
	return token, nil
}

func (p *tenantPass) discardOldReadOnlySecrets(ctx context.Context) error {
	var secrets corev1.SecretList
	if err := p.List(ctx, &secrets, client.InNamespace(p.tenant.Namespace), client.MatchingFields{readOnlyIndex: p.tenant.Name}); err != nil {
		return fmt.Errorf("list the tenant's Secrets: %w", err)
	}
	for _, secret := range secrets.Items {
		// One with no owner may be a user's copy, labels and all.
		if secret.Name != p.tenant.Spec.ReadOnlySecretName && metav1.IsControlledBy(&secret, p.tenant) {
			if err := p.remove(ctx, &secret); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *tenantPass) describeOldKeys() {
	var expiries []int64
	for _, old := range slices.Concat(p.keys.readWrite.Old, p.keys.readOnly.Old) {
		expiries = append(expiries, old.ExpiresAt)
	}
	if p.tenant.Status.OldKeysExpireAt = nil; len(expiries) > 0 {
		p.tenant.Status.OldKeysExpireAt, p.nextExpiry = new(metav1.Unix(slices.Max(expiries), 0)), time.Unix(slices.Min(expiries), 0)
	}
}
