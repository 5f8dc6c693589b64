package engine

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/engine/wire"
)

// A stall is what one of many noisy connections sends before it falls silent. It never reads.
type stall struct {
	// send is given the connection's number. Its errors are those of a connection that the server has closed.
	send func(l line, i int) error
	// needsTLS is for a stall in the handshake.
	needsTLS bool
}

func sends(request func(i int) string) stall {
	return stall{send: func(l line, i int) error {
		_, err := io.WriteString(l, request(i))
		return err
	}}
}

func sendsAlways(request string) stall { return sends(func(int) string { return request }) }

// deaf is a socket on which a TLS client sends its hello, and never hears the answer.
type deaf struct{ net.Conn }

func (deaf) Read([]byte) (int, error) { return 0, io.EOF }

const (
	noisy       = "noisy0"
	shortLength = "Content-Length: 5000"
	longLength  = "Content-Length: 900000"
)

var (
	// bodyStart is enough of a body for the server to reserve memory for it.
	bodyStart   = strings.Repeat(" ", 40000)
	longTexts   = object{"include": []string{"text"}}
	manyHeaders = strings.Join(generate(2500, func(i int) string { return fmt.Sprintf("%x:", i) }), "\n")
)

var stalls = map[string]stall{
	"uploads":         sendsAlways(head(putOne, noisy, noisy, shortLength) + `{"id":`),
	"queued uploads":  sendsAlways(head(putBatch, noisy, noisy, longLength) + bodyStart),
	"chunked uploads": sendsAlways(head(putBatch, noisy, noisy, "Transfer-Encoding: chunked") + "1\r\n[\r\n"),
	"100-continue":    sendsAlways(head(putOne, noisy, noisy, shortLength, "Expect: 100-continue")),
	"imports":         sendsAlways(head("POST /api/v1/import", noisy, noisy, longLength) + "W"),
	"MCP":             sendsAlways(head("POST /mcp", noisy, noisy, shortLength) + "{"),
	"refused bodies":  sendsAlways(head("POST /nowhere", noisy, noisy, longLength)),
	"wrong keys":      sendsAlways(head(putOne, "wrong", "quiet", shortLength)),
	"probes' bodies":  sendsAlways(head("GET /healthz", "", "", shortLength)),
	"kept alive":      sendsAlways(withBody(count, noisy, noisy, object{})),
	"unread replies":  sendsAlways(withBody(list, noisy, noisy, longTexts)),
	"unread exports":  sendsAlways(head("GET /api/v1/export", noisy, noisy)),
	"pipelining":      sendsAlways(strings.Repeat(head("GET /openapi.json", "", ""), 10)),
	"half a header":   sendsAlways("POST /api/v1/query HTTP/1.1\r\nHost: loc"),
	"long headers":    sendsAlways("GET / HTTP/1.1\r\nCookie: " + strings.Repeat("x", 19<<10)),
	"many headers":    sendsAlways("GET / HTTP/1.1\r\n" + manyHeaders),
	"several tenants": sends(func(i int) string {
		return head(putOne, noisyTenant(i%8), noisyTenant(i%8), shortLength)
	}),
	"one key for many tenants": sends(func(i int) string {
		return head(putOne, "many", fmt.Sprint("t", i), shortLength)
	}),
	"nothing": {send: func(line, int) error { return nil }},
	"half a hello": {needsTLS: true, send: func(l line, _ int) error {
		_, err := l.socket.Write([]byte{22, 3, 1, 2, 0, 1})
		return err
	}},
	"half a handshake": {needsTLS: true, send: func(l line, _ int) error {
		config := &tls.Config{ServerName: "localhost", CurvePreferences: []tls.CurveID{tls.X25519}}
		return tls.Client(deaf{l.socket}, config).Handshake()
	}},
}

// flood returns once each connection has stalled, or has been closed by the server.
func (s sharedServer) flood(t *testing.T, connections int, with stall) []line {
	lines := generate(connections, func(int) line { return s.dial(t) })
	inParallel(t, connections, func(i int) error {
		if failure, ok := errors.AsType[net.Error](with.send(lines[i], i)); ok && failure.Timeout() {
			return failure
		}
		return nil
	})
	return lines
}

// longDocuments have 60 KiB each. Eight are more than a socket's buffers hold.
func (s sharedServer) longDocuments(n int) []document {
	return generate(n, func(i int) document { return s.document(fmt.Sprint(i), strings.Repeat("x", 60<<10), object{}) })
}

