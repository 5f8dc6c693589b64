package postgres

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
)

// requireVerification sets the options so that a CA that was named is never left unused, and returns that CA.
// It returns nil if there is none, or if it is the system's. caFile may be empty.
func requireVerification(info conninfo, caFile string) (*x509.CertPool, error) {
	mode := cmp.Or(info.options["sslmode"], os.Getenv("PGSSLMODE"))
	root := cmp.Or(info.options["sslrootcert"], os.Getenv("PGSSLROOTCERT"))
	switch {
	case caFile == "" && (root == "" || root == "system"):
		return nil, nil
	case caFile != "" && mode == "disable":
		return nil, errors.New("the database's URL has sslmode=disable, but a CA is given; remove one of them")
	case caFile != "" && (mode == "" || mode == "allow" || mode == "prefer" || root == "system"):
		info.options["sslmode"] = "verify-full"
	case mode == "" || mode == "require":
		info.options["sslmode"] = "verify-ca"
	}
	info.options["sslrootcert"] = "" // pgx would skip a certificate that follows a byte order mark
	return readAuthorities(cmp.Or(caFile, root))
}

func readAuthorities(file string) (*x509.CertPool, error) {
	content, err := os.ReadFile(file) //nolint:gosec // the server's own settings name it
	if err != nil {
		return nil, fmt.Errorf("the database's CA cannot be read: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(bytes.ReplaceAll(content, []byte("\ufeff"), nil)) {
		return nil, errors.New("the database's CA file holds no certificate in PEM form")
	}
	return roots, nil
}

// certificateCause says what is wrong with the server's certificate. It is empty if the error is of another kind.
func certificateCause(err error) outageError {
	_, isUnknown := errors.AsType[x509.UnknownAuthorityError](err)
	_, isMisnamed := errors.AsType[x509.HostnameError](err)
	invalid, isInvalid := errors.AsType[x509.CertificateInvalidError](err)
	_, isUntrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case isUnknown:
		return "its certificate is not trusted: it is from an unknown authority; no CA that is given has signed it"
	case isMisnamed:
		return "its certificate is for another host name; use that name in the URL, or sslmode=verify-ca"
	case isInvalid && invalid.Reason == x509.Expired:
		return "its certificate, or its CA's, has expired or is not yet valid"
	case isInvalid || isUntrusted:
		return "its certificate is not trusted"
	}
	return ""
}
