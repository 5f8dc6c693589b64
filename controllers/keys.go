package controllers

import (
	"crypto/sha256"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/resources"
	"crewmemory.dev/warm-operator/engine/auth"
)

const operatorKeyID = "operator"

// tenantKeyID is derived from the tenant's name, so that no edit of one tenant's Secret can
// put another's id in the keys file, which the engine would then refuse whole.
func tenantKeyID(tenant *v1alpha1.MemoryTenant) string {
	sum := sha256.Sum256([]byte(tenant.Name))
	return fmt.Sprintf("%x", sum[:12])
}

// tokenIn returns the token that a Secret holds for its owner, or "". The token in the Secret of
// a deleted namesake does not count: it is revoked, even if the garbage collector is late.
func tokenIn(secret *corev1.Secret, owner metav1.Object, keyID string) string {
	if controller := metav1.GetControllerOf(secret); controller != nil && controller.UID != owner.GetUID() {
		return ""
	}
	if token := string(secret.Data[resources.APIKeyField]); auth.TokenID(token) == keyID {
		return token
	}
	return ""
}

// keptOrNewToken makes a token only if the Secret has none to keep.
func keptOrNewToken(secret *corev1.Secret, owner metav1.Object, keyID string) string {
	if token := tokenIn(secret, owner, keyID); token != "" {
		return token
	}
	return auth.NewToken(keyID)
}

func keyEntry(token, tenant string, scopes ...auth.Scope) auth.Key {
	return auth.Key{ID: auth.TokenID(token), Hash: auth.Hash(token), Tenants: []string{tenant}, Scopes: scopes}
}
