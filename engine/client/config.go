package client

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"crewmemory.dev/warm-operator/engine/auth"
)

// Config says where a server is and who is calling.
type Config struct {
	URL    string
	APIKey string
	// Tenant may be empty if the key has just one.
	Tenant string
	// Caller is who the program acts for. The server puts it in audit lines, as a claim.
	Caller string
	// CACert, in PEM, replaces the system's roots.
	CACert []byte
	// ConnectTimeout, if set, limits connecting, and then the TLS handshake.
	ConnectTimeout time.Duration
	// RequestTimeout, if set, limits each request, up to the end of its reply. Exports and imports ignore it.
	RequestTimeout time.Duration
	// StallTimeout ends an export or an import in which no byte moves for this long. The default is five minutes.
	StallTimeout time.Duration
	// Dial, if set, makes the connections. The certificate is still checked against URL.
	Dial DialFunc
}

// ReadSecret returns the Config in a tenant's Secret. It reads the files in the directory where the
// Secret is mounted or, if directory is empty, environment variables. It never mixes the two, which
// could send one server's key to another. Its errors quote no value.
//
// If a value is invalid, it returns what it has read together with the error.
func ReadSecret(directory string) (Config, error) {
	values := map[string]string{}
	for _, name := range []string{"WARM_URL", "WARM_API_KEY", "WARM_TENANT_ID", "WARM_CA_CERT"} {
		value, err := readSecretValue(directory, name)
		if err != nil {
			return Config{}, err
		}
		values[name] = value
	}
	config := Config{
		URL:    strings.TrimRight(values["WARM_URL"], "/"),
		APIKey: values["WARM_API_KEY"],
		Tenant: values["WARM_TENANT_ID"],
		CACert: []byte(values["WARM_CA_CERT"]),
	}
	return config, validateSecret(config, directory)
}

// readSecretValue returns an empty string for a missing value. It drops the byte order mark that an editor may add.
func readSecretValue(directory, name string) (string, error) {
	if directory == "" {
		return strings.TrimSpace(os.Getenv(name)), nil
	}
	content, err := os.ReadFile(filepath.Join(directory, name))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	return string(bytes.TrimSpace(bytes.TrimPrefix(content, []byte("\ufeff")))), nil
}

func validateSecret(c Config, directory string) error {
	invalid := func(name, rule string) error { return fmt.Errorf("%s %s", filepath.Join(directory, name), rule) }
	missing := "is missing or empty; mount the tenant's Secret there"
	if directory == "" {
		missing = "is not set; pass the variables of the tenant's Secret, or mount it and pass --binding-dir"
	}
	address, err := url.Parse(c.URL)
	switch {
	case c.URL == "":
		return invalid("WARM_URL", missing)
	case err != nil || (address.Scheme != "http" && address.Scheme != "https") || address.Hostname() == "":
		return invalid("WARM_URL", "must be UTF-8 text that begins with http:// or https://, and names a host")
	case address.User != nil || strings.ContainsAny(c.URL, "?#"):
		return invalid("WARM_URL", "must hold no user, password or query; the key goes in WARM_API_KEY")
	// Only on loopback may a server run with --no-auth.
	case c.APIKey == "" && address.Hostname() != "localhost" && !net.ParseIP(address.Hostname()).IsLoopback():
		return invalid("WARM_API_KEY", missing)
	case strings.ContainsFunc(c.APIKey, func(r rune) bool { return r < ' ' || r == 0x7f }):
		return invalid("WARM_API_KEY", "must be one line of UTF-8 text")
	case c.Tenant != "" && !auth.ValidTenant(c.Tenant):
		return invalid("WARM_TENANT_ID", "must be 1 to 64 letters, digits, _ or -, in UTF-8")
	case len(c.CACert) > 0 && !x509.NewCertPool().AppendCertsFromPEM(c.CACert):
		return invalid("WARM_CA_CERT", "must hold the text of a PEM certificate, in UTF-8")
	}
	return nil
}
