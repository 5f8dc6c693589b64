package resources

import (
	"bytes"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"crewmemory.dev/warm-operator/controllers/pki"
)

func TestAReplacedDatabaseCAIsTrustedForAnHour(t *testing.T) {
	first, mistake, second := pki.Encode([]byte("first")), pki.Encode([]byte("mistake")), pki.Encode([]byte("second"))
	start, secret := time.Now(), &corev1.Secret{}
	for _, step := range []struct {
		minute        int
		offered, want []byte
	}{
		{0, first, first},
		{100, mistake, slices.Concat(mistake, first)},
		{101, second, slices.Concat(second, mistake, first)},
		{160, second, slices.Concat(second, mistake, first)},
		{161, second, second},
		{162, slices.Concat(first, second), slices.Concat(first, second)},
	} {
		ca := DatabaseCAIn(secret).Advance(step.offered, start.Add(time.Duration(step.minute)*time.Minute))
		secret = &corev1.Secret{}
		if err := overlay(secret, DatabaseCASecret(crewWith(t, postgresField), ca)); err != nil {
			t.Fatal(err)
		}
		if got := secret.Data[AuthorityField]; !bytes.Equal(got, step.want) {
			t.Errorf("at minute %d the pods trust\n%s", step.minute, got)
		}
	}
}

func TestAURIThatMakesTLSOptionalOrTrustsTheSystemDeclinesAPrivateCA(t *testing.T) {
	for uri, want := range map[string]bool{
		"postgres://a@db/app":                       false,
		"postgres://a:sslmode=disable@db/app":       false,
		"postgres://db/app?sslmode=require":         false,
		"postgres://db/app?sslrootcert=/ca.crt":     false,
		"postgres://db/app?a=b&sslmode=disable":     true,
		"postgres://db/app?sslrootcert=system":      true,
		"host=db dbname=app sslmode = 'prefer' a=b": true,
	} {
		if got := (Database{URI: []byte(uri)}).DeclinesPrivateCA(); got != want {
			t.Errorf("%s: got %v", uri, got)
		}
	}
}
