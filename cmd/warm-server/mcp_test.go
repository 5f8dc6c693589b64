package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"crewmemory.dev/warm-operator/test/enginetest"
)

func TestABadSecretStopsTheRelayWithItsCause(t *testing.T) {
	const local = "WARM_URL=http://localhost"
	for cause, env := range map[string][]string{
		"WARM_URL is not set":                      {"WARM_API_KEY=k"},
		"WARM_URL must be UTF-8 text that begins":  {"WARM_URL=localhost:8080"},
		"WARM_URL must hold no user":               {"WARM_URL=http://me:secret@localhost"},
		"WARM_API_KEY is not set":                  {"WARM_URL=https://memory.invalid"},
		"WARM_API_KEY must be one line":            {local, "WARM_API_KEY=a\nb"},
		"WARM_TENANT_ID must be 1 to 64":           {local, "WARM_TENANT_ID=a b"},
		"WARM_CA_CERT must hold the text of a PEM": {local, "WARM_CA_CERT=ca.pem"},
		"absent/WARM_URL is missing":               {local, "WARM_BINDING_DIR=absent"},
	} {
		fails(t, cause, env, "mcp")
	}
	fails(t, "--binding-dir must not be empty", []string{local}, "mcp", "--binding-dir=")
}

func TestTheRelayReadsASecretAsEditorsSaveItAndChangesNothing(t *testing.T) {
	directory := t.TempDir()
	certificate, key := filepath.Join(directory, "cert"), filepath.Join(directory, "key")
	enginetest.WriteCertificate(t, certificate, key)
	authority, err := os.ReadFile(certificate) // a leaf in the pool vouches for itself
	must(t, err)
	engine := enginetest.Start(t, master, "--tls-cert="+certificate, "--tls-key="+key)
	for name, value := range map[string]string{
		"WARM_URL":     "https://" + strings.Replace(engine.Address, "127.0.0.1", "localhost", 1) + "/",
		"WARM_API_KEY": "master", "WARM_TENANT_ID": "acme", "WARM_CA_CERT": string(authority),
	} {
		content := "\ufeff" + strings.ReplaceAll(value+"\n", "\n", "\r\n")
		must(t, os.WriteFile(filepath.Join(directory, name), []byte(content), 0o600))
	}
	ignored := []string{"WARM_API_KEY=other", "WARM_BINDING_DIR=absent"}
	relay := enginetest.Program(t, ignored, "mcp", "--binding-dir", directory)
	// The SDK's client speaks a newer version of the protocol than CrewAI's.
	transport := &sdk.CommandTransport{Command: relay}
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(t.Context(), transport, nil)
	must(t, err)
	note := map[string]any{"text": "a", "project": "p"}
	result, err := session.CallTool(t.Context(), &sdk.CallToolParams{Name: "save_memory", Arguments: note})
	must(t, err)
	if got := result.Content[0].(*sdk.TextContent).Text; got != "Saved memory #1: a. Project: p." {
		t.Errorf("got %s", got)
	}
	must(t, session.Close())
	engine.AwaitLog(t, `"tenant":"acme"`)
	if left, err := os.ReadDir(relay.Dir); err != nil || len(left) > 0 {
		t.Errorf("the relay left %v, %v", left, err)
	}
}

func TestTheSDKsClientIsServedOverHTTP(t *testing.T) {
	engine := enginetest.Start(t, nil, "--no-auth")
	transport := &sdk.StreamableClientTransport{Endpoint: "http://" + engine.Address + "/mcp"}
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(t.Context(), transport, nil)
	must(t, err)
	defer session.Close()
	list, err := session.ListTools(t.Context(), nil)
	must(t, err)
	result, err := session.CallTool(t.Context(), &sdk.CallToolParams{Name: "search"})
	must(t, err)
	got := result.Content[0].(*sdk.TextContent).Text
	if len(list.Tools) != 4 || list.CacheScope != "private" || got != `No results found matching ""` {
		t.Errorf("got %+v and %s", list, got)
	}
}
