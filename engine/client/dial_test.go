package client_test

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/client"
)

func TestATransferEndsWhenTheServerFreezes(t *testing.T) {
	thaw := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			_, _ = io.WriteString(w, "\x89WARM")
			_ = http.NewResponseController(w).Flush()
		}
		<-thaw
	}))
	defer server.Close()
	defer close(thaw)
	frozen, err := client.New(client.Config{URL: server.URL, StallTimeout: 50 * time.Millisecond})
	if err != nil {
		t.Fatal(err)
	}
	defer frozen.Close()

	_, midExport := frozen.Export(t.Context())
	_, midImport := frozen.Import(t.Context(), strings.NewReader(strings.Repeat("x", 32<<20)), false)
	_, afterImport := frozen.Import(t.Context(), strings.NewReader("x"), false)
	for moment, err := range map[string]error{
		"during an export": midExport, "during an import": midImport, "after an import": afterImport,
	} {
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%s: got %v", moment, err)
		}
	}
}
