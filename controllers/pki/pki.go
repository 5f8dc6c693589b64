// Package pki issues the certificates of a CrewMemory.
package pki

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"time"
)

const (
	year = 365 * 24 * time.Hour
	// The CA lasts long because crews that read it from a variable never see a new one.
	authorityLifetime = 10 * year
	leafLifetime      = year
	renewBefore       = leafLifetime / 3
	clockSkew         = time.Hour
)

// Pair is a certificate and its private key, in PEM.
type Pair struct {
	Cert, Key []byte
}

// Authority returns current if it is a CA that has not expired, and otherwise a new one.
func Authority(current Pair, name string, now time.Time) (Pair, error) {
	if parsed, err := current.parse(); err == nil && parsed.Leaf.IsCA && now.Before(parsed.Leaf.NotAfter) {
		return current, nil
	}
	return issue(&x509.Certificate{
		Subject:   pkix.Name{CommonName: name},
		NotBefore: now.Add(-clockSkew), NotAfter: now.Add(authorityLifetime),
		KeyUsage: x509.KeyUsageCertSign,
		IsCA:     true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}, nil)
}

// Leaf returns current if authority signed it for hosts and it is not due for renewal,
// and otherwise a new serving certificate.
func Leaf(current, authority Pair, hosts []string, now time.Time) (Pair, error) {
	signer, err := authority.parse()
	if err != nil {
		return Pair{}, err
	}
	if parsed, err := current.parse(); err == nil && stillServes(parsed.Leaf, signer.Leaf, hosts, now) {
		return current, nil
	}
	return issue(&x509.Certificate{
		Subject:   pkix.Name{CommonName: "warm-server"},
		DNSNames:  hosts,
		NotBefore: now.Add(-clockSkew), NotAfter: now.Add(leafLifetime),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, &signer)
}

func stillServes(leaf, authority *x509.Certificate, hosts []string, now time.Time) bool {
	for _, host := range hosts {
		if leaf.VerifyHostname(host) != nil {
			return false
		}
	}
	return leaf.CheckSignatureFrom(authority) == nil && now.Add(renewBefore).Before(leaf.NotAfter)
}

func (p Pair) parse() (tls.Certificate, error) { return tls.X509KeyPair(p.Cert, p.Key) }

// issue makes a key and its certificate, which is self-signed if signer is nil.
func issue(template *x509.Certificate, signer *tls.Certificate) (Pair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Pair{}, err
	}
	if signer == nil {
		signer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	if err != nil {
		return Pair{}, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return Pair{}, err
	}
	return Pair{
		Cert: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}),
		Key:  pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}),
	}, nil
}