// expectOthersServed makes the calls of the kubelet, the operator and a quiet tenant, each on a new connection.
func (s sharedServer) expectOthersServed(t *testing.T) {
	t.Helper()
	for _, request := range []string{
		head("GET /healthz", "", ""),
		head("GET /readyz", "", ""),
		head("GET /api/v1/info", masterKey, "default"),
		head("GET /api/v1/admin/usage", masterKey, "default"),
		withBody(putBatch, "quiet", "quiet", s.longDocuments(8)),
		withBody(list, "quiet", "quiet", longTexts),
	} {
		fresh := s.dial(t)
		fresh.ok(t, request)
		_ = fresh.Close()
	}
}

func TestStalledConnectionsShutOutNobodyElse(t *testing.T) {
	t.Parallel()
	const limit = 40
	withAndWithoutTLS(t, func(t *testing.T, isTLS bool) {
		s := startShared(t, isTLS, fmt.Sprint("--max-connections=", limit))
		kept := s.dial(t)
		s.dial(t).ok(t, withBody(putBatch, noisy, noisy, s.longDocuments(8)))
		kept.ok(t, withBody(count, "quiet", "quiet", object{}))
		for name, stall := range stalls {
			if stall.needsTLS && !isTLS {
				continue
			}
			t.Run(name, func(t *testing.T) {
				must(t, kept.SetDeadline(time.Now().Add(2*time.Minute)))
				s.flood(t, 2*limit, stall)
				s.expectOthersServed(t)
				kept.ok(t, withBody(count, "quiet", "quiet", object{}))
				if open := s.metric(t, "connections_open"); open > limit {
					t.Errorf("%v connections are open", open)
				}
			})
			// The flood's clients have gone, so only the scrape is left.
			s.awaitMetric(t, "http_in_flight_requests", 1)
		}
		if s.metric(t, "connections_evicted_total") == 0 || s.metric(t, "share_rejections_total") == 0 {
			t.Error("the metrics do not show the floods")
		}
		s.expectNoErrorLogged(t)
		if log := s.Log(t); strings.Contains(log, "handshake") {
			t.Error("clients that only stalled were logged as failed handshakes")
		}
	})
}

func TestStalledBodiesAndRepliesLeaveMemoryForAQuietTenant(t *testing.T) {
	t.Parallel()
	const tenants, each = 4, 2
	for name, request := range map[string]func(tenant string) string{
		"batches": func(id string) string { return head(putBatch, id, id, "Content-Length: 30000000") + bodyStart },
		"queries": func(id string) string { return head(query, id, id, "Content-Length: 50000") + bodyStart },
		"chunks": func(id string) string {
			return head(putBatch, id, id, "Transfer-Encoding: chunked") + "ffff\r\n" + bodyStart
		},
		"replies": func(id string) string { return withBody(list, id, id, longTexts) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startShared(t, false, "--memory-limit-bytes=67108864")
			for _, id := range generate(tenants, noisyTenant) {
				s.dial(t).ok(t, withBody(putBatch, id, id, s.longDocuments(30)))
			}
			s.flood(t, tenants*each, sends(func(i int) string { return request(noisyTenant(i % tenants)) }))
			eventually(t, func() error {
				if begun := s.metric(t, "http_in_flight_requests"); begun < tenants {
					return fmt.Errorf("only %v requests have begun", begun)
				}
				return nil
			})
			s.expectOthersServed(t)
		})
	}
}

// sendUntilAccepted connects for each attempt. It tries again only if the server has asked for that.
func (s sharedServer) sendUntilAccepted(t *testing.T, first line, request string) error {
	for l := first; ; l = s.dial(t) {
		got, err := l.exchange(request)
		_ = l.Close()
		switch {
		case err != nil || got.Status == http.StatusOK:
			return err
		case got.Header.Get("Retry-After") != "1" || !bytes.Contains(got.Body, []byte(`"rate_limited"`)):
			return fmt.Errorf("%d %s", got.Status, got.Body)
		}
	}
}

// This runs alone. A server that other tests starve of CPU takes its own delays for stalled requests.
func TestEveryRequestOfABurstIsAnswered(t *testing.T) {
	const burst = 400
	for name, tenantOf := range map[string]func(int) string{
		"one tenant":   func(int) string { return "t" },
		"many tenants": func(i int) string { return fmt.Sprint("t", i/2) },
	} {
		t.Run(name, func(t *testing.T) {
			s := startShared(t, false, "--max-connections=128")
			lines := generate(burst, func(int) line { return s.dial(t) })
			inParallel(t, burst, func(i int) error {
				return s.sendUntilAccepted(t, lines[i], withBody(count, "many", tenantOf(i), object{}))
			})
		})
	}
}

