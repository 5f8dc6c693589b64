package controllers

import (
	"cmp"
	"maps"
	"slices"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/rotation"
	"crewmemory.dev/warm-operator/engine/auth"
)

// The keys file must fit in a Secret's 1 MiB. It does with this many tenants, each with two Secrets,
// and this many keys beyond the one that each Secret has.
const (
	maxTenants   = 1000
	maxExtraKeys = 2000
)

// A grant is what the keys file says of one tenant.
type grant struct {
	keys  []auth.Key
	quota auth.Quota
}

// tenantKeys are the keys of a tenant's two Secrets.
type tenantKeys struct{ readWrite, readOnly rotation.Keys }

func (t tenantKeys) isRotating() bool { return t.readWrite.IsRotating() || t.readOnly.IsRotating() }

func entry(key rotation.Key, tenant string, scopes ...auth.Scope) auth.Key {
	return auth.Key{ID: key.ID, Hash: key.Hash, Tenants: []string{tenant}, Scopes: scopes}
}

// entries lists the keys that work, and apart from them those that rotations are waiting for.
func (t tenantKeys) entries(tenant string) (working, next []auth.Key) {
	add := func(keys rotation.Keys, scopes ...auth.Scope) {
		switch {
		case keys.Token == "":
		case keys.IsRevoked:
			working = append(working, entry(keys.Next, tenant, scopes...))
		case keys.IsRotating():
			next = append(next, entry(keys.Next, tenant, scopes...))
			fallthrough
		default:
			working = append(working, entry(keys.Current, tenant, scopes...))
		}
		for _, old := range keys.Old {
			expiring := entry(old.Key, tenant, scopes...)
			expiring.ExpiresAt = &old.ExpiresAt
			working = append(working, expiring)
		}
	}
	add(t.readWrite, auth.Read, auth.Write)
	add(t.readOnly, auth.Read)
	return working, next
}

// wantedGrant is what a tenant gets if nothing stands in its way.
func wantedGrant(tenant *v1alpha1.MemoryTenant, keys tenantKeys) grant {
	working, next := keys.entries(tenant.Name)
	return grant{keys: append(working, next...), quota: quotaOf(tenant)}
}

func quotaOf(tenant *v1alpha1.MemoryTenant) auth.Quota {
	wanted := tenant.Spec.Quota
	quota := auth.Quota{Records: wanted.Records, RequestsPerSecond: float64(wanted.RequestsPerSecond)}
	if wanted.Bytes != nil {
		quota.Bytes = wanted.Bytes.Value()
	}
	return quota
}

func (g grant) has(hash string) bool {
	return slices.ContainsFunc(g.keys, func(entry auth.Key) bool { return entry.Hash == hash })
}

// An applicant is a tenant that is to be in the keys file.
type applicant struct {
	tenant *v1alpha1.MemoryTenant
	keys   tenantKeys
}

// An allotment is a keys file being put together. The engine would refuse a file whole for one
// bad entry, so what a tenant may not have is left out here, and the tenant is told why.
type allotment struct {
	// isBasic means that the engine is too old for quotas, and for tokens of a user's own.
	isBasic bool
	// shared holds the keys that are for all tenants.
	shared    []auth.Key
	grants    map[string]grant
	obstacles map[string]error
	// taken holds ids and hashes.
	taken map[string]bool
	// holders names, by hash, the tenant that has a key in the present file and still wants it.
	holders map[string]string
}

// allot serves applicants in order, except that what one has in the present file stays its own: its
// place, its keys, and the room for its rotation. So no tenant can take a key from another's crew.
func allot(shared []auth.Key, applicants []applicant, present map[string]grant, isBasic bool) *allotment {
	a := &allotment{
		isBasic: isBasic, shared: shared, grants: map[string]grant{}, obstacles: map[string]error{},
		taken: map[string]bool{}, holders: map[string]string{},
	}
	for _, key := range shared {
		a.taken[key.ID], a.taken[key.Hash] = true, true
	}
	admitted := a.admit(applicants, present)
	extraKeys, rotations := 0, make([][]auth.Key, len(admitted))
	for i, each := range admitted {
		working, next := each.keys.entries(each.tenant.Name)
		begun, asked := partition(next, func(key auth.Key) bool { return a.holders[key.Hash] == each.tenant.Name })
		a.give(each.tenant, append(working, begun...))
		a.bound(each.tenant)
		extraKeys, rotations[i] = extraKeys+len(each.keys.readWrite.Old)+len(each.keys.readOnly.Old)+len(begun), asked
	}
	for i, next := range rotations {
		if tenant := admitted[i].tenant; len(next) > 0 && extraKeys+len(next) > maxExtraKeys {
			a.obstacles[tenant.Name] = waiting(v1alpha1.ReasonTooManyOldKeys,
				"the rotation waits until some of the CrewMemory's %d replaced keys expire; lowering key.overlap ends them sooner", maxExtraKeys)
		} else {
			extraKeys += len(next)
			a.give(tenant, next)
		}
	}
	return a
}

