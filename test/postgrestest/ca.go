package postgrestest

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/controllers/pki"
	"crewmemory.dev/warm-operator/test/enginetest"
)

// A CA is a private certificate authority.
type CA struct {
	// File holds its certificate.
	File string
	pair pki.Pair
}

// NewCA makes a CA.
func NewCA(t testing.TB) CA {
	t.Helper()
	pair, err := pki.Authority(pki.Pair{}, "test", time.Now())
	enginetest.Must(t, err)
	ca := CA{File: filepath.Join(t.TempDir(), "ca.crt"), pair: pair}
	enginetest.Must(t, os.WriteFile(ca.File, pair.Cert, 0o600))
	return ca
}

// Certify has a server offer TLS, with a certificate for the name localhost that lasts for a year after it was issued.
func (ca CA) Certify(t testing.TB, s *Server, issued time.Time) {
	t.Helper()
	leaf, err := pki.Leaf(pki.Pair{}, ca.pair, []string{"localhost"}, issued)
	enginetest.Must(t, err)
	s.ServeTLS(t, leaf.Cert, leaf.Key)
}
