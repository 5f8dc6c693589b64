package backup

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// The keys of the Secret that holds Credentials.
const (
	accessKeyIDName     = "AWS_ACCESS_KEY_ID"
	secretAccessKeyName = "AWS_SECRET_ACCESS_KEY" //nolint:gosec // only the name
	sessionTokenName    = "AWS_SESSION_TOKEN"     //nolint:gosec // only the name
	caCertName          = "ca.crt"
)

// Credentials are a static key to S3, and perhaps the server's CA. No other key is ever looked for.
type Credentials struct {
	accessKeyID, secretAccessKey, sessionToken, caCert string
}

// ReadCredentials reads the directory where the Secret is mounted.
func ReadCredentials(directory string) (Credentials, error) {
	secret := map[string][]byte{}
	for _, name := range []string{accessKeyIDName, secretAccessKeyName, sessionTokenName, caCertName} {
		content, err := os.ReadFile(filepath.Join(directory, name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return Credentials{}, err
		}
		secret[name] = content
	}
	credentials, err := ParseCredentials(secret)
	if err != nil {
		return Credentials{}, fmt.Errorf("read the S3 Secret in %s: %w", directory, err)
	}
	return credentials, nil
}

// ParseCredentials reads the data of the Secret. Its errors quote no value.
func ParseCredentials(secret map[string][]byte) (Credentials, error) {
	read := func(name string) string {
		return strings.TrimSpace(strings.TrimPrefix(string(secret[name]), "\ufeff"))
	}
	for _, name := range []string{accessKeyIDName, secretAccessKeyName, sessionTokenName} {
		value := read(name)
		if value == "" && name != sessionTokenName {
			return Credentials{}, fmt.Errorf("%s is missing or empty", name)
		}
		if strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r == 0x7f }) {
			return Credentials{}, fmt.Errorf("%s must be one line of UTF-8 text", name)
		}
	}
	if authority := read(caCertName); authority != "" && !x509.NewCertPool().AppendCertsFromPEM([]byte(authority)) {
		return Credentials{}, fmt.Errorf("%s must hold the text of a PEM certificate, in UTF-8", caCertName)
	}
	return Credentials{read(accessKeyIDName), read(secretAccessKeyName), read(sessionTokenName), read(caCertName)}, nil
}

// redact removes the key from a server's message, which may quote the request.
func (c Credentials) redact(message string) string {
	for _, secret := range []string{c.sessionToken, c.secretAccessKey, c.accessKeyID} {
		if secret != "" {
			message = strings.ReplaceAll(message, secret, "***")
		}
	}
	return message
}
