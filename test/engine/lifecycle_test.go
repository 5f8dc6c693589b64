package engine

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/enginetest"
)

func TestARequestUnderWayAtSIGTERMCompletes(t *testing.T) {
	t.Parallel()
	s := start(t, 4, "--shutdown-delay-seconds=1")
	d := s.document("late", "sent in two halves", object{})
	body := encode(d)
	connection, err := net.Dial("tcp", s.Address)
	must(t, err)
	defer connection.Close()
	replies := bufio.NewReader(connection)
	expect := func(status int) {
		response, err := http.ReadResponse(replies, nil)
		must(t, err)
		must(t, response.Body.Close())
		if response.StatusCode != status {
			t.Fatalf("got %s, want %d", response.Status, status)
		}
	}
	const firstHalf = "%s HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\n%s: a\r\n" +
		"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n%s"
	_, err = fmt.Fprintf(connection, firstHalf, putOne, masterKey, wire.TenantHeader, len(body), body[:len(body)/2])
	must(t, err)
	expect(http.StatusContinue) // so the server has begun on the request

	must(t, syscall.Kill(s.PID(), syscall.SIGTERM))
	eventually(t, func() error {
		if _, err := s.as("a").send("GET /healthz", nil); !errors.Is(err, syscall.ECONNREFUSED) {
			return errors.New("the server still listens")
		}
		return nil
	})
	_, err = connection.Write(body[len(body)/2:])
	must(t, err)
	expect(http.StatusOK)
	must(t, s.Wait())
	s.start(t)
	s.as("a").expectContents(t, contents{}.put(d))
}

func TestOnlyReadinessFailsDuringTheShutdownDelay(t *testing.T) {
	t.Parallel()
	s := start(t, 4, "--shutdown-delay-seconds=300")
	a := s.as("a")
	must(t, syscall.Kill(s.PID(), syscall.SIGTERM))
	s.AwaitLog(t, "stopping")
	a.expectRefused(t, "GET /readyz", nil, http.StatusServiceUnavailable, "stopping")
	a.ok(t, "GET /healthz", nil)
	a.ok(t, putOne, s.document("late", "", object{}))
}

func TestCertificatesAreReloadedAndABadOneIsReported(t *testing.T) {
	t.Parallel()
	certPath, keyPath := filepath.Join(t.TempDir(), "tls.crt"), filepath.Join(t.TempDir(), "tls.key")
	old := enginetest.WriteCertificate(t, certPath, keyPath)
	s := start(t, 4, "--tls-cert="+certPath, "--tls-key="+keyPath, "--metrics-public")
	serves := func(trust *tls.Config, failing int) error {
		client := http.Client{Transport: &http.Transport{TLSClientConfig: trust, DisableKeepAlives: true}}
		response, err := client.Get("https://" + s.Address + "/metrics")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		metrics, err := io.ReadAll(response.Body)
		want := fmt.Appendf(nil, `reload_failing{file="tls"} %d`, failing)
		if err == nil && !bytes.Contains(metrics, want) {
			return fmt.Errorf("the metrics lack %s", want)
		}
		return err
	}
	must(t, serves(old, 0))

	// A certificate that is not of the key is what a renewal leaves when it stops half way.
	enginetest.WriteCertificate(t, certPath, os.DevNull)
	s.AwaitLog(t, "private key does not match")
	must(t, serves(old, 1))

	renewed := enginetest.WriteCertificate(t, certPath, keyPath)
	eventually(t, func() error { return serves(renewed, 0) })
	if serves(old, 0) == nil {
		t.Error("the old certificate is still served")
	}
}

func TestIdleTenantsCloseAndOpenAgain(t *testing.T) {
	t.Parallel()
	for flag, left := range map[string]int{"--tenant-idle-seconds=1": 0, "--max-tenants=1": 1} {
		t.Run(flag, func(t *testing.T) {
			t.Parallel()
			s := start(t, 4, flag)
			tenants := []string{"a", "b", "c"}
			d := s.document("kept", "", object{})
			for _, tenant := range tenants {
				s.as(tenant).ok(t, putOne, d)
			}
			eventually(t, func() error {
				// SQLite removes a store's log when its last connection closes.
				logs, err := filepath.Glob(filepath.Join(s.data, "tenants", "*", "*-wal"))
				if open := s.as("a").ok(t, "GET /api/v1/admin/tenants", nil).Open; open != left || len(logs) != left {
					return fmt.Errorf("%d tenants and %d stores are open, want %d", open, len(logs), left)
				}
				return err
			})
			for _, tenant := range tenants {
				must(t, s.as(tenant).checkNearest(d))
			}
		})
	}
}
