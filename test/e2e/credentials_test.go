//go:build e2e

package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/pki"
	"crewmemory.dev/warm-operator/controllers/resources"
	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/kubetest"
)

// underTraffic makes a change among queries that must all succeed. Each reads the tenant's Secret
// and connects anew, so it uses a key the moment that it is published, and checks the certificate.
func (m *memory) underTraffic(change func()) {
	var clients sync.WaitGroup
	var sent atomic.Int64
	traffic, stop := context.WithCancel(m.T.Context())
	defer clients.Wait()
	defer stop()
	for range 2 {
		clients.Go(func() {
			for ; traffic.Err() == nil; time.Sleep(10 * time.Millisecond) {
				binding, err := readBinding(m.T.Context(), m.tenant)
				if err := errors.Join(err, queryOnce(m.T.Context(), binding)); err != nil {
					m.T.Error(err)
				}
				sent.Add(1)
			}
		})
	}
	awaitQueries := func() {
		for enough := sent.Load() + 20; sent.Load() < enough; {
			time.Sleep(10 * time.Millisecond)
		}
	}
	awaitQueries()
	change()
	awaitQueries()
	m.T.Logf("%d queries were sent", sent.Load())
}

func TestAKeyRotationFailsNoRequestAndARevokedKeyGets401(t *testing.T) {
	n := newNamespace(t)
	m := newMemory(n, spec)
	pod, first := enginePod(n), m.binding
	m.underTraffic(func() {
		n.Must(n.Patch(m.tenant, `{"spec": {"key": {"generation": 1}}}`))
		n.AwaitReady(m.tenant)
	})
	second := n.Binding(m.tenant)
	if second.APIKey == first.APIKey {
		t.Fatal("the key is the same")
	}
	n.Must(queryOnce(t.Context(), first))
	awaitEvent(n, m.tenant, corev1.EventTypeNormal, "KeyRotated")

	neighbour := *m
	neighbour.tenant = n.Tenant("neighbour", m.crew.Name)
	n.AwaitReady(neighbour.tenant)
	neighbour.underTraffic(func() {
		n.Must(n.Patch(m.tenant, `{"spec": {"key": {"generation": 2, "overlap": "0s"}}}`))
		n.AwaitReady(m.tenant)
	})
	n.Must(errors.Join(isRefused(t.Context(), first), isRefused(t.Context(), second)))
	m.binding = n.Binding(m.tenant)
	m.expectRecords()
	expectNoRestart(n, pod)
}

func TestACertificateRenewalFailsNoRequest(t *testing.T) {
	n := newNamespace(t)
	m := newMemory(n, spec)
	pod, first := enginePod(n), m.servedCertificate()
	authority := resources.PairIn(kubetest.Get[corev1.Secret](n, "research-warm-ca"))
	nearExpiry, err := pki.Leaf(pki.Pair{}, authority, resources.Hosts(m.crew), time.Now().AddDate(0, 0, -360))
	n.Must(err)

	m.underTraffic(func() {
		secret := kubetest.Get[corev1.Secret](n, "research-warm-tls")
		secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey] = nearExpiry.Cert, nearExpiry.Key
		n.Must(n.Client.Update(t.Context(), secret))
		enginetest.Eventually(t, func() error {
			if served := m.servedCertificate(); served.Equal(first) || served.NotAfter.Before(first.NotAfter) {
				return fmt.Errorf("the engine serves no renewed certificate, but one that ends at %s", served.NotAfter)
			}
			return nil
		})
	})
	awaitEvent(n, m.crew, corev1.EventTypeNormal, "CertificateChanged")
	m.expectReadyWithRecords()
	expectNoRestart(n, pod)
}

func (m *memory) servedCertificate() *x509.Certificate {
	connection, err := dialService(m.T.Context(), "tcp", resources.Address(m.crew))
	m.Must(err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(m.binding.CACert)
	session := tls.Client(connection, &tls.Config{ServerName: resources.Host(m.crew), RootCAs: roots})
	defer session.Close()
	m.Must(session.HandshakeContext(m.T.Context()))
	return session.ConnectionState().PeerCertificates[0]
}

func TestTLSCanBeDisabledAndEnabledAgain(t *testing.T) {
	n, plain := newNamespace(t), spec
	plain.TLS = v1alpha1.TLS{Disabled: true}
	m := newMemory(n, plain)
	if !strings.HasPrefix(m.binding.URL, "http://") || len(m.binding.CACert) > 0 {
		t.Errorf("the Secret has %s, and the CA %q", m.binding.URL, m.binding.CACert)
	}
	m.expectRecords()

	n.Must(n.Patch(m.crew, `{"spec": {"tls": null}}`))
	n.AwaitReady(m.crew, m.tenant)
	m.binding = n.Binding(m.tenant)
	expectText(t, m.binding.URL, "https://")
	m.expectRecords()
}
