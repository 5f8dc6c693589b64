package auth

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// File is the content of a keys file.
type File struct {
	Keys []Key `json:"keys"`
	// Quotas is by tenant, so that all of a tenant's keys share one.
	Quotas map[string]Quota `json:"quotas,omitempty"`
	// Retention is by tenant too. It may have an entry for AllTenants.
	Retention map[string]Retention `json:"retention,omitempty"`
	// Storage says what the server should find on its storage.
	Storage Storage `json:"storage,omitzero"`
}

// Storage keeps a server from passing lost data off as an empty tenant. It concerns only tenants with no store:
// their requests are refused, until an import gives them one.
type Storage struct {
	// ID, if it is set and the server's storage has another, refuses every such tenant.
	ID string `json:"id,omitzero"`
	// Stores names the tenants that must have a store.
	Stores []string `json:"stores,omitempty"`
	// Lost names the tenants whose loss has been accepted. They are not refused, but their note ids skip ahead.
	Lost []string `json:"lost,omitempty"`
}

// Quota bounds a tenant. A field that is zero leaves the bound to the server's flags.
type Quota struct {
	Records           int64   `json:"records,omitzero"`
	Bytes             int64   `json:"bytes,omitzero"`
	RequestsPerSecond float64 `json:"requests_per_second,omitzero"`
}

// Or fills in the fields that q leaves open.
func (q Quota) Or(fallback Quota) Quota {
	return Quota{
		Records:           cmp.Or(q.Records, fallback.Records),
		Bytes:             cmp.Or(q.Bytes, fallback.Bytes),
		RequestsPerSecond: cmp.Or(q.RequestsPerSecond, fallback.RequestsPerSecond),
	}
}

// Parse reads and checks a keys file.
func Parse(content []byte) (File, error) {
	var file File
	// Windows editors begin UTF-8 files with a byte order mark.
	content = bytes.TrimPrefix(content, []byte("\ufeff"))
	if !utf8.Valid(content) {
		return File{}, errors.New("it is not UTF-8; if it was saved as UTF-16, save it again")
	}
	// A misspelt "expires_at" or "disabled" must not leave a key valid.
	if err := json.Unmarshal(content, &file, json.RejectUnknownMembers(true)); err != nil {
		return File{}, errors.New(describeJSONError(content, err))
	}
	return file, file.Validate()
}

var fieldNamePattern = regexp.MustCompile(`^[A-Za-z_ -]{1,24}$`)

// describeJSONError replaces the decoder's message, because that quotes names, and one may be a misplaced token.
func describeJSONError(content []byte, err error) string {
	var offset int64
	var pointer jsontext.Pointer
	fault := "a value of the wrong type"
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		offset, pointer = syntax.ByteOffset, syntax.JSONPointer
		fault = syntax.Err.Error()
	} else if wrong, ok := errors.AsType[*json.SemanticError](err); ok {
		offset, pointer = wrong.ByteOffset, wrong.JSONPointer
	}
	if errors.Is(err, json.ErrUnknownName) {
		fault = "unknown field"
	}
	if errors.Is(err, errDuration) {
		fault = errDuration.Error() + ","
	}
	if name := pointer.LastToken(); fieldNamePattern.MatchString(name) {
		fault += fmt.Sprintf(" at %q", name)
	}
	line := 1 + bytes.Count(content[:min(offset, int64(len(content)))], []byte{'\n'})
	return fmt.Sprintf("line %d: %s", line, fault)
}

// Validate checks every key, quota, retention and tenant id.
func (f File) Validate() error {
	if f.Keys == nil {
		return errors.New(`it must hold exactly one object, of the form {"keys": [...]}`)
	}
	ids := make(map[string]bool, len(f.Keys))
	hashes := make(map[string]bool, len(f.Keys))
	for i, key := range f.Keys {
		if err := key.Validate(); err != nil {
			return fmt.Errorf("keys[%d]: %w", i, err)
		}
		if ids[key.ID] {
			return fmt.Errorf("keys[%d]: id %q is used twice", i, key.ID)
		}
		hash := strings.ToLower(key.Hash)
		if hashes[hash] {
			return fmt.Errorf("keys[%d]: an earlier key has the same hash", i)
		}
		ids[key.ID] = true
		hashes[hash] = true
	}
	for tenant, quota := range f.Quotas {
		if !ValidTenant(tenant) {
			return errors.New("quotas must be named by tenant ids of 1 to 64 letters, digits, _ or -")
		}
		if quota.Records < 0 || quota.Bytes < 0 || quota.RequestsPerSecond < 0 {
			return fmt.Errorf("quotas.%s must not be negative", tenant)
		}
	}
	if err := validateRetentions(f.Retention); err != nil {
		return err
	}
	for field, tenants := range map[string][]string{"stores": f.Storage.Stores, "lost": f.Storage.Lost} {
		for i, tenant := range tenants {
			if !ValidTenant(tenant) {
				return fmt.Errorf("storage.%s[%d] must be a tenant id of 1 to 64 letters, digits, _ or -", field, i)
			}
		}
	}
	return nil
}
