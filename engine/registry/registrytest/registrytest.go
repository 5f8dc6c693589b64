// Package registrytest runs a registry on a real store, for the tests of packages registry and tenant.
package registrytest

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"testing"

	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/registry"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/sqlite"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/test/enginetest"
)

// Dimension is that of every Server.
const Dimension = 37

// SmallMemory is a limit that Fill reaches quickly.
const SmallMemory = 4 << 20

// NewBackend returns one with no stores.
func NewBackend(t *testing.T) store.Backend {
	directory, err := sqlite.Lock(t.TempDir(), slog.Default())
	enginetest.Must(t, err)
	t.Cleanup(func() { enginetest.Must(t, directory.Close()) })
	return directory
}

// Document returns one whose text and metadata both name its group.
func Document(id string, group int, vector []float32) record.Record {
	return record.Record{
		Key:      record.Key{Kind: record.Document, ID: id},
		Text:     fmt.Sprint(group),
		Metadata: fmt.Appendf(nil, `{"group":%d}`, group),
		Vector:   vector,
	}
}

// Heavy returns a document that takes about 35 KiB of index, so that few fill a tenant.
func Heavy(i int) record.Record {
	r := Document(fmt.Sprint(i), 0, make([]float32, Dimension))
	r.Metadata = fmt.Appendf(nil, `{"k":"%d%s"}`, i, strings.Repeat("x", 28<<10))
	return r
}

// Server is a registry. Several on one backend are like replicas.
type Server struct {
	*registry.Registry
	T *testing.T
}

// NewServer returns one that is closed when the test ends. Limits that config leaves out are generous.
func NewServer(t *testing.T, backend store.Backend, config registry.Config) Server {
	config.Space = store.Space{Dimension: Dimension}
	config.Log = slog.Default()
	config.Memory = cmp.Or(config.Memory, 1<<30)
	s := Server{registry.New(backend, config), t}
	t.Cleanup(s.Close)
	return s
}

// Tenant returns access for one request.
func (s Server) Tenant(id string) tenant.Tenant {
	return s.Registry.Tenant(id, budget.NewPool(1<<30, 0).Account().Reservation(), nil)
}

// Put writes documents in one batch.
func (s Server) Put(id string, documents ...record.Record) error {
	_, err := s.Tenant(id).Write(s.T.Context(), tenant.Change{Puts: documents}, tenant.WriteOptions{})
	return err
}

// Delete fails the test if it cannot.
func (s Server) Delete(id string, selection tenant.Selection) {
	_, err := s.Tenant(id).Write(s.T.Context(), tenant.Change{Delete: &selection}, tenant.WriteOptions{})
	enginetest.Must(s.T, err)
}

// Count counts all of a tenant's documents.
func (s Server) Count(id string) (int, error) {
	return s.Tenant(id).Count(s.T.Context(), tenant.Selection{})
}

// IDs lists those of a tenant's first thousand documents.
func (s Server) IDs(id string) (ids []string) {
	page, err := s.Tenant(id).List(s.T.Context(), tenant.Listing{Limit: 1000}, tenant.Include{Text: true})
	enginetest.Must(s.T, err)
	for _, r := range page.Records {
		ids = append(ids, r.ID)
	}
	return ids
}

// Fill puts Heavy documents until the tenant's memory is full.
func (s Server) Fill(id string) (accepted int) {
	for ; ; accepted++ {
		err := s.Put(id, Heavy(accepted))
		if errors.Is(err, record.ErrMemoryFull) {
			return accepted
		}
		enginetest.Must(s.T, err)
	}
}

// AwaitOpen waits until just these tenants are open. They must be in order.
func (s Server) AwaitOpen(want ...string) {
	enginetest.Eventually(s.T, func() error {
		if open := slices.Sorted(maps.Keys(s.Status().Open)); !slices.Equal(open, want) {
			return fmt.Errorf("%v are open, want %v", open, want)
		}
		return nil
	})
}
