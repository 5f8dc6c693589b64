// Package tenant is one open tenant, and the requests that use it.
//
// An [Open] tenant has a store, a view of its records in memory, and a follower that joins the two:
//
//	write ─► store ─► follower ─► view ─► read ─► the chosen records, from the store
//
// The store is the truth. A write goes only to the store, and the index learns of it only from the
// follower, as it learns of another replica's write. A read first has the follower catch up, so it sees
// every acknowledged write. It then chooses records from one version of the index, and fetches them.
//
// A touch goes to the store's touch log instead, and changes no version. The follower applies it to the index, and a
// fetch copies it from there into the record. A compactor rewrites the log from the index, in the background.
//
// A [Tenant] is one request's access. Each of its methods leases the open tenant from the [Registry].
// Package registry decides which tenants are open, and package budget accounts for their memory.
//
// # Locks
//
// Each lock belongs to one type, and only that type takes it. They are taken in this order:
//
//  1. A [Transfer], one for each tenant, and then its slot: held while its store is copied, swapped or erased.
//     The mutexes of registry.transferSet and of package spool are held around no lock below.
//  2. WriteLocks.writes: shared by writes that do not depend on what is stored, and held alone by the rest.
//     WriteLocks.touches comes after it: shared by touches, and held alone by an expiry.
//     Open.replacedScan is held before both, never with them, and only around a read of the replaced stores.
//  3. The store's write lock, which keeps other replicas from committing.
//  4. follower.mu: held while changes are read from the store.
//  5. view.mu, the index's lock.
//  6. registry.openSet.mu: which tenants are open.
//  7. budget.Tracker.mu: the memory that they take.
//  8. nearest.Cache.mu: the cached vectors.
//
// Locks 1 to 4 may be held during I/O, and 1 to 3 during a wait for memory. Locks 5 to 8 never are.
// So a slow store holds up only the requests that need something from it.
// Locks 1 to 5 may be held during a wait for a turn on the cores, which delays only that tenant: see package fair.
//
// # Trying again
//
// A request is tried again in these cases. Each has one loop:
//
//   - request.use runs a request again on a newly loaded tenant, if it failed on one that [Open.NeedsReopen].
//   - request.read reads again with writes locked out, if a write changed the records that it had chosen.
//     A touch never causes this. In a search by vector, a patch does only if the record is no longer selected.
//   - request.write plans a write again, if there was no store when it was planned.
//   - writeAttempt.runConditional plans a write again, if it had to unlock the store to wait for memory.
//   - reverter.runWithEnoughMemory plans a revert again, if it has outgrown its reservation or met a conflict.
//   - Registry.Acquire loads a tenant again, if it was closing or its load was cut short.
package tenant
