package httpapi

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/httpapi/connection"
	"crewmemory.dev/warm-operator/engine/httpapi/problem"
)

// ownerOf says whose share a request counts against. All the keys of one tenant have one share, and so has
// a key for several tenants. A request with no valid key, or that needs none, has no owner.
func ownerOf(who caller) connection.Owner {
	switch key := who.key; {
	case who.isAnonymous:
		return connection.Owner{}
	case len(key.Tenants) == 1 && !key.ReachesAll():
		return connection.Owner{Group: "tenant " + key.Tenants[0]}
	default:
		return connection.Owner{Group: "key " + key.ID, Member: who.tenantID}
	}
}

// needsNoShare is for probes, and for the routes by which the server is run.
func needsNoShare(route *route, who caller) bool {
	return who.key.ReachesAll() && (route.scope == public || route.scope == auth.Metrics || route.scope == auth.Admin)
}

// overShare is the error for a request that is refused for want of connections. It has the code of a rate limit,
// which clients know to have had no effect. It closes the connection, so that it need not wait for the body.
func overShare(header http.Header) error {
	header.Set("Retry-After", "1")
	header.Set("Connection", "close")
	const detail = "the server is short of connections, and the tenant has its share of requests under way; " +
		"try again, or send fewer at once"
	return problem.New(http.StatusTooManyRequests, "rate_limited", detail)
}

type connectionMetrics struct {
	closed    *prometheus.CounterVec
	overShare prometheus.Counter
}

func newConnectionMetrics(factory promauto.Factory, table *connection.Table) connectionMetrics {
	factory.NewGaugeFunc(prometheus.GaugeOpts{Name: "connections_open", Help: "Open connections."},
		func() float64 { return float64(table.Len()) })
	factory.NewGauge(prometheus.GaugeOpts{Name: "connections_limit", Help: "How many connections may be open."}).
		Set(float64(table.Limit()))
	closed := factory.NewCounterVec(prometheus.CounterOpts{
		Name: "connections_evicted_total", Help: "Connections that were closed to make room, by their state.",
	}, []string{"state"})
	for _, state := range connection.States() {
		closed.WithLabelValues(state)
	}
	return connectionMetrics{closed: closed, overShare: factory.NewCounter(prometheus.CounterOpts{
		Name: "share_rejections_total", Help: "Requests over their tenant's share of the connections.",
	})}
}

func (m connectionMetrics) countEviction(state string) { m.closed.WithLabelValues(state).Inc() }
