package pki

import (
	"bytes"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestVerify(t *testing.T) {
	const host = "a-warm.ns.svc"
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	// An issuer with no certificate makes it self-signed.
	sign := func(name string, years int, issuer Pair, usages ...x509.ExtKeyUsage) Pair {
		template := &x509.Certificate{
			Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}, ExtKeyUsage: usages,
			NotBefore: now.AddDate(-5, 0, 0), NotAfter: now.AddDate(years, 0, 0), IsCA: name != host,
			BasicConstraintsValid: true,
		}
		signer, err := issuer.parse()
		parent := &signer
		if err != nil {
			parent = nil
		}
		pair, err := issue(template, nil, parent)
		if err != nil {
			t.Fatal(err)
		}
		return pair
	}
	root, expiredRoot, selfSigned := sign("root", 1, Pair{}), sign("root", -1, Pair{}), sign(host, 1, Pair{})
	middle := sign("middle", 1, root)
	leaf, lower := sign(host, 1, root), sign(host, 1, middle)
	chain := func(leaf Pair, rest ...[]byte) Pair {
		return Pair{slices.Concat(leaf.Cert, slices.Concat(rest...)), leaf.Key}
	}
	for name, c := range map[string]struct {
		pair            Pair
		caCert, trusted []byte
		cause           string
	}{
		"with its CA":               {leaf, root.Cert, root.Cert, ""},
		"through an intermediate":   {chain(lower, middle.Cert), root.Cert, root.Cert, ""},
		"the root ends the chain":   {chain(lower, middle.Cert, root.Cert), nil, root.Cert, ""},
		"self-signed":               {selfSigned, nil, selfSigned.Cert, ""},
		"the CA's key is in ca.crt": {leaf, slices.Concat(root.Key, root.Cert), root.Cert, ""},
		"no CA":                     {leaf, nil, nil, "ca.crt must hold"},
		"another CA":                {leaf, selfSigned.Cert, nil, "unknown authority"},
		"no intermediate":           {lower, root.Cert, nil, "unknown authority"},
		"another's key":             {Pair{leaf.Cert, root.Key}, root.Cert, nil, "not a certificate and its key"},
		"swapped":                   {Pair{leaf.Key, leaf.Cert}, root.Cert, nil, "not a certificate and its key"},
		"another host":              {middle, root.Cert, nil, "not " + host},
		"for clients only":          {sign(host, 1, root, x509.ExtKeyUsageClientAuth), root.Cert, nil, "key usage"},
		"expired":                   {sign(host, -1, root), root.Cert, nil, "to 2029-01-01"},
		"of an expired CA":          {sign(host, 1, expiredRoot), expiredRoot.Cert, nil, "2029-01-01"},
	} {
		trusted, err := Verify(c.pair, c.caCert, host, now)
		if c.cause == "" && (err != nil || !bytes.Equal(trusted, c.trusted)) {
			t.Errorf("%s: got %v, and trust in\n%s", name, err, trusted)
		} else if c.cause != "" && (err == nil || !strings.Contains(err.Error(), c.cause)) {
			t.Errorf("%s: got %v, want %q", name, err, c.cause)
		}
		// The error goes into a status, which must not change by the second.
		if _, later := Verify(c.pair, c.caCert, host, now.Add(time.Minute)); fmt.Sprint(later) != fmt.Sprint(err) {
			t.Errorf("%s: %q became %q", name, err, later)
		}
	}
}

func TestAuthoritiesThatWereSavedOnWindowsAndJoinedAreAllKept(t *testing.T) {
	var clean, saved []byte
	for _, name := range []string{"first", "second"} {
		authority, err := Authority(Pair{}, name, time.Now())
		if err != nil {
			t.Fatal(err)
		}
		clean = append(clean, authority.Cert...)
		saved = append(saved, "\ufeff"+strings.ReplaceAll(string(authority.Cert), "\n", "\r\n")...)
	}
	if got, err := Authorities(saved); !bytes.Equal(got, clean) {
		t.Errorf("got %q, %v", got, err)
	}
}
