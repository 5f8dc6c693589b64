package loss

import (
	"crypto/rand"
	"maps"
	"slices"
	"strings"
	"time"

	"crewmemory.dev/warm-operator/controllers/state"
	"crewmemory.dev/warm-operator/engine/wire"
)

// inventory has the rules by which a state.Inventory changes. They need no cluster.
type inventory struct {
	state.Inventory
	// schema is that of the CrewMemory's present storage, or empty for a volume.
	schema string
}

// isInDoubt is true while the next engine may find other storage than the last one did.
func (i inventory) isInDoubt() bool {
	return i.Storage.IsClaimLost || (i.Storage.IsKnown && i.Storage.Schema != i.schema)
}

// holds reports whether a tenant must not be served without a store.
func (i inventory) holds(tenant string) bool {
	store := i.Stores[tenant]
	return store.IsMissing() || i.isInDoubt() || (i.Storage.IsUnchecked && store != state.Stored)
}

// isLost reports whether a tenant's records are gone, as far as is known.
func (i inventory) isLost(tenant string) bool {
	store := i.Stores[tenant]
	wasOnClaim := i.Storage.IsClaimLost && (store == state.Served || store == state.Stored)
	return store == state.Lost || store == state.MaybeLost || wasOnClaim
}

// missing lists, in order, the tenants that are lost or wait for their backups.
func (i inventory) missing() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(i.Stores)), func(tenant string) bool {
		return !i.Stores[tenant].IsMissing() && !i.isLost(tenant)
	})
}

func (i inventory) has(wanted state.Store) bool {
	return slices.Contains(slices.Collect(maps.Values(i.Stores)), wanted)
}

// beginLoss gives the loss a new id, so that a decision about an earlier one does not apply to it.
func (i *inventory) beginLoss(isStorageNew bool) {
	i.Storage.Loss = strings.ToLower(rand.Text()[:8])
	i.Storage.LostAt = time.Now().Unix()
	i.Storage.IsNew = isStorageNew
}

// endLossIfOver forgets a loss once no tenant is held for it.
func (i *inventory) endLossIfOver() {
	if !i.isInDoubt() && !i.Storage.IsUnchecked && len(i.missing()) == 0 {
		i.Storage.Loss = ""
		i.Storage.LostAt = 0
		i.Storage.IsNew = false
		i.Storage.FormerID = ""
	}
}

func (i *inventory) loseClaim() {
	if i.Storage.IsUnused {
		i.Forget(state.Served)
	}
	if !i.Storage.IsClaimLost {
		i.Storage.IsClaimLost = true
		i.beginLoss(true)
	}
}

// markServed notes that a tenant has a key, and so may write at any moment.
func (i *inventory) markServed(tenant string) {
	if i.Storage.IsKnown && i.Stores[tenant] == "" && !i.holds(tenant) {
		i.Stores[tenant] = state.Served
	}
}

// isOtherStorage reports whether an engine answers from other storage than the known one.
func (i inventory) isOtherStorage(id string, stores map[string]wire.TenantUsage) bool {
	if id != "" && i.Storage.ID != "" {
		return id != i.Storage.ID
	}
	// An engine of version 0.2.0 gives no id. Its storage is another if it is empty, and should not be.
	return len(stores) == 0 && (i.isInDoubt() || i.has(state.Stored))
}

// observe compares the inventory with the stores that an engine lists. mayHaveBackups is false if nothing is to be
// learned from the bucket.
func (i *inventory) observe(id string, stores map[string]wire.TenantUsage, mayHaveBackups bool) {
	isOther := i.Storage.IsKnown && i.isOtherStorage(id, stores)
	if isOther {
		i.leaveStorage(id)
		i.Storage.IsUnchecked = mayHaveBackups
	}
	hasLostStore := false
	for tenant, store := range i.Stores {
		switch _, isListed := stores[tenant]; {
		case isListed:
		case store == state.Stored:
			i.Stores[tenant] = state.Lost
			hasLostStore = true
		case store == state.Served && isOther:
			i.Stores[tenant] = state.MaybeLost
		}
	}
	if hasLostStore && !isOther {
		i.beginLoss(false)
	}
	for tenant := range stores {
		i.Stores[tenant] = state.Stored
		delete(i.GivenUp, tenant)
	}
	if id != "" {
		i.Storage.ID = id
	}
	i.Storage.IsKnown = true
	i.Storage.IsUnused = false
	i.Storage.IsClaimLost = false
	i.Storage.Schema = i.schema
}

// leaveStorage begins a loss, because an engine has answered from the storage with this id in place of the known one.
func (i *inventory) leaveStorage(id string) {
	// The loss of a claim has its id already, and someone may have answered to that.
	if !i.Storage.IsClaimLost {
		i.beginLoss(true)
	}
	// Whatever these tenants wrote is back with their storage.
	if id != "" && id == i.Storage.FormerID {
		i.Forget(state.MaybeLost)
	}
	i.Storage.FormerID = ""
	if !i.has(state.MaybeLost) {
		i.Storage.FormerID = i.Storage.ID
	}
	i.Storage.ID = ""
}

// noteBackups ends the wait for the bucket: only the tenants that are missing stay held.
func (i *inventory) noteBackups(tenants []string) {
	i.Storage.IsUnchecked = false
	for _, tenant := range tenants {
		switch i.Stores[tenant] {
		case state.Stored:
		case state.Lost, state.MaybeLost:
			i.Stores[tenant] = state.Lost
		default:
			i.Stores[tenant] = state.BackedUp
		}
	}
}

// giveUp lets the missing tenants that are chosen start empty, and returns them.
func (i *inventory) giveUp(isChosen func(tenant string) bool) []string {
	chosen := slices.DeleteFunc(i.missing(), func(tenant string) bool { return !isChosen(tenant) })
	for _, tenant := range chosen {
		delete(i.Stores, tenant)
		i.GivenUp[tenant] = true
	}
	return chosen
}
