// Package certificate keeps an engine's serving certificate in the Secret that its pods mount. The certificate is the
// user's, or is issued by the CrewMemory's own CA. Package pki does the cryptography.
package certificate

import (
	"bytes"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/kube"
	"crewmemory.dev/warm-operator/controllers/pki"
	"crewmemory.dev/warm-operator/controllers/resources"
)

// Manager issues, renews and copies certificates.
type Manager struct {
	Objects kube.Objects
	Secrets kube.UserSecrets
	Events  kube.Recorder
}

// Mounted describes the certificate in the pods' Secret. It is empty if TLS is disabled.
type Mounted struct {
	// Leaf is the serving certificate in PEM. The operator trusts this alone, and not its CA,
	// so that it notices a pod that still serves another.
	Leaf []byte
	// CACert is what crews must trust.
	CACert []byte
	// Warning says what is wrong with the certificate's source, while the last good certificate stays in use.
	Warning error
}

// bundle is the content of the pods' Secret.
type bundle struct {
	pki.Pair
	caCert []byte
}

// Apply brings the pods' Secret up to date, and sets status.certificateExpiresAt. With an error it still returns the
// certificate that the pods have. If that cannot be read, CACert is lastCACert.
func (m Manager) Apply(ctx context.Context, crew *v1alpha1.CrewMemory, lastCACert []byte) (Mounted, error) {
	id := resources.CertificateID(crew)
	var existing corev1.Secret
	if crew.Spec.TLS.Disabled {
		crew.Status.CertificateExpiresAt = nil
		return Mounted{}, m.Objects.Prune(ctx, id, &existing)
	}
	mounted := Mounted{CACert: lastCACert}
	if err := m.Objects.Get(ctx, id, &existing); err != nil {
		return mounted, err
	}
	old := bundle{resources.PairIn(&existing), existing.Data[resources.AuthorityField]}
	mounted.set(crew, old)

	wanted, err := m.wantedBundle(ctx, crew, old.Pair)
	if err != nil {
		if kube.IsFailure(err) || mounted.Leaf == nil {
			return mounted, err
		}
		mounted.Warning = err
		wanted = old
	}
	secret := resources.CertificateSecret(crew, wanted.Pair, wanted.caCert)
	if _, err := m.Objects.Apply(ctx, id, &existing, secret); err != nil {
		return mounted, err
	}
	mounted.set(crew, wanted)
	if notice := changeNotice(old, wanted); kube.Exists(&existing) && notice.Message != "" {
		m.Events.Record(ctx, crew, notice.Event, "%s", notice.Message)
	}
	return mounted, nil
}

// set does nothing for a bundle that holds no certificate.
func (m *Mounted) set(crew *v1alpha1.CrewMemory, content bundle) {
	leaf, err := content.Leaf()
	if err != nil {
		return
	}
	m.Leaf = pki.Encode(leaf.Raw)
	m.CACert = content.caCert
	crew.Status.CertificateExpiresAt = &metav1.Time{Time: leaf.NotAfter}
}

func changeNotice(old, current bundle) kube.Notice {
	if len(old.caCert) > 0 && !bytes.Equal(old.caCert, current.caCert) {
		const message = "the CA's certificate has changed; restart the crews, which read it once"
		return kube.Notice{Event: kube.EventAuthorityChanged, Message: message}
	}
	if bytes.Equal(old.Cert, current.Cert) {
		return kube.Notice{}
	}
	leaf, err := current.Leaf()
	if err != nil {
		return kube.Notice{}
	}
	message := "the new certificate lasts until " + leaf.NotAfter.Format(time.RFC3339)
	return kube.Notice{Event: kube.EventCertificateChanged, Message: message}
}

func (m Manager) wantedBundle(ctx context.Context, crew *v1alpha1.CrewMemory, old pki.Pair) (bundle, error) {
	if ref := crew.Spec.TLS.SecretRef; ref != nil {
		secret, err := m.Secrets.Get(ctx, crew.Namespace, ref.Name)
		if err != nil {
			return bundle{}, err
		}
		return userBundle(secret, resources.Host(crew), time.Now())
	}
	authority, err := m.applyAuthority(ctx, crew)
	if err != nil {
		return bundle{}, err
	}
	leaf, err := pki.Leaf(old, authority, resources.Hosts(crew), time.Now())
	return bundle{leaf, authority.Cert}, err
}

func userBundle(secret *corev1.Secret, host string, now time.Time) (bundle, error) {
	pair := resources.PairIn(secret)
	caCert, err := pki.Verify(pair, secret.Data[resources.AuthorityField], host, now)
	if err != nil {
		return bundle{}, kube.Stalled(v1alpha1.ReasonCertificateInvalid,
			"correct or renew the certificate in Secret %s: %v", secret.Name, err)
	}
	return bundle{pair, caCert}, nil
}

func (m Manager) applyAuthority(ctx context.Context, crew *v1alpha1.CrewMemory) (pki.Pair, error) {
	id := resources.AuthorityID(crew)
	var existing corev1.Secret
	if err := m.Objects.Get(ctx, id, &existing); err != nil {
		return pki.Pair{}, err
	}
	authority, err := pki.Authority(resources.PairIn(&existing), crew.Name+" CA", time.Now())
	if err != nil {
		return pki.Pair{}, fmt.Errorf("build Secret %s: %w", id.Name, err)
	}
	_, err = m.Objects.Apply(ctx, id, &existing, resources.AuthoritySecret(crew, authority))
	return authority, err
}
