package postgres

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/test/postgrestest"
)

func TestAPrivateCAIsVerified(t *testing.T) {
	t.Parallel()
	server := postgrestest.Start(t)
	ca := postgrestest.NewCA(t)
	right, wrong := ca.File, postgrestest.NewCA(t).File
	misnamed := server.URL() + "?"
	named := strings.Replace(misnamed, "127.0.0.1", "localhost", 1) + "hostaddr=127.0.0.1&"
	for _, mode := range []string{"", "sslmode=allow", "sslmode=prefer"} {
		says(t, "plain text, "+mode, tryToPrepare(t, named+mode, right), "does not offer TLS")
	}

	// Two files that were saved on Windows, and then joined.
	var bundle []byte
	for _, file := range []string{wrong, right} {
		content, err := os.ReadFile(file)
		must(t, err)
		bundle = append(bundle, "\ufeff"+strings.ReplaceAll(string(content), "\n", "\r\n")...)
	}
	fromWindows := filepath.Join(t.TempDir(), "ca.crt")
	must(t, os.WriteFile(fromWindows, bundle, 0o600))

	ca.Certify(t, server, time.Now())
	for _, c := range []struct{ url, caFile, want string }{
		{named, right, ""},
		{named, wrong, "unknown authority"},
		{named, fromWindows, ""},
		{misnamed + "sslrootcert=" + fromWindows, "", ""},
		{misnamed + "sslmode=verify-full&ssl=true", right, "another host name"},
		{misnamed + "sslmode=require&sslrootcert=" + wrong, "", "unknown authority"},
		{misnamed, right, "another host name"},
		{misnamed + "sslmode=prefer", right, "another host name"},
		{misnamed + "sslmode=verify-ca", right, ""},
		{misnamed + "sslmode=verify-ca", wrong, "unknown authority"},
		{misnamed + "sslmode=require", right, ""},
		{misnamed + "sslmode=require", wrong, "unknown authority"},
		{misnamed + "sslmode=require", "", ""},
		{named + "sslmode=disable", right, "sslmode=disable"},
		{named + "sslmode=verify-full&sslrootcert=" + right + ".absent", right, ""},
		{named + "sslmode=verify-full&sslrootcert=" + right, "", ""},
		{named + "sslrootcert=" + wrong, "", "unknown authority"},
		{named + "sslrootcert=system", "", "not trusted"},
		{named + "sslrootcert=system", right, ""},
		{named + "sslnegotiation=direct&channel_binding=require&ssl_min_protocol_version=TLSv1.3", right, ""},
		{named, right + ".absent", "ca.crt.absent"},
		{named, os.DevNull, "no certificate"},
	} {
		_, options, _ := strings.Cut(c.url, "?")
		says(t, options, tryToPrepare(t, c.url, c.caFile), c.want)
	}

	server.Set(t, "ssl_max_protocol_version", "TLSv1.2")
	says(t, "old TLS", tryToPrepare(t, named+"ssl_min_protocol_version=TLSv1.3", right), "ssl_min_protocol_version")
	ca.Certify(t, server, time.Now().AddDate(-2, 0, 0))
	says(t, "expired", tryToPrepare(t, named, right), "expired")
}

func TestANewCAIsUsedWithoutARestart(t *testing.T) {
	t.Parallel()
	server := postgrestest.Start(t)
	file, next := postgrestest.NewCA(t).File, postgrestest.NewCA(t)
	next.Certify(t, server, time.Now())
	url := server.URL() + "?sslmode=verify-ca&pool_max_conn_lifetime=1ns"
	d, err := Connect(Config{URL: url, CAFile: file, Schema: "a", Log: slog.New(slog.DiscardHandler)})
	must(t, err)
	defer func() { must(t, d.Close()) }()
	says(t, "the old CA", d.Prepare(t.Context()), "unknown authority")
	must(t, os.Rename(next.File, file))
	says(t, "the new CA", d.Prepare(t.Context()), "")
	must(t, os.Remove(file))
	says(t, "a file that has gone", d.Check(t.Context()), "")
}
