package engine

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/test/enginetest"
)

// A sharedServer has a key for each tenant, and timeouts that no test outlasts. Whatever it answers, it has not
// answered because a stalled client ran out of time.
type sharedServer struct {
	*server
	// trust is nil without TLS.
	trust *tls.Config
}

// The key "many" is for all tenants. Each of the others is for the tenant of its name, and is its own token.
var sharedKeys = append([]string{"quiet", "many"}, generate(8, noisyTenant)...)

func noisyTenant(i int) string { return fmt.Sprint("noisy", i) }

func startShared(t *testing.T, isTLS bool, flags ...string) sharedServer {
	var file auth.File
	for _, name := range sharedKeys {
		file.Keys = append(file.Keys, auth.Key{
			ID: name, Hash: auth.Hash(name), Tenants: []string{strings.Replace(name, "many", auth.AllTenants, 1)},
			Scopes: []auth.Scope{auth.Read, auth.Write},
		})
	}
	directory := t.TempDir()
	keys := filepath.Join(directory, "keys.json")
	must(t, os.WriteFile(keys, encode(file), 0o600))
	flags = append(flags, "--keys-file="+keys,
		"--header-read-timeout-seconds=300", "--body-timeout-seconds=300", "--queue-timeout-ms=300000")
	var s sharedServer
	if isTLS {
		cert, key := filepath.Join(directory, "tls.crt"), filepath.Join(directory, "tls.key")
		s.trust = enginetest.WriteCertificate(t, cert, key)
		s.trust.CurvePreferences = []tls.CurveID{tls.X25519} // the cheapest, for floods
		flags = append(flags, "--tls-cert="+cert, "--tls-key="+key)
	}
	s.server = start(t, 4, flags...)
	return s
}

func withAndWithoutTLS(t *testing.T, test func(t *testing.T, isTLS bool)) {
	for name, isTLS := range map[string]bool{"plain": false, "TLS": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, isTLS)
		})
	}
}

// A line is one connection. Unlike an http.Client, it never hides a failure by connecting again.
type line struct {
	net.Conn
	socket  net.Conn
	replies *bufio.Reader
}

// dial returns a line that is closed when the test ends. With TLS, the first write shakes hands.
func (s sharedServer) dial(t *testing.T) line {
	socket, err := net.Dial("tcp", s.Address)
	must(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	must(t, socket.SetDeadline(time.Now().Add(2*time.Minute))) // only to end a test that has failed
	conn := socket
	if s.trust != nil {
		conn = tls.Client(socket, s.trust)
	}
	return line{conn, socket, bufio.NewReader(conn)}
}

// head returns a request up to its body.
func head(route, token, tenant string, headers ...string) string {
	lines := append([]string{
		route + " HTTP/1.1", "Host: localhost", "Authorization: Bearer " + token, "X-Tenant-ID: " + tenant,
	}, headers...)
	return strings.Join(lines, "\r\n") + "\r\n\r\n"
}

func withBody(route, token, tenant string, body any) string {
	content := encode(body)
	return head(route, token, tenant, fmt.Sprint("Content-Length: ", len(content))) + string(content)
}

func (l line) exchange(request string) (enginetest.Reply, error) {
	if _, err := io.WriteString(l, request); err != nil {
		return enginetest.Reply{}, err
	}
	response, err := http.ReadResponse(l.replies, nil)
	if err != nil {
		return enginetest.Reply{}, err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	return enginetest.Reply{Status: response.StatusCode, Header: response.Header, Body: content}, err
}

func (l line) expect(t *testing.T, request string, status int) enginetest.Reply {
	t.Helper()
	got, err := l.exchange(request)
	if err != nil || got.Status != status {
		t.Fatalf("%.40q: got %d %.300s (%v), want %d", request, got.Status, got.Body, err, status)
	}
	return got
}

func (l line) ok(t *testing.T, request string) enginetest.Reply {
	t.Helper()
	return l.expect(t, request, http.StatusOK)
}

// metric adds up the series whose names begin with prefix.
func (s sharedServer) metric(t *testing.T, prefix string) (sum float64) {
	t.Helper()
	scrape := s.dial(t)
	defer scrape.Close()
	for series := range strings.Lines(string(scrape.ok(t, head("GET /metrics", masterKey, "default")).Body)) {
		if strings.HasPrefix(series, "warm_"+prefix) {
			var value float64
			_, err := fmt.Sscan(series[strings.LastIndex(series, " "):], &value)
			must(t, err)
			sum += value
		}
	}
	return sum
}

func (s sharedServer) awaitMetric(t *testing.T, prefix string, want float64) {
	t.Helper()
	eventually(t, func() error {
		if got := s.metric(t, prefix); got != want {
			return fmt.Errorf("%s is %v, want %v", prefix, got, want)
		}
		return nil
	})
}
