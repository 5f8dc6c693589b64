// Package postgres keeps the stores of all tenants in one PostgreSQL schema, which any number of processes may share.
//
// A commit locks its store's row and takes the next version from it. So versions become visible in order, which a
// sequence would not promise.
//
// After a restore or a failover, the database may give the same version to another commit. So each commit also
// leaves a random token. An open store remembers the last commit that it has read, and every read checks that the
// database still has that commit. If not, the read returns store.ErrStale.
//
// Every read and every transaction also checks the schema's format, id and owner. So a server stops at once when its
// schema is upgraded, dropped, made anew or taken over.
//
// A commit also writes the store's journal. Version 0.2.0 does not, so a journal has a mark of the last commit that it
// knows of, and catches up before it is used.
//
// No session keeps any setting or lock between transactions, so a pooler may share them out. Statements are prepared
// under a name only where the name will last.
//
// # Types
//
// Each type uses only those below it.
//
//	Database     the store.Backend
//	draft        the store.Draft
//	cleaner      deletes erased stores, old commits and expired idempotency records, and has journals catch up
//	tenantStore  the store.Store: a reader, a scanner, a writer and a touchLog
//	reader       reads that take one round trip
//	scanner      Changes, Snapshot and ReadJournal, which read one version page by page
//	writer       begins commits, one at a time
//	touchLog     the store.TouchLog
//	lockedStore  one commit: reads the rows that store.Planner needs, and writes its plan
//	journal      the store.Journal of one transaction
//	cursor       the last commit that an open store has read
//	transaction  gathers statements, and sends them together
//	client       time limits and errors, and the check of readiness
//	lender       lets a store's reads use the connection of its write lock
//	pool         the open connections, and when to dial
//	shares       how many connections there may be, and whose turn it is
//	connection   one session, direct or through a pooler
//
// # Locks
//
// A goroutine that holds one of these may wait only for those after it:
//
//  1. writer.lock, from the start of a commit to its end, or touchLog.appending.
//  2. One connection. The pool may have no other, so whoever holds a write lock reads through the lender.
//  3. One advisory lock, through transaction.lock: on the schema, a tenant, cleanup or a store's touch log.
//  4. The row in the table stores of the tenant's current store. It guards that store's rows in all other tables,
//     except the old commits and expired idempotency records that the cleaner deletes. A commit that trims
//     those skips the rows that are locked.
//  5. Rows of stores that are not current: drafts, replaced stores and erased ones.
//  6. cursor.lock, while a scan finds the version that it sees. A scan takes no lock in the database.
//
// The database's locks, 3 to 5, last until their transaction ends. A commit takes 1, 2 and 4, and 5 if it deletes.
// A journal that catches up takes 2, 4 and 5, so a read ends its own transaction first.
// Whatever changes which store is a tenant's takes 2 to 5, through withTenantLock. A wait for a tenant's 3 or 4 is
// made in short attempts, between which the connection serves other tenants.
package postgres
