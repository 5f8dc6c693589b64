package storage

import (
	"bytes"
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/kube"
	"crewmemory.dev/warm-operator/controllers/pki"
	"crewmemory.dev/warm-operator/controllers/resources"
)

const (
	// CloudNativePG puts this label on a cluster's NAME-app, and keeps the cluster's CA in NAME-ca.
	cnpgClusterLabel = "cnpg.io/cluster"
	cnpgCASuffix     = "-ca"
	// maxCABytes lets the copy, with the certificates that it replaces, fit in a Secret.
	maxCABytes = 256 << 10
)

// UserCA is the CA that a user offers for a database.
type UserCA struct {
	// Certificates is empty if there is none.
	Certificates []byte
	// IsDeclined is true if none was looked for, because of the URI's own TLS settings.
	IsDeclined bool
	// Unlabelled is the Secret of CloudNativePG's that would be used if it had the label.
	Unlabelled string
}

// FindCA returns the CA that the spec names, or else the one in the URI's Secret, or else that of its CloudNativePG
// cluster. It returns a stall for a named CA that is missing, and for any CA that cannot be used.
func FindCA(ctx context.Context, secrets kube.UserSecrets, crew *v1alpha1.CrewMemory) (UserCA, error) {
	spec := crew.Spec.Storage.Postgres
	if named := spec.CASecretRef; named != nil {
		secret, err := secrets.Get(ctx, crew.Namespace, named.Name)
		if err != nil {
			return UserCA{}, err
		}
		return caIn(secret, named.Key)
	}
	withURI, err := secrets.Get(ctx, crew.Namespace, spec.SecretRef.Name)
	if err != nil {
		return UserCA{}, err
	}
	cluster := cnpgClusterOf(withURI)
	switch {
	case resources.Database{URI: bytes.TrimSpace(withURI.Data[spec.SecretRef.Key])}.DeclinesPrivateCA():
		return UserCA{IsDeclined: true}, nil
	case len(bytes.TrimSpace(withURI.Data[resources.AuthorityField])) > 0:
		return caIn(withURI, resources.AuthorityField)
	case cluster == "":
		return UserCA{}, nil
	}
	ofCluster, err := secrets.Get(ctx, crew.Namespace, cluster+cnpgCASuffix)
	if err != nil {
		return UserCA{Unlabelled: cluster + cnpgCASuffix}, kube.IgnoreNotReady(err)
	}
	return caIn(ofCluster, resources.AuthorityField)
}

// cnpgClusterOf returns the CloudNativePG cluster that a Secret belongs to, or "".
func cnpgClusterOf(secret *corev1.Secret) string {
	owner := metav1.GetControllerOf(secret)
	if owner != nil && owner.Kind == "Cluster" && strings.HasPrefix(owner.APIVersion, "postgresql.cnpg.io/") {
		return owner.Name
	}
	return secret.Labels[cnpgClusterLabel]
}

func caIn(secret *corev1.Secret, entry string) (UserCA, error) {
	bundle, hasEntry := secret.Data[entry]
	if !hasEntry {
		return UserCA{}, kube.Stalled(v1alpha1.ReasonSecretNotUsable, "Secret %s has no entry %s; put the "+
			"database's CA there, or name another entry in storage.postgres.caSecretRef", secret.Name, entry)
	}
	certificates, err := pki.Authorities(bundle)
	if len(certificates) > maxCABytes {
		err = fmt.Errorf("its certificates take more than %d KiB", maxCABytes>>10)
	}
	if err != nil {
		return UserCA{}, kube.Stalled(v1alpha1.ReasonCertificateInvalid, "entry %s of Secret %s cannot be the "+
			"database's CA, as %v; put the CA's certificate there, or name another in storage.postgres.caSecretRef",
			entry, secret.Name, err)
	}
	return UserCA{Certificates: certificates}, nil
}

// MayRead reports whether a Secret may hold a database's URI or its CA. The spec alone cannot tell which cluster of
// CloudNativePG's is meant.
func MayRead(spec v1alpha1.Postgres, secret v1alpha1.SecretRef) bool {
	if spec.CASecretRef != nil {
		return secret == spec.SecretRef.SecretRef || secret == spec.CASecretRef.SecretRef
	}
	return secret == spec.SecretRef.SecretRef || strings.HasSuffix(secret.Name, cnpgCASuffix)
}
