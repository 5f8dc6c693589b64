package auth

import (
	"bytes"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"
)

// File is the content of a keys file.
type File struct {
	Keys []Key `json:"keys"`
}

type keySet struct {
	byID   map[string]Key
	digest string
}

// Keyring checks tokens against the keys file last loaded. It is safe for concurrent use.
type Keyring struct {
	masterHash string
	loaded     atomic.Pointer[keySet]
}

// NewKeyring returns a keyring with no file loaded. Unless masterToken is empty, it has
// every scope on every tenant.
func NewKeyring(masterToken string) *Keyring {
	ring := &Keyring{}
	if masterToken != "" {
		ring.masterHash = Hash(masterToken)
	}
	ring.loaded.Store(&keySet{})
	return ring
}

// Load replaces the keys with those of a keys file. On an error the old ones stay.
func (r *Keyring) Load(content []byte) error {
	// Windows editors begin UTF-8 files with a byte order mark.
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(content, []byte("\ufeff"))))
	// A misspelt "expires_at" or "disabled" must not leave a key valid.
	decoder.DisallowUnknownFields()
	var file File
	if err := decoder.Decode(&file); err != nil {
		return fmt.Errorf(`not UTF-8 JSON of the form {"keys": [...]}: %w`, err)
	}
	if file.Keys == nil || decoder.More() {
		return errors.New(`it must hold exactly one object, of the form {"keys": [...]}`)
	}
	set := &keySet{byID: make(map[string]Key, len(file.Keys)), digest: Hash(content)}
	for i, key := range file.Keys {
		if err := key.validate(); err != nil {
			return fmt.Errorf("keys[%d]: %w", i, err)
		}
		if _, taken := set.byID[key.ID]; taken {
			return fmt.Errorf("keys[%d]: id %q is used twice", i, key.ID)
		}
		key.Hash = strings.ToLower(key.Hash)
		set.byID[key.ID] = key
	}
	r.loaded.Store(set)
	return nil
}

// Digest is the Hash of the loaded file, by which its writer can tell that it is in force.
func (r *Keyring) Digest() string { return r.loaded.Load().digest }

// Authenticate returns the key that a token stands for, if it is valid now.
func (r *Keyring) Authenticate(token string, now time.Time) (Key, bool) {
	hash := []byte(Hash(token))
	if subtle.ConstantTimeCompare(hash, []byte(r.masterHash)) == 1 {
		return Key{Tenants: []string{AllTenants}, Scopes: []Scope{Admin}}, true
	}
	key := r.loaded.Load().byID[TokenID(token)]
	if subtle.ConstantTimeCompare(hash, []byte(key.Hash)) == 1 && key.validAt(now) {
		return key, true
	}
	return Key{}, false
}
