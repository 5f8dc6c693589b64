package auth

import (
	"crypto/subtle"
	"strings"
	"sync/atomic"
	"time"
)

type keySet struct {
	byID   map[string]Key
	quotas map[string]Quota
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
	file, err := Parse(content)
	if err != nil {
		return err
	}
	set := &keySet{byID: make(map[string]Key, len(file.Keys)), quotas: file.Quotas, digest: Hash(content)}
	for _, key := range file.Keys {
		key.Hash = strings.ToLower(key.Hash)
		set.byID[key.ID] = key
	}
	r.loaded.Store(set)
	return nil
}

// Digest is the Hash of the loaded file, by which its writer can tell that it is in force.
func (r *Keyring) Digest() string { return r.loaded.Load().digest }

// Len is the number of keys in the loaded file.
func (r *Keyring) Len() int { return len(r.loaded.Load().byID) }

// Quota returns what the loaded file gives a tenant.
func (r *Keyring) Quota(tenant string) Quota { return r.loaded.Load().quotas[tenant] }

// Authenticate returns the key that a token stands for, if it is valid now.
func (r *Keyring) Authenticate(token string, now time.Time) (Key, bool) {
	hash := []byte(Hash(token))
	if subtle.ConstantTimeCompare(hash, []byte(r.masterHash)) == 1 {
		return Master(), true
	}
	key := r.loaded.Load().byID[TokenID(token)]
	if subtle.ConstantTimeCompare(hash, []byte(key.Hash)) == 1 && key.validAt(now) {
		return key, true
	}
	return Key{}, false
}
