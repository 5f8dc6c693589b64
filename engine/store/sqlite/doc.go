// Package sqlite keeps each tenant's store in one SQLite file:
//
//	DIR/lock
//	DIR/ballast-<n>                               removed to let deletes work when something else fills the volume
//	DIR/storage-id                                tells this directory from any other
//	DIR/last-numbers/<hash of the tenant id>      the last record number of a store that is erased or lost
//	DIR/tenants/<hex of the tenant id>/store.db
//	DIR/tenants/<hex>/store.db-folding            the log, while it is moved into the file without free space
//	DIR/tenants/<hex of the tenant id>/untidy     exists while deleted text awaits scrubbing
//	DIR/tenants/<hex of the tenant id>/codes      the store.Cache
//	DIR/tenants/<hex of the tenant id>/touches    the store.TouchLog
//	DIR/tenants/<hex>.<time>.<store id>.replaced  a replaced store's directory, kept for a day
//	DIR/tenants/<hex>.next                        a directory that is being swapped in
//	DIR/tenants/<anything>.erased                 a draft, or a directory that is being removed
//
// Ids are in hex because they are case-sensitive and some file systems are not.
//
// A commit returns after its entry in the write-ahead log is synced. A delete only hides its records. The cleaner
// then erases them and shrinks the file in small steps, which package scrub explains.
//
// # Types
//
// Each type uses only those below it.
//
//	Directory       the store.Backend
//	tenantStore     the store.Store: one caller's reference to a storeFile
//	draft           the store.Draft
//	trimmer         drops the oldest history when the disk is full
//	cleaner         scrubs the stores, in the background and when the disk is full
//	ballast         files that the cleaner removes when nothing else makes room
//	replacedStores  lists and erases replaced stores, and keeps the replacedStore of each
//	replacedStore   reads, deletes from and moves one of them, through a tenantDir of its own
//	catalog         which tenants have a store, and the tenantDir of each
//	tenantDir       opens, shares, erases and replaces one tenant's store
//	storeFile       an open file: a reader with a connectionPool, a writer, a fileCache and a touchLog
//	transaction     reads the rows that store.Planner needs, and writes its plan
//	journal         the store.Journal of a transaction, over a journalReader
//	storeState      what is remembered about a store, whether it is open or not
//	connectionLimit bounds the connections of all stores, and closes idle ones
//	storeFiles      the paths in a store's directory
//	account         what one tenant holds of the disk, and how much more it may claim
//	disk            the free space, the reserve, and what checkpoints have yet to add to the files
//
// # Locks
//
// The flock on DIR/lock keeps other processes out. Within the process, only the methods of a lock's own type take
// it. A goroutine that holds one of these may take only those after it:
//
//  1. replacedStore.mu, while that store is read, deleted from, moved or erased.
//  2. tenantDir.backgroundMu, while the cleaner or the trimmer has that store open.
//  3. tenantDir.mu, while that store is opened, closed, erased or replaced.
//  4. writer.lock, while the writing connection is in use.
//  5. connectionPool.connectMu, while a connection to that store is opened.
//  6. catalog.mu, replacedStores.mu, cleaner.mu, commitQueue.mu, connectionPool.mu or ballast.mu, each only briefly.
//  7. storeState.mu, while that store's files are measured.
//  8. disk.mu, while the free space is read or a count is changed.
//
// Locks 1 to 5 belong to one store, so no tenant's cleanup holds up another's commit.
//
// A read waits only for a connection: from its store's pool, and then for a turn among all stores. A writer waits for
// such a turn once it has 4. Whoever closes another store's idle connection only tries 4.
// A commit first waits for catalog.countRecords, which runs once and must be called with no lock held. If the disk is
// full, a commit lets go of 4 and cleans its tenant's stores, and may then trim any tenant's. Each takes 2 to 8, for
// one store at a time. Before all that, a commit that deletes takes 1 and 3 to 8 for each replaced store.
//
// touchLog.mu is held while the touch log is read or written. Only 7 and 8 are taken with it, so a touch waits for
// no commit.
package sqlite
