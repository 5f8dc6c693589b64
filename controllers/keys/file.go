package keys

import (
	"cmp"
	"maps"
	"slices"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/capability"
	"crewmemory.dev/warm-operator/controllers/kube"
	"crewmemory.dev/warm-operator/controllers/rotation"
	"crewmemory.dev/warm-operator/engine/auth"
)

// The keys file must fit in a Secret's 1 MiB. It does with this many tenants, each with two Secrets,
// and this many keys beyond the one that each Secret has. A tenant's retention takes the room of one such key.
const (
	maxTenants   = 1000
	maxExtraKeys = 2000
)

// buildKeysFile returns the keys file, and says for each tenant why some of its entry was left out, if any was.
// An engine would refuse the whole file for one bad entry.
//
// Tenants are served in order, except that each keeps what it has in the current file: its place, its keys, and the
// room for its rotation. So no tenant can take a working key from another.
func buildKeysFile(
	shared []auth.Key, tenants []Tenant, current map[string]FileEntry, engine capability.Set,
) (auth.File, map[string]error) {
	b := &fileBuilder{
		engine:   engine,
		entries:  map[string]FileEntry{},
		problems: map[string]error{},
		taken:    map[string]bool{},
		holders:  map[string]string{},
	}
	for _, key := range shared {
		b.take(key)
	}
	admitted := b.admit(tenants, current)

	extraKeys := 0
	newRotations := make([][]auth.Key, len(admitted))
	for i, tenant := range admitted {
		working, next := tenant.fileKeys()
		extraKeys += len(tenant.ReadWrite.Old) + len(tenant.ReadOnly.Old)
		for _, key := range next {
			if b.holders[key.Hash] == tenant.Name {
				working = append(working, key)
				extraKeys++
			} else {
				newRotations[i] = append(newRotations[i], key)
			}
		}
		b.addKeys(tenant.Name, working)
		b.addQuota(tenant.Name, tenant.quota())
	}

	extraKeys += b.addRetentions(admitted, current, maxExtraKeys-extraKeys)
	for i, next := range newRotations {
		if len(next) > 0 && extraKeys+len(next) > maxExtraKeys {
			b.problems[admitted[i].Name] = kube.Waiting(v1alpha1.ReasonTooManyOldKeys,
				"the rotation waits until some of the CrewMemory's replaced keys expire, as the keys file is full; "+
					"lowering key.overlap ends them sooner")
			continue
		}
		extraKeys += len(next)
		b.addKeys(admitted[i].Name, next)
	}
	return b.file(shared), b.problems
}

type fileBuilder struct {
	engine   capability.Set
	entries  map[string]FileEntry
	problems map[string]error
	// taken holds the ids and hashes that are in the file so far.
	taken map[string]bool
	// holders maps a hash to the tenant that has it in the current file and still wants it.
	holders map[string]string
}

// admit returns the tenants that there is room for, and fills holders.
func (b *fileBuilder) admit(tenants []Tenant, current map[string]FileEntry) []Tenant {
	var present, newcomers []Tenant
	for _, tenant := range tenants {
		if len(current[tenant.Name].Keys) > 0 {
			present = append(present, tenant)
		} else {
			newcomers = append(newcomers, tenant)
		}
	}
	queue := slices.Concat(present, newcomers)
	admitted := queue[:min(len(queue), maxTenants)]
	for _, late := range queue[len(admitted):] {
		b.problems[late.Name] = kube.Stalled(v1alpha1.ReasonTooManyTenants,
			"CrewMemory %s already has %d tenants; delete one, or make this one in another CrewMemory",
			late.Spec.CrewMemoryRef.Name, maxTenants)
	}
	for _, tenant := range admitted {
		for _, key := range tenant.WantedEntry().Keys {
			if current[tenant.Name].Has(key.Hash) {
				b.holders[key.Hash] = tenant.Name
			}
		}
	}
	return admitted
}

func (b *fileBuilder) addKeys(tenant string, keys []auth.Key) {
	entry := b.entries[tenant]
	for _, key := range keys {
		if err := b.checkKey(tenant, key); err != nil {
			b.problems[tenant] = err
			continue
		}
		b.take(key)
		entry.Keys = append(entry.Keys, key)
	}
	b.entries[tenant] = entry
}

func (b *fileBuilder) checkKey(tenant string, key auth.Key) error {
	holder, isHeld := b.holders[key.Hash]
	switch {
	case key.Validate() != nil:
		return kube.Stalled(v1alpha1.ReasonKeyInvalid,
			"the record of keys in the tenant's Secret is damaged; delete the Secret for a new key")
	case b.taken[key.ID] || b.taken[key.Hash] || (isHeld && holder != tenant):
		return kube.Stalled(v1alpha1.ReasonKeyInvalid,
			"another tenant of the CrewMemory has this key; give each tenant its own")
	case rotation.Key{ID: key.ID}.IsOwn():
		return b.engine.Check(capability.OwnKey)
	}
	return nil
}

func (b *fileBuilder) take(key auth.Key) {
	b.taken[key.ID] = true
	b.taken[key.Hash] = true
}

func (b *fileBuilder) addQuota(tenant string, quota auth.Quota) {
	if quota == (auth.Quota{}) {
		return
	}
	if err := b.engine.Check(capability.Quota); err != nil {
		b.problems[tenant] = err
		return
	}
	b.entries[tenant] = FileEntry{Keys: b.entries[tenant].Keys, Quota: quota}
}

// addRetentions returns how many it has added, which is at most room. Those in the current file keep their place.
func (b *fileBuilder) addRetentions(tenants []Tenant, current map[string]FileEntry, room int) (added int) {
	for _, isInFile := range []bool{true, false} {
		for _, tenant := range tenants {
			wanted := tenant.retention()
			if !isSet(wanted) || isSet(current[tenant.Name].Retention) != isInFile {
				continue
			}
			err := b.engine.Check(capability.Retention)
			if err == nil && added >= room {
				err = kube.Waiting(v1alpha1.ReasonTooManyOldKeys,
					"retention waits until some of the CrewMemory's replaced keys expire, as the keys file is full; "+
						"lowering key.overlap ends them sooner")
			}
			if err != nil {
				b.problems[tenant.Name] = cmp.Or(b.problems[tenant.Name], err)
				continue
			}
			entry := b.entries[tenant.Name]
			entry.Retention = wanted
			b.entries[tenant.Name] = entry
			added++
		}
	}
	return added
}

func (b *fileBuilder) file(shared []auth.Key) auth.File {
	file := auth.File{
		Keys: slices.Clone(shared), Quotas: map[string]auth.Quota{}, Retention: map[string]auth.Retention{},
	}
	for _, tenant := range slices.Sorted(maps.Keys(b.entries)) {
		entry := b.entries[tenant]
		file.Keys = append(file.Keys, entry.Keys...)
		if entry.Quota != (auth.Quota{}) {
			file.Quotas[tenant] = entry.Quota
		}
		if isSet(entry.Retention) {
			file.Retention[tenant] = entry.Retention
		}
		if entry.Retention.KeepUnused() > 0 {
			file.Retention[auth.AllTenants] = crewMemories
		}
	}
	return file
}
