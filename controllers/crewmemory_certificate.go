package controllers

import (
	"bytes"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/pki"
	"crewmemory.dev/warm-operator/controllers/resources"
)

// applyCertificate converges the Secret that the pod mounts. If it cannot, the last good certificate stays.
func (p *crewPass) applyCertificate(ctx context.Context) error {
	var existing corev1.Secret
	id := resources.CertificateID(p.crew)
	if p.crew.Spec.TLS.Disabled {
		p.crew.Status.CertificateExpiresAt = nil
		return p.discard(ctx, p, id, &existing)
	}
	p.caCert = []byte(p.previous.caCert)
	if err := p.find(ctx, id, &existing); err != nil {
		return err
	}
	old, oldCACert := resources.PairIn(&existing), existing.Data[resources.AuthorityField]
	p.trust(old, oldCACert)
	pair, caCert, err := p.wantedCertificate(ctx, old)
	if err != nil && (failureIn(err) != nil || p.servingCert == nil) {
		return err
	} else if err != nil {
		p.secretErr, pair, caCert = err, old, oldCACert
	}
	if _, err := p.apply(ctx, id, &existing, resources.CertificateSecret(p.crew, pair, caCert)); err != nil {
		return err
	}
	p.trust(pair, caCert)
	if len(oldCACert) > 0 && !bytes.Equal(oldCACert, caCert) {
		p.announce(ctx, p.crew, nil, eventAuthorityChanged, "the CA's certificate has changed; restart the crews, which read it once")
	} else if exists(&existing) && !bytes.Equal(old.Cert, pair.Cert) {
		p.announce(ctx, p.crew, nil, eventCertificateChanged, "the new certificate lasts until %s", p.crew.Status.CertificateExpiresAt.Format(time.RFC3339))
	}
	return nil
}

// trust has the operator accept this one certificate, and not its CA, so that it notices a pod that still has another.
func (p *crewPass) trust(pair pki.Pair, caCert []byte) {
	if leaf, err := pair.Leaf(); err == nil {
		p.servingCert, p.caCert = pki.Encode(leaf.Raw), caCert
		p.crew.Status.CertificateExpiresAt = &metav1.Time{Time: leaf.NotAfter}
	}
}

func (p *crewPass) wantedCertificate(ctx context.Context, old pki.Pair) (_ pki.Pair, caCert []byte, _ error) {
	if ref := p.crew.Spec.TLS.SecretRef; ref != nil {
		return p.usersCertificate(ctx, ref.Name)
	}
	var authority pki.Pair
	err := p.applySecret(ctx, resources.AuthorityID(p.crew), func(existing *corev1.Secret) (_ wantedSecret, err error) {
		authority, err = pki.Authority(resources.PairIn(existing), p.crew.Name+" CA", time.Now())
		return resources.AuthoritySecret(p.crew, authority), err
	})
	if err != nil {
		return pki.Pair{}, nil, err
	}
	leaf, err := pki.Leaf(old, authority, resources.Hosts(p.crew), time.Now())
	return leaf, authority.Cert, err
}

func (p *crewPass) usersCertificate(ctx context.Context, name string) (_ pki.Pair, caCert []byte, _ error) {
	secret, err := p.usableSecret(ctx, p.crew.Namespace, name)
	if err != nil {
		return pki.Pair{}, nil, err
	}
	pair := resources.PairIn(secret)
	if caCert, err = pki.Verify(pair, secret.Data[resources.AuthorityField], resources.Host(p.crew), time.Now()); err != nil {
		err = stalled(v1alpha1.ReasonCertificateInvalid, "mend or renew the certificate in Secret %s: %v", name, err)
	}
	return pair, caCert, err
}
