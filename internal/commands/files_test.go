package commands

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"crewmemory.dev/warm-operator/engine/archive"
	"crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/test/enginetest"
)

var must = enginetest.Must

func emptyExport(t *testing.T) []byte {
	var file bytes.Buffer
	writer, err := archive.NewWriter(&file, archive.Header{Tenant: "acme", Dimension: 1})
	must(t, err)
	must(t, writer.Finish())
	return file.Bytes()
}

// exportContent exports from a fake server that sends this content, which may be truncated.
func exportContent(t *testing.T, path string, content []byte) error {
	sender := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(content)
	}))
	defer sender.Close()
	server, err := client.New(client.Config{URL: sender.URL})
	must(t, err)
	file, err := createDestination(path, nil)
	must(t, err)
	defer file.close()
	_, err = exportTo(t.Context(), file, server, io.Discard)
	return err
}

func TestOnlyAWholeExportReplacesAnOlderFile(t *testing.T) {
	directory, whole := t.TempDir(), emptyExport(t)
	path, link := filepath.Join(directory, "file"), filepath.Join(directory, "link")
	must(t, errors.Join(os.WriteFile(path, []byte("older"), 0o644), os.Symlink("file", link)))
	expect := func(want []byte) {
		t.Helper()
		got, err := os.ReadFile(path)
		if all, _ := os.ReadDir(directory); err != nil || !bytes.Equal(got, want) || len(all) != 2 {
			t.Errorf("got %q, %v, in %v", got, err, all)
		}
	}
	if err := exportContent(t, path, whole[:len(whole)-1]); err == nil || !strings.Contains(err.Error(), "cut short") {
		t.Errorf("got %v", err)
	}
	expect([]byte("older"))
	must(t, exportContent(t, link, whole))
	expect(whole)
}

func TestANamedPipeIsWrittenToAndNotReplaced(t *testing.T) {
	path, whole := filepath.Join(t.TempDir(), "pipe"), emptyExport(t)
	must(t, syscall.Mkfifo(path, 0o600))
	received := make(chan []byte)
	go func() {
		content, _ := os.ReadFile(path)
		received <- content
	}()
	must(t, exportContent(t, path, whole))
	if got := <-received; !bytes.Equal(got, whole) {
		t.Errorf("got %q", got)
	}
}

func TestWaitingForStandardInputCanBeInterrupted(t *testing.T) {
	silent, writer := io.Pipe()
	defer writer.Close()
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	if _, err := openSource(ctx, standardStream, silent); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
