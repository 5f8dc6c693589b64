package state

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	storageEntry  = "storage"
	storePrefix   = "store."
	erasedPrefix  = "erased."
	givenUpPrefix = "given-up."

	// maxErased keeps the Secret small. The next backup copies each time to the bucket, where it lasts.
	maxErased = 2000
)

// Store says what is known of one tenant's records.
type Store string

const (
	// Served means that the tenant has had a key, so it may have written since the engine was last asked.
	Served Store = "served"
	// Stored means that the engine has listed the tenant's store.
	Stored Store = "stored"
	// Lost means that the store was Stored, and is gone.
	Lost Store = "lost"
	// MaybeLost means that the store was Served, on storage that is gone.
	MaybeLost Store = "maybe-lost"
	// BackedUp means that the storage is new, and the tenant has backups from before.
	BackedUp Store = "backed-up"
)

// IsMissing reports whether the tenant must not be served until it is restored, or its records are given up.
func (s Store) IsMissing() bool { return s == Lost || s == MaybeLost || s == BackedUp }

// Storage describes the storage on which the engine last answered.
type Storage struct {
	// IsKnown is false until an engine has answered.
	IsKnown bool `json:"known,omitzero"`
	// ID is the storage's own. It is empty under an engine of version 0.2.0.
	ID string `json:"id,omitzero"`
	// FormerID is that of the storage on which the MaybeLost tenants were served, if they all were on one.
	FormerID string `json:"formerId,omitzero"`
	// Schema is empty for a volume.
	Schema string `json:"schema,omitzero"`
	// IsUnused is true from when an engine that is stopping lists no store until another is started.
	IsUnused bool `json:"unused,omitzero"`
	// IsClaimLost is true from when the claim is found to be gone until an engine answers again.
	IsClaimLost bool `json:"claimLost,omitzero"`
	// IsUnchecked is true while the storage is new, and it is not known which tenants have backups.
	IsUnchecked bool `json:"unchecked,omitzero"`
	// Loss names the present loss, if there is one, and LostAt is when it was found, in Unix seconds. IsNew is true if
	// it came with new storage.
	Loss   string `json:"loss,omitzero"`
	LostAt int64  `json:"lostAt,omitzero"`
	IsNew  bool   `json:"new,omitzero"`
}

// Inventory is what the tenants of a CrewMemory's name should find. Its entries have no storage's prefix, because
// records that stay behind on other storage are missing too.
type Inventory struct {
	Storage Storage
	Stores  map[string]Store
	// GivenUp has the tenants whose missing records were given up, until they have a store again.
	GivenUp map[string]bool
	// Erased says when tenants were last erased, so that no restore brings their records back unasked.
	Erased map[string]time.Time
}

func inventoryIn(secret *corev1.Secret) Inventory {
	inventory := Inventory{}.Clone()
	_ = json.Unmarshal(secret.Data[storageEntry], &inventory.Storage) // with no entry, nothing is known
	for name, value := range secret.Data {
		if tenant, isStore := strings.CutPrefix(name, storePrefix); isStore {
			inventory.Stores[tenant] = Store(value)
		} else if tenant, isGivenUp := strings.CutPrefix(name, givenUpPrefix); isGivenUp {
			inventory.GivenUp[tenant] = true
		} else if tenant, isErased := strings.CutPrefix(name, erasedPrefix); isErased {
			inventory.Erased[tenant], _ = time.Parse(time.RFC3339Nano, string(value))
		}
	}
	return inventory
}

// Clone returns a copy that can be changed.
func (i Inventory) Clone() Inventory {
	clone := Inventory{
		Storage: i.Storage, Stores: map[string]Store{}, GivenUp: map[string]bool{}, Erased: map[string]time.Time{},
	}
	maps.Copy(clone.Stores, i.Stores)
	maps.Copy(clone.GivenUp, i.GivenUp)
	maps.Copy(clone.Erased, i.Erased)
	return clone
}

// Forget removes the tenants whose stores are of one kind.
func (i Inventory) Forget(kind Store) {
	maps.DeleteFunc(i.Stores, func(_ string, store Store) bool { return store == kind })
}

func (i Inventory) withErased(tenants []string, now time.Time) Inventory {
	next := i.Clone()
	for _, tenant := range tenants {
		delete(next.Stores, tenant)
		next.Erased[tenant] = now.UTC()
	}
	oldestFirst := slices.SortedFunc(maps.Keys(next.Erased), func(a, b string) int {
		return next.Erased[a].Compare(next.Erased[b])
	})
	for _, tenant := range oldestFirst[:max(0, len(oldestFirst)-maxErased)] {
		delete(next.Erased, tenant)
	}
	return next
}

func (i Inventory) entries() map[string]string {
	entries := map[string]string{}
	if i.Storage != (Storage{}) {
		storage, _ := json.Marshal(i.Storage) // plain fields cannot fail
		entries[storageEntry] = string(storage)
	}
	for tenant, store := range i.Stores {
		entries[storePrefix+tenant] = string(store)
	}
	for tenant := range i.GivenUp {
		entries[givenUpPrefix+tenant] = "true"
	}
	for tenant, at := range i.Erased {
		entries[erasedPrefix+tenant] = at.Format(time.RFC3339Nano)
	}
	return entries
}

// changesFrom returns the entries that differ from old's, with "" for those that are gone.
func (i Inventory) changesFrom(old Inventory) map[string]string {
	changes := i.entries()
	for name, oldValue := range old.entries() {
		switch value, isKept := changes[name]; {
		case !isKept:
			changes[name] = ""
		case value == oldValue:
			delete(changes, name)
		}
	}
	return changes
}
