package loss

import (
	"fmt"
	"slices"
	"strings"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/keys"
	"crewmemory.dev/warm-operator/controllers/kube"
	"crewmemory.dev/warm-operator/controllers/state"
	"crewmemory.dev/warm-operator/engine/auth"
)

// maxListed is the most tenants that a status lists.
const maxListed = 100

// Report says which tenants are held, and why. The zero value holds none.
type Report struct {
	crew      *v1alpha1.CrewMemory
	inventory inventory
	// recoveryErr is what the search for backups, or the automatic restore, is waited for.
	recoveryErr error
}

// ReportOn returns the Report of a saved inventory.
func ReportOn(crew *v1alpha1.CrewMemory, saved state.Inventory) Report {
	return Report{crew: crew, inventory: inventory{Inventory: saved, schema: crew.Schema()}}
}

// Holds reports whether a tenant must not be served for now.
func (r Report) Holds(tenant string) bool { return r.inventory.holds(tenant) }

// Guard returns the tenants whose keys go in the keys file, and what that file says of the storage.
//
// An engine that can guard its storage refuses a held tenant with the reason, and does so by itself if its storage is
// lost while the operator is away. Any other engine can only be kept from knowing the tenant's keys.
func (r Report) Guard(tenants []keys.Tenant, canGuard bool) ([]keys.Tenant, auth.Storage) {
	if !canGuard {
		isHeld := func(tenant keys.Tenant) bool { return r.inventory.holds(tenant.Name) }
		return slices.DeleteFunc(slices.Clone(tenants), isHeld), auth.Storage{}
	}
	storage := auth.Storage{ID: r.inventory.Storage.ID}
	for _, tenant := range tenants {
		if r.inventory.holds(tenant.Name) || r.inventory.Stores[tenant.Name] == state.Stored {
			storage.Stores = append(storage.Stores, tenant.Name)
		} else if r.inventory.GivenUp[tenant.Name] {
			storage.Lost = append(storage.Lost, tenant.Name)
		}
	}
	return tenants, storage
}

// Describe sets status.missingData.
func (r Report) Describe(status *v1alpha1.CrewMemoryStatus) {
	status.MissingData = nil
	if r.Err() != nil {
		missing := r.inventory.missing()
		status.MissingData = &v1alpha1.MissingData{
			ID:      r.inventory.Storage.Loss,
			Count:   int32(len(missing)), //nolint:gosec // a count of one Secret's entries
			Tenants: missing[:min(len(missing), maxListed)],
		}
	}
}

// IsAllMissing is true while tenants are held, and none is known to have a store.
func (r Report) IsAllMissing() bool {
	return r.inventory.isInDoubt() || (r.inventory.Storage.Loss != "" && !r.inventory.has(state.Stored))
}

// Err says why the CrewMemory is not Ready. It is nil while only an engine's first answer can tell.
func (r Report) Err() error {
	missing := r.inventory.missing()
	if len(missing) == 0 && (!r.inventory.Storage.IsUnchecked || !r.inventory.Storage.IsKnown) {
		return nil
	}
	return r.explain(missing)
}

// TenantErr says why a tenant is held. It is nil if it is not, or if only an engine's first answer can tell.
func (r Report) TenantErr(tenant string) error {
	switch i := r.inventory; {
	case i.Stores[tenant].IsMissing() || i.isLost(tenant):
		return r.explain([]string{tenant})
	case i.holds(tenant) && i.Storage.IsKnown && !i.isInDoubt():
		return r.explain(nil)
	}
	return nil
}

// explain takes no tenants if it is not known yet which have backups.
func (r Report) explain(missing []string) error {
	storage := r.inventory.Storage
	lost := slices.DeleteFunc(slices.Clone(missing), func(tenant string) bool { return !r.inventory.isLost(tenant) })
	isBusy := r.recoveryErr != nil && !kube.IsStalled(r.recoveryErr)
	failure := ""
	if kube.IsStalled(r.recoveryErr) {
		failure = fmt.Sprintf(" (%v)", r.recoveryErr)
	}
	switch {
	case len(lost) > 0 && (!isBusy || storage.IsUnchecked):
		return kube.Stalled(v1alpha1.ReasonDataLost, "%s %s%s; %s", r.recordsOf(lost), r.cause(), failure, r.choices())
	case isBusy:
		return r.recoveryErr
	case len(missing) > 0:
		return kube.Stalled(v1alpha1.ReasonAwaitingRestore, "the storage is new, and there are backups of %s%s; %s",
			ListTenants(missing), failure, r.choices())
	case failure != "":
		return kube.Stalled(v1alpha1.ReasonAwaitingRestore,
			"the storage is new, and it is not known whether there are backups%s; correct that, or %s",
			failure, r.choices())
	}
	return kube.Waiting(v1alpha1.ReasonFindingBackups, "the storage is new; waiting to learn whether there are backups")
}

// recordsOf is not sure of tenants that were never seen to write.
func (r Report) recordsOf(lost []string) string {
	hadStore := func(tenant string) bool {
		return r.inventory.Stores[tenant] == state.Lost || r.inventory.Stores[tenant] == state.Stored
	}
	if slices.ContainsFunc(lost, hadStore) {
		return "the records of " + ListTenants(lost)
	}
	return "the records of " + ListTenants(lost) + ", if there were any,"
}

func (r Report) cause() string {
	switch storage := r.inventory.Storage; {
	case storage.IsClaimLost:
		return "are gone with their PersistentVolumeClaim"
	case storage.IsNew:
		return "are gone, as the storage is not the one that they were on"
	}
	return "are gone from the storage"
}

func (r Report) choices() string {
	giveUp := fmt.Sprintf("to go on with no records, run kubectl warm start-empty %s or annotate the CrewMemory %s=%s",
		r.crew.Name, v1alpha1.AnnotationStartEmpty, r.inventory.Storage.Loss)
	switch {
	case r.crew.Spec.Backup == nil:
		return "bring the storage back, or import an export; " + giveUp
	case r.inventory.Storage.IsNew:
		return "set backup.ifStorageIsNew to Restore or StartEmpty, create a MemoryRestore, " +
			"or run kubectl warm restore; " + giveUp
	}
	return "create a MemoryRestore, or run kubectl warm restore; " + giveUp
}

// ListTenants names tenants in a message, and counts those that would make it long.
func ListTenants(tenants []string) string {
	const most = 5
	switch count := len(tenants); {
	case count == 1:
		return "tenant " + tenants[0]
	case count > most:
		return fmt.Sprintf("tenants %s and %d more", strings.Join(tenants[:most], ", "), count-most)
	}
	return "tenants " + strings.Join(tenants, ", ")
}