func TestTwoHundredTenantsKeepTheirConnectionsOnASmallServer(t *testing.T) {
	t.Parallel()
	const tenants = 200
	s := startShared(t, false, "--memory-limit-bytes=268435456")
	lines := generate(tenants, func(int) line { return s.dial(t) })
	for range 2 {
		for i, l := range lines {
			l.ok(t, head("GET /api/v1/info", "many", fmt.Sprint("t", i)))
		}
	}

	// Two more for each do not fit. Idle ones give way, and their clients connect again.
	clients := generate(2*tenants, func(i int) *client.Client {
		c, err := client.New(client.Config{URL: "http://" + s.Address, APIKey: "many", Tenant: fmt.Sprint("t", i/2)})
		must(t, err)
		t.Cleanup(c.Close)
		return c
	})
	for range 2 {
		for _, c := range clients {
			_, err := c.Count(t.Context(), wire.Selection{})
			must(t, err)
		}
	}
	if s.metric(t, `connections_evicted_total{state="idle"}`) == 0 || s.metric(t, "http_errors_total") > 0 {
		t.Error("idle connections should have made room, with no request refused")
	}
}

func TestAProxysConnectionCarriesManyTenantsBesideAFlood(t *testing.T) {
	t.Parallel()
	s := startShared(t, false, "--max-connections=40")
	proxy := s.dial(t)
	proxy.ok(t, withBody(count, "quiet", "quiet", object{}))
	s.flood(t, 80, stalls["uploads"])
	for _, tenant := range append(generate(8, noisyTenant)[1:], "quiet") {
		proxy.ok(t, withBody(count, tenant, tenant, object{}))
	}
}

func TestARequestThatWaitsWithItsBodyUnreadEndsWhenItsClientGoes(t *testing.T) {
	t.Parallel()
	withAndWithoutTLS(t, func(t *testing.T, isTLS bool) {
		s := startShared(t, isTLS)
		// A tenant sends one large body at a time, so the others wait behind this one.
		const large = "Content-Length: 2000000"
		s.flood(t, 1, sendsAlways(head(putBatch, noisy, noisy, large)+bodyStart))
		eventually(t, func() error {
			if s.metric(t, "request_memory_bytes") == 0 {
				return errors.New("the first body has no memory yet")
			}
			return nil
		})
		routes := []string{putOne, putBatch, write, patch}
		waiting := s.flood(
			t,
			len(routes),
			sends(func(i int) string { return head(routes[i], noisy, noisy, large) + bodyStart }),
		)
		s.awaitMetric(t, "http_in_flight_requests", 6)
		for _, l := range waiting {
			_ = l.Close()
		}
		s.awaitMetric(t, "http_in_flight_requests", 2)
		s.awaitMetric(t, `http_errors_total{code="request_timeout"}`, 4)
		if busy := s.metric(t, "busy_rejections_total"); busy > 0 {
			t.Errorf("%v requests were counted as the server's failures", busy)
		}
		s.expectNoErrorLogged(t)
	})
}

func TestHeadersPastTheirLimitsAreRefused(t *testing.T) {
	t.Parallel()
	s := startShared(t, true)
	usual := generate(150, func(i int) string { return fmt.Sprintf("X-%d: %080d", i, i) })
	kept := s.dial(t)
	for range 3 {
		kept.ok(t, head("GET /healthz", "", "", usual...))
	}
	// The server may close the connection before all of the request has been sent.
	if got, err := s.dial(t).exchange(head("GET /healthz", "", "", manyHeaders)); err == nil && got.Status != 400 {
		t.Errorf("thousands of headers got %d", got.Status)
	}
	kept.ok(t, head("GET /healthz", "", "", "Cookie: "+strings.Repeat("x", 31<<10)))
	long := "Cookie: " + strings.Repeat("x", 37<<10)
	s.dial(t).expect(t, head("GET /healthz", "", "", long), http.StatusRequestHeaderFieldsTooLarge)
	if reply, err := s.Send("GET /healthz", nil); !bytes.Contains(reply.Body, []byte("to an HTTPS server")) {
		t.Errorf("plain HTTP got %q, %v", reply.Body, err)
	}
}
