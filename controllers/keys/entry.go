// Package keys builds and writes the keys file, from which an engine learns the hash of every key and each tenant's
// quota and retention. It also tracks which version of the file each pod has loaded.
package keys

import (
	"slices"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/rotation"
	"crewmemory.dev/warm-operator/engine/auth"
)

// FileEntry is what the keys file says about one tenant.
type FileEntry struct {
	Keys      []auth.Key
	Quota     auth.Quota
	Retention auth.Retention
}

// Has reports whether the entry has the key with this hash.
func (e FileEntry) Has(hash string) bool {
	return slices.ContainsFunc(e.Keys, func(key auth.Key) bool { return key.Hash == hash })
}

// entriesIn splits a keys file by tenant. The keys that are for all tenants are under auth.AllTenants.
func entriesIn(file auth.File) map[string]FileEntry {
	entries := map[string]FileEntry{}
	for _, key := range file.Keys {
		tenant := key.Tenants[0]
		entry := FileEntry{Keys: append(entries[tenant].Keys, key), Quota: file.Quotas[tenant]}
		if tenant != auth.AllTenants {
			entry.Retention = file.Retention[tenant]
		}
		entries[tenant] = entry
	}
	return entries
}

// Tenant is a MemoryTenant with the keys in its two Secrets.
type Tenant struct {
	*v1alpha1.MemoryTenant
	ReadWrite rotation.Keys
	ReadOnly  rotation.Keys
}

// IsRotating reports whether a new key is waiting for the engine.
func (t Tenant) IsRotating() bool { return t.ReadWrite.IsRotating() || t.ReadOnly.IsRotating() }

// WantedEntry is the tenant's entry if nothing has to be left out.
func (t Tenant) WantedEntry() FileEntry {
	working, next := t.fileKeys()
	return FileEntry{Keys: append(working, next...), Quota: t.quota(), Retention: t.retention()}
}

// fileKeys returns the keys that must work now, and the next keys of rotations.
func (t Tenant) fileKeys() (working, next []auth.Key) {
	add := func(keys rotation.Keys, scopes ...auth.Scope) {
		switch {
		case keys.Token == "":
		case keys.IsRevoked:
			working = append(working, fileKey(keys.Next, t.Name, scopes...))
		case keys.IsRotating():
			working = append(working, fileKey(keys.Current, t.Name, scopes...))
			next = append(next, fileKey(keys.Next, t.Name, scopes...))
		default:
			working = append(working, fileKey(keys.Current, t.Name, scopes...))
		}
		for _, old := range keys.Old {
			expiring := fileKey(old.Key, t.Name, scopes...)
			expiring.ExpiresAt = &old.ExpiresAt
			working = append(working, expiring)
		}
	}
	add(t.ReadWrite, auth.Read, auth.Write)
	add(t.ReadOnly, auth.Read)
	return working, next
}

func (t Tenant) quota() auth.Quota {
	wanted := t.Spec.Quota
	quota := auth.Quota{Records: wanted.Records, RequestsPerSecond: float64(wanted.RequestsPerSecond)}
	if wanted.Bytes != nil {
		quota.Bytes = wanted.Bytes.Value()
	}
	return quota
}

func fileKey(key rotation.Key, tenant string, scopes ...auth.Scope) auth.Key {
	return auth.Key{ID: key.ID, Hash: key.Hash, Tenants: []string{tenant}, Scopes: scopes}
}