// admit returns the applicants that there is room for, and notes the keys that they hold.
func (a *allotment) admit(applicants []applicant, present map[string]grant) []applicant {
	queue := slices.Concat(partition(applicants, func(each applicant) bool { return len(present[each.tenant.Name].keys) > 0 }))
	admitted := queue[:min(len(queue), maxTenants)]
	for _, late := range queue[len(admitted):] {
		a.obstacles[late.tenant.Name] = stalled(v1alpha1.ReasonTooManyTenants,
			"CrewMemory %s already has %d tenants; delete one, or make this one in another CrewMemory", late.tenant.Spec.CrewMemoryRef.Name, maxTenants)
	}
	for _, each := range admitted {
		for _, key := range wantedGrant(each.tenant, each.keys).keys {
			if present[each.tenant.Name].has(key.Hash) {
				a.holders[key.Hash] = each.tenant.Name
			}
		}
	}
	return admitted
}

func partition[T any](all []T, passes func(T) bool) (passing, others []T) {
	for _, each := range all {
		if passes(each) {
			passing = append(passing, each)
		} else {
			others = append(others, each)
		}
	}
	return passing, others
}

func (a *allotment) give(tenant *v1alpha1.MemoryTenant, keys []auth.Key) {
	given := a.grants[tenant.Name]
	for _, key := range keys {
		switch {
		case key.Validate() != nil:
			a.obstacles[tenant.Name] = stalled(v1alpha1.ReasonKeyInvalid, "the record of keys in the tenant's Secret is damaged; delete the Secret for a new key")
		case a.taken[key.ID] || a.taken[key.Hash] || cmp.Or(a.holders[key.Hash], tenant.Name) != tenant.Name:
			a.obstacles[tenant.Name] = stalled(v1alpha1.ReasonKeyInvalid, "another tenant of the CrewMemory has this key; give each tenant its own")
		case a.isBasic && rotation.Key{ID: key.ID}.IsOwn():
			a.obstacles[tenant.Name] = engineOutdated(tenant.Spec.CrewMemoryRef.Name, "key.secretRef")
		default:
			a.taken[key.ID], a.taken[key.Hash] = true, true
			given.keys = append(given.keys, key)
		}
	}
	a.grants[tenant.Name] = given
}

func (a *allotment) bound(tenant *v1alpha1.MemoryTenant) {
	if quota := quotaOf(tenant); !a.isBasic {
		a.grants[tenant.Name] = grant{a.grants[tenant.Name].keys, quota}
	} else if quota != (auth.Quota{}) {
		a.obstacles[tenant.Name] = engineOutdated(tenant.Spec.CrewMemoryRef.Name, "quota")
	}
}

func engineOutdated(crew, feature string) error {
	return stalled(v1alpha1.ReasonEngineOutdated, "the engine is too old for %s; set spec.image of CrewMemory %s to a newer one", feature, crew)
}

func (a *allotment) file() auth.File {
	file := auth.File{Keys: slices.Clone(a.shared), Quotas: map[string]auth.Quota{}}
	for _, tenant := range slices.Sorted(maps.Keys(a.grants)) {
		given := a.grants[tenant]
		file.Keys = append(file.Keys, given.keys...)
		if given.quota != (auth.Quota{}) {
			file.Quotas[tenant] = given.quota
		}
	}
	return file
}

// grantsIn is the reverse of file.
func grantsIn(file auth.File) map[string]grant {
	grants := map[string]grant{}
	for _, key := range file.Keys {
		tenant := key.Tenants[0]
		grants[tenant] = grant{append(grants[tenant].keys, key), file.Quotas[tenant]}
	}
	return grants
}
