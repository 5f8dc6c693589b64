// Package auth is the keys file: its format, the tokens that it stands for, and the
// checks on them. The file holds only hashes.
package auth

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"
)

// Scope is a kind of access.
type Scope string

// Admin covers the other scopes. Write does not cover Read.
const (
	Read    Scope = "read"
	Write   Scope = "write"
	Metrics Scope = "metrics"
	Admin   Scope = "admin"
)

// AllTenants opens every tenant to a key that lists it alone.
const AllTenants = "*"

var (
	keyIDPattern  = regexp.MustCompile(`^[A-Za-z0-9_-]{1,32}$`)
	tenantPattern = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)
	hashPattern   = regexp.MustCompile(`^sha256:[0-9a-fA-F]{64}$`)
	tokenPattern  = regexp.MustCompile(`^(?:warm|hms)_([A-Za-z0-9_-]{1,32})\.[0-9a-fA-F]{64}$`)
)

// Key is one entry of the keys file.
type Key struct {
	ID      string   `json:"id"`
	Hash    string   `json:"hash"`
	Tenants []string `json:"tenants"`
	Scopes  []Scope  `json:"scopes"`
	// The key is valid from NotBefore until just before ExpiresAt, in Unix seconds.
	NotBefore *int64 `json:"not_before,omitzero"`
	ExpiresAt *int64 `json:"expires_at,omitzero"`
	Disabled  bool   `json:"disabled,omitzero"`
}

// Master returns a key with every scope on every tenant.
func Master() Key { return Key{Tenants: []string{AllTenants}, Scopes: []Scope{Admin}} }

// NewToken returns a random token for the key with this id.
func NewToken(id string) string {
	secret := make([]byte, 32)
	rand.Read(secret)
	return "warm_" + id + "." + hex.EncodeToString(secret)
}

// TokenID returns the id of the key that a token claims to be, or "" if it is no token.
func TokenID(token string) string {
	if match := tokenPattern.FindStringSubmatch(token); match != nil {
		return match[1]
	}
	return ""
}

// Hash returns the SHA-256 of data, in the form that the keys file uses.
func Hash[T string | []byte](data T) string {
	return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(data)))
}

// ValidTenant reports whether id can name a tenant.
func ValidTenant(id string) bool { return tenantPattern.MatchString(id) }

// Grants reports whether the key has a scope.
func (k Key) Grants(scope Scope) bool {
	return slices.Contains(k.Scopes, scope) || slices.Contains(k.Scopes, Admin)
}

// ReachesAll reports whether the key is for every tenant.
func (k Key) ReachesAll() bool { return slices.Equal(k.Tenants, []string{AllTenants}) }

// Reaches reports whether the key is for this tenant.
func (k Key) Reaches(tenant string) bool { return k.ReachesAll() || slices.Contains(k.Tenants, tenant) }

// DefaultTenant is the tenant of a request that names none.
func (k Key) DefaultTenant() string {
	if len(k.Tenants) == 1 && !k.ReachesAll() {
		return k.Tenants[0]
	}
	return "default"
}

func (k Key) validAt(now time.Time) bool {
	return !k.Disabled &&
		(k.NotBefore == nil || *k.NotBefore <= now.Unix()) &&
		(k.ExpiresAt == nil || now.Unix() < *k.ExpiresAt)
}

// Validate checks the entry. It quotes no value, since a token pasted into the wrong field would reach the log.
func (k Key) Validate() error {
	invalidTenant := func(id string) bool { return !ValidTenant(id) }
	invalidScope := func(s Scope) bool { return s != Read && s != Write && s != Metrics && s != Admin }
	// Taken as seconds, such a time is 30,000 years away, and the key would never expire.
	inMilliseconds := func(at *int64) bool { return at != nil && *at >= 1e12 && *at < 9e12 }
	switch {
	case inMilliseconds(k.NotBefore) || inMilliseconds(k.ExpiresAt):
		return errors.New("not_before and expires_at must be in seconds, not milliseconds")
	case !keyIDPattern.MatchString(k.ID):
		return errors.New("id must be 1 to 32 letters, digits, _ or -")
	case !hashPattern.MatchString(k.Hash):
		return errors.New("hash must be sha256: and 64 hex digits")
	case len(k.Tenants) == 0 || (!k.ReachesAll() && slices.ContainsFunc(k.Tenants, invalidTenant)):
		return errors.New(`tenants must be ["*"], or list ids of 1 to 64 letters, digits, _ or -`)
	case len(k.Scopes) == 0 || slices.ContainsFunc(k.Scopes, invalidScope):
		return errors.New("scopes must list one or more of read, write, metrics and admin")
	}
	return nil
}
