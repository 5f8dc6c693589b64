package enginetest

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/controllers/pki"
)

// WriteCertificate writes a certificate from a new CA and its key, and returns settings that trust only that CA.
func WriteCertificate(t testing.TB, certPath, keyPath string) *tls.Config {
	t.Helper()
	trust := &tls.Config{ServerName: "localhost", RootCAs: x509.NewCertPool()}
	authority, err := pki.Authority(pki.Pair{}, "test", time.Now())
	Must(t, err)
	leaf, err := pki.Leaf(pki.Pair{}, authority, []string{trust.ServerName}, time.Now())
	Must(t, err)
	Must(t, errors.Join(os.WriteFile(certPath, leaf.Cert, 0o600), os.WriteFile(keyPath, leaf.Key, 0o600)))
	trust.RootCAs.AppendCertsFromPEM(authority.Cert)
	return trust
}
