package auth

import (
	"crypto/subtle"
	"fmt"
	"iter"
	"maps"
	"strings"
	"sync/atomic"
	"time"
)

type keySet struct {
	byHash    map[string]Key
	quotas    map[string]Quota
	retention map[string]Retention
	digest    string
	// storageID, stores and lost are those of the file's Storage.
	storageID    string
	stores, lost map[string]bool
}

// Keyring checks tokens against the keys file last loaded. It is safe for concurrent use.
type Keyring struct {
	masterHash string
	loaded     atomic.Pointer[keySet]
}

// NewKeyring returns a keyring with no file loaded. If masterToken is not empty, that token has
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
	set := &keySet{
		byHash: make(map[string]Key, len(file.Keys)), quotas: file.Quotas, retention: file.Retention,
		digest:    Hash(content),
		storageID: file.Storage.ID, stores: setOf(file.Storage.Stores), lost: setOf(file.Storage.Lost),
	}
	for _, key := range file.Keys {
		set.byHash[strings.ToLower(key.Hash)] = key
	}
	// Clients take their key from the same variable, so a server easily inherits one from a shell.
	if key, isMaster := set.byHash[r.masterHash]; isMaster {
		return fmt.Errorf("WARM_API_KEY holds the key %s, which would then reach every tenant; "+
			"unset that variable for the server", key.ID)
	}
	r.loaded.Store(set)
	return nil
}

func setOf(tenants []string) map[string]bool {
	set := make(map[string]bool, len(tenants))
	for _, tenant := range tenants {
		set[tenant] = true
	}
	return set
}

// Digest is the Hash of the loaded file, by which its writer can tell that it is in force.
func (r *Keyring) Digest() string { return r.loaded.Load().digest }

// Len is the number of keys in the loaded file.
func (r *Keyring) Len() int { return len(r.loaded.Load().byHash) }

// Quota returns what the loaded file gives a tenant.
func (r *Keyring) Quota(tenant string) Quota { return r.loaded.Load().quotas[tenant] }

// Retention returns what the loaded file gives a tenant.
func (r *Keyring) Retention(tenant string) Retention {
	retention := r.loaded.Load().retention
	return retention[tenant].Or(retention[AllTenants])
}

// Retentions yields the loaded file's entries, as they are written.
func (r *Keyring) Retentions() iter.Seq[Retention] { return maps.Values(r.loaded.Load().retention) }

// ExpectedStorage returns the id that the loaded file gives the storage, or "" if any will do.
func (r *Keyring) ExpectedStorage() string { return r.loaded.Load().storageID }

// ExpectsStore reports whether the loaded file says that a tenant must have a store.
func (r *Keyring) ExpectsStore(tenant string) bool { return r.loaded.Load().stores[tenant] }

// HasLostStore reports whether the loaded file says that a tenant's loss has been accepted.
func (r *Keyring) HasLostStore(tenant string) bool { return r.loaded.Load().lost[tenant] }

// Authenticate returns the key of a token, if that key is valid now. A token may have any form. The map lookup
// is not constant-time, but it can leak only hashes, from which no token can be recovered.
func (r *Keyring) Authenticate(token string, now time.Time) (Key, bool) {
	hash := Hash(token)
	if subtle.ConstantTimeCompare([]byte(hash), []byte(r.masterHash)) == 1 {
		return Master(), true
	}
	// A script that hashed an unset variable must not let in requests with no token.
	if key, found := r.loaded.Load().byHash[hash]; found && token != "" && key.validAt(now) {
		return key, true
	}
	return Key{}, false
}
