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

	"crewmemory.dev/warm-operator/engine/auth"
)

// ReadSecret returns the Config in a tenant's Secret: from the files in the directory where it
// is mounted or, if that is empty, from variables. It never mixes the two, which could send one
// server's key to another. Its errors quote no value.
func ReadSecret(directory string) (Config, error) {
	var failure error
	read := func(name string) string {
		if directory == "" {
			return strings.TrimSpace(os.Getenv(name))
		}
		content, err := os.ReadFile(filepath.Join(directory, name))
		if failure == nil && !errors.Is(err, fs.ErrNotExist) {
			failure = err
		}
		return string(bytes.TrimSpace(bytes.TrimPrefix(content, []byte("\ufeff"))))
	}
	config := Config{
		URL: strings.TrimRight(read("WARM_URL"), "/"), APIKey: read("WARM_API_KEY"), Tenant: read("WARM_TENANT_ID"),
		CACert: []byte(read("WARM_CA_CERT")),
	}
	if failure != nil {
		return Config{}, failure
	}
	return config, config.check(directory)
}

func (c Config) check(directory string) error {
	named := func(name string) string { return filepath.Join(directory, name) }
	missing := func(name string) error {
		if directory != "" {
			return fmt.Errorf("%s is missing or empty; mount the tenant's Secret there", named(name))
		}
		return fmt.Errorf("%s is not set; pass the variables of the tenant's Secret, or mount it and pass --binding-dir", name)
	}
	switch address, err := url.Parse(c.URL); {
	case c.URL == "":
		return missing("WARM_URL")
	case err != nil || (address.Scheme != "http" && address.Scheme != "https") || address.Hostname() == "":
		return fmt.Errorf("%s must be UTF-8 text that begins with http:// or https://, and names a host", named("WARM_URL"))
	case address.User != nil || strings.ContainsAny(c.URL, "?#"):
		return fmt.Errorf("%s must hold no user, password or query; the key goes in WARM_API_KEY", named("WARM_URL"))
	// Only on loopback may a server run with --no-auth.
	case c.APIKey == "" && address.Hostname() != "localhost" && !net.ParseIP(address.Hostname()).IsLoopback():
		return missing("WARM_API_KEY")
	case strings.ContainsFunc(c.APIKey, func(r rune) bool { return r < ' ' || r == 0x7f }):
		return fmt.Errorf("%s must be one line of UTF-8 text", named("WARM_API_KEY"))
	case c.Tenant != "" && !auth.ValidTenant(c.Tenant):
		return fmt.Errorf("%s must be 1 to 64 letters, digits, _ or -, in UTF-8", named("WARM_TENANT_ID"))
	case len(c.CACert) > 0 && !x509.NewCertPool().AppendCertsFromPEM(c.CACert):
		return fmt.Errorf("%s must hold the text of a PEM certificate, in UTF-8", named("WARM_CA_CERT"))
	}
	return nil
}
