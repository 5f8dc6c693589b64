package postgres

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
)

// requireVerification sets the options so that a CA that was named is never left unused. caFile may be empty.
func requireVerification(info conninfo, caFile string) error {
	mode := cmp.Or(info.options["sslmode"], os.Getenv("PGSSLMODE"))
	root := info.options["sslrootcert"]
	switch {
	case caFile == "":
		if mode == "" && root != "" {
			info.options["sslmode"] = "verify-ca"
		}
		return nil
	case mode == "disable":
		return errors.New("the database's URL has sslmode=disable, but a CA is given; remove one of them")
	case mode == "" || mode == "allow" || mode == "prefer" || root == "system":
		info.options["sslmode"] = "verify-full"
	}
	info.options["sslrootcert"] = caFile
	return nil
}

// certificateCause says what is wrong with the server's certificate. It is empty if the error is of another kind.
func certificateCause(err error) outageError {
	_, isUnknown := errors.AsType[x509.UnknownAuthorityError](err)
	_, isMisnamed := errors.AsType[x509.HostnameError](err)
	invalid, isInvalid := errors.AsType[x509.CertificateInvalidError](err)
	_, isUntrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case isUnknown:
		return "its certificate is not trusted: it is from an unknown authority; give the CA that signed it"
	case isMisnamed:
		return "its certificate is for another host name; use that name in the URL, or sslmode=verify-ca"
	case isInvalid && invalid.Reason == x509.Expired:
		return "its certificate, or its CA's, has expired or is not yet valid"
	case isInvalid || isUntrusted:
		return "its certificate is not trusted"
	}
	return ""
}
