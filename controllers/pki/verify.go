package pki

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"time"
)

// Verify checks that a user's pair serves host, and returns what crews must trust for it: caCert or,
// if that is empty, the root that ends the pair's chain. No error quotes the key.
func Verify(pair Pair, caCert []byte, host string, now time.Time) ([]byte, error) {
	parsed, err := pair.parse()
	if len(pair.Cert) == 0 || len(pair.Key) == 0 {
		return nil, errors.New("it must have the entries tls.crt and tls.key")
	} else if err != nil {
		return nil, errors.New("tls.crt and tls.key are not a certificate and its key, in PEM; " +
			"the chain must begin with the leaf, and the key have no password")
	}
	options := x509.VerifyOptions{
		DNSName: host, CurrentTime: now, Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(),
	}
	var last *x509.Certificate
	for _, der := range parsed.Certificate {
		if last, err = x509.ParseCertificate(der); err != nil {
			return nil, fmt.Errorf("tls.crt: %w", err)
		}
		options.Intermediates.AddCert(last)
	}
	if len(caCert) == 0 && bytes.Equal(last.RawIssuer, last.RawSubject) {
		caCert = Encode(last.Raw)
	}
	// Every tenant gets a copy, so nothing but certificates may pass.
	caCert = certificatesIn(caCert)
	if !options.Roots.AppendCertsFromPEM(caCert) {
		return nil, errors.New("ca.crt must hold the certificate of the CA, in PEM")
	}
	// The verifier's own message has the present time, which would rewrite the status at each attempt.
	_, err = parsed.Leaf.Verify(options)
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return nil, fmt.Errorf("a certificate is valid only from %s to %s",
			invalid.Cert.NotBefore.Format(time.RFC3339), invalid.Cert.NotAfter.Format(time.RFC3339))
	}
	if _, isUnknown := errors.AsType[x509.UnknownAuthorityError](err); isUnknown {
		return nil, fmt.Errorf("%w; append the intermediates to tls.crt, and put their root in ca.crt", err)
	}
	return caCert, err
}

// Authorities returns the certificates of a user's bundle, without the keys or the text that may lie between them.
func Authorities(bundle []byte) ([]byte, error) {
	certificates := certificatesIn(bundle)
	if !x509.NewCertPool().AppendCertsFromPEM(certificates) {
		return nil, errors.New("it holds no certificate in PEM")
	}
	return certificates, nil
}

// Without returns the certificates of a bundle that another lacks. Both must be as Authorities returns them.
func Without(bundle, other []byte) (certificates []byte) {
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if certificate := Encode(block.Bytes); !bytes.Contains(other, certificate) {
			certificates = append(certificates, certificate...)
		}
	}
	return certificates
}

func certificatesIn(bundle []byte) (certificates []byte) {
	// Each of the files that were joined may have had a byte order mark, which would hide its first certificate.
	bundle = bytes.ReplaceAll(bundle, []byte("\ufeff"), nil)
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			certificates = append(certificates, Encode(block.Bytes)...)
		}
	}
	return certificates
}
