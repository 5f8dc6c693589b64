package httpapi

import (
	"errors"
	"net/http"
	"sync/atomic"

	"crewmemory.dev/warm-operator/engine/httpapi/problem"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/registry"
	"crewmemory.dev/warm-operator/engine/wire"
)

// readiness is the server's state: starting, serving, cut off from its database, or stopping.
type readiness struct {
	// tenants is nil until the storage has been opened. From then on requests are served, even while /readyz fails.
	tenants atomic.Pointer[registry.Registry]
	// reason says why /readyz fails, and is nil while it passes.
	reason     atomic.Pointer[error]
	isStopping atomic.Bool
}

func newReadiness() *readiness {
	r := &readiness{}
	r.setNotReady(errors.New("starting"))
	return r
}

func (r *readiness) setReady(tenants *registry.Registry) {
	r.tenants.Store(tenants)
	r.reason.Store(nil)
}

func (r *readiness) setNotReady(reason error) { r.reason.Store(&reason) }

func (r *readiness) stop() {
	r.setNotReady(errors.New("stopping"))
	r.isStopping.Store(true)
}

func (r *readiness) isReady() bool { return r.reason.Load() == nil }

// registry returns the tenants, or the error for a request that comes before the storage has been opened.
func (r *readiness) registry() (*registry.Registry, error) {
	if tenants := r.tenants.Load(); tenants != nil {
		return tenants, nil
	}
	if reason := r.reason.Load(); reason != nil && errors.Is(*reason, record.ErrUnavailable) {
		return nil, *reason
	}
	return nil, problem.New(http.StatusServiceUnavailable, "not_ready", "the server is starting; see /readyz")
}

// check is registry for a handler that needs no tenant.
func (r *readiness) check() error {
	_, err := r.registry()
	return err
}

// probe answers /readyz.
func (r *readiness) probe(caller) (any, error) {
	if reason := r.reason.Load(); reason != nil {
		return nil, problem.New(http.StatusServiceUnavailable, "not_ready", "%v", *reason)
	}
	return wire.Health{Status: "ready"}, nil
}

// health answers /healthz.
func health(caller) (any, error) { return wire.Health{Status: "ok"}, nil }
