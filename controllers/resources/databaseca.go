package resources

import (
	"bytes"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/pki"
)

const (
	databaseCAVolume = "postgres-ca"
	databaseCAPath   = "/etc/warm/postgres-ca"
	currentCAField   = "current.crt"
	annotationNamed  = "crewmemory.dev/named-in-spec"

	// databaseCAOverlap is how long a replaced CA is still trusted. A database gets its new certificate some time
	// after the CA's Secret has changed.
	databaseCAOverlap = time.Hour
)

// DatabaseCA is the operator's copy of the CA that a database is verified against. The pods mount the copy, never the
// user's Secret, which may also hold the CA's key.
type DatabaseCA struct {
	Current []byte
	// Replaced are earlier certificates, which are trusted until OverlapEnd.
	Replaced   []byte
	OverlapEnd time.Time
	// IsNamed is true if the spec named the CA, and false if the operator found it.
	IsNamed bool
}

// DatabaseCAIn returns what a Secret of DatabaseCAID holds.
func DatabaseCAIn(secret *corev1.Secret) DatabaseCA {
	current := secret.Data[currentCAField]
	return DatabaseCA{
		Current:    current,
		Replaced:   pki.Without(secret.Data[AuthorityField], current),
		OverlapEnd: OverlapEndIn(secret),
		IsNamed:    secret.Annotations[annotationNamed] == "true",
	}
}

// Advance takes up the user's certificates, and ends an overlap that is over.
func (c DatabaseCA) Advance(certificates []byte, now time.Time) DatabaseCA {
	if !now.Before(c.OverlapEnd) {
		c.Replaced = nil
	}
	if !bytes.Equal(certificates, c.Current) {
		c.Replaced = pki.Without(c.Trusted(), certificates)
		c.Current = certificates
		c.OverlapEnd = now.Add(databaseCAOverlap)
	}
	return c
}

// Trusted is what the pods verify against.
func (c DatabaseCA) Trusted() []byte { return slices.Concat(c.Current, c.Replaced) }

// DatabaseCASecret builds the Secret that the pods mount.
func DatabaseCASecret(crew *v1alpha1.CrewMemory, ca DatabaseCA) *coreapply.SecretApplyConfiguration {
	data := map[string][]byte{AuthorityField: ca.Trusted(), currentCAField: ca.Current}
	annotations := map[string]string{annotationNamed: strconv.FormatBool(ca.IsNamed)}
	if len(ca.Replaced) > 0 {
		annotations[annotationOverlapEnd] = ca.OverlapEnd.UTC().Format(time.RFC3339)
	}
	return ownedSecret(DatabaseCAID(crew), data).WithAnnotations(annotations)
}

// HasDatabaseCA reports whether a pod verifies its database against a CA that the operator gives it.
func HasDatabaseCA(pod corev1.PodSpec) bool {
	return slices.ContainsFunc(pod.Volumes, func(volume corev1.Volume) bool { return volume.Name == databaseCAVolume })
}

// mountDatabaseCA gives a named CA as a flag, with which an image that would ignore it does not start. One that the
// operator has found is a variable, so that a CrewMemory that is pinned to version 0.2.0 still runs.
func mountDatabaseCA(pod *podConfig, in *containerConfig, id Identity, engine Engine) {
	const file = databaseCAPath + "/" + AuthorityField
	mountSecret(pod, in, databaseCAVolume, databaseCAPath, id)
	if engine.IsDatabaseCANamed {
		in.WithArgs("--postgres-ca=" + file)
	} else {
		in.WithEnv(coreapply.EnvVar().WithName("WARM_POSTGRES_CA").WithValue(file))
	}
}
