package postgres

import (
	"crewmemory.dev/warm-operator/engine/store"
)

// tenantStore is an open store, which holds no connection. It implements store.Store.
type tenantStore struct {
	id string
	reader
	scanner
	writer
	touches touchLog
}

func newTenantStore(c *client, ref storeRef, last commitID) *tenantStore {
	c = c.forStore()
	cursor := newCursor(c, ref, last)
	s := &tenantStore{
		id:      ref.id,
		reader:  reader{client: c, storeKey: ref.key, cursor: cursor},
		scanner: scanner{client: c, storeKey: ref.key, cursor: cursor},
		writer:  writer{client: c, ref: ref, lock: newMutex()},
	}
	s.touches = touchLog{reader: &s.reader, appending: newMutex()}
	return s
}

func (s *tenantStore) ID() string   { return s.id }
func (s *tenantStore) Close() error { return nil }

func (s *tenantStore) Touches() store.TouchLog { return &s.touches }

// Cache is nil: every replica would write its codes to the database's log, again after each delete.
func (s *tenantStore) Cache() store.Cache { return nil }
