package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/enginetest"
)

var (
	must   = enginetest.Must
	master = []string{"WARM_API_KEY=master", "WARM_INPUT_DIM=2"}
)

func TestMain(m *testing.M) { os.Exit(enginetest.Main(m.Run)) }

func connect(t *testing.T, engine *enginetest.Engine, token string) *client.Client {
	c, err := client.New(client.Config{URL: "http://" + engine.Address, APIKey: token})
	must(t, err)
	return c
}

func probe(t *testing.T, engine *enginetest.Engine, path string) string {
	response, err := http.Get("http://" + engine.Address + path)
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	return fmt.Sprint(response.StatusCode, " ", string(body))
}

func TestBadSettingsStopTheServerWithTheirCause(t *testing.T) {
	for cause, c := range map[string]struct{ env, args []string }{
		"no credentials":         {},
		"set but empty":          {env: []string{"WARM_API_KEY="}},
		"WARM_MAX_TOP_K":         {env: append([]string{"WARM_MAX_TOP_K=many"}, master...)},
		"--input-dim must be":    {master, []string{"--input-dim=0"}},
		"go together":            {master, []string{"--tls-cert=a.pem"}},
		"keys file: open absent": {master, []string{"--keys-file=absent"}},
	} {
		if output, err := enginetest.Command(t, c.env, c.args...).CombinedOutput(); err == nil || !strings.Contains(string(output), cause) {
			t.Errorf("got %v, %s; want %q", err, output, cause)
		}
	}
}

func TestASecondServerWaitsAndTakesOverAfterAKill(t *testing.T) {
	data := "--data-dir=" + t.TempDir()
	first := enginetest.Start(t, master, data)
	second := enginetest.Start(t, master, data, "--dim=4096")
	must(t, connect(t, first, "master").Put(t.Context(), wire.Document{ID: new("a"), Text: "kept", Vector: wire.Vector{1, 0}}))
	if got := probe(t, second, "/healthz"); !strings.HasPrefix(got, "200") {
		t.Errorf("liveness while waiting: %s", got)
	}
	if got := probe(t, second, "/readyz"); !strings.HasPrefix(got, "503") || !strings.Contains(got, "holds the lock") {
		t.Errorf("readiness while waiting: %s", got)
	}
	query := wire.Query{QueryVector: wire.Vector{1, 0}}
	if _, err := connect(t, second, "master").Query(t.Context(), query); client.Status(err) != http.StatusServiceUnavailable {
		t.Errorf("a query while waiting: %v", err)
	}

	_ = first.Stop(syscall.SIGKILL)
	enginetest.Eventually(t, func() error {
		if got := probe(t, second, "/readyz"); !strings.HasPrefix(got, "200") {
			return errors.New(got)
		}
		return nil
	})
	if matches, err := connect(t, second, "master").Query(t.Context(), query); err != nil || len(matches) != 1 || matches[0].Text != "kept" {
		t.Errorf("after taking over: %v, %v", matches, err)
	}
	must(t, second.Stop(syscall.SIGTERM))

	wider := enginetest.Start(t, master, data, "--input-dim=3")
	_, err := connect(t, wider, "master").Query(t.Context(), wire.Query{QueryVector: wire.Vector{1, 0, 0}})
	if client.Status(err) != http.StatusConflict || !strings.Contains(err.Error(), "made for 2 dimensions") {
		t.Errorf("with another dimension: %v", err)
	}
}

func TestKeysAreReloadedAndABadFileIsReported(t *testing.T) {
	path, oldToken, newToken := filepath.Join(t.TempDir(), "keys.json"), auth.NewToken("k"), auth.NewToken("k")
	allow := func(token string) {
		file, err := json.Marshal(auth.File{Keys: []auth.Key{{ID: "k", Hash: auth.Hash(token), Tenants: []string{"a"}, Scopes: []auth.Scope{auth.Read}}}})
		must(t, errors.Join(err, os.WriteFile(path, file, 0o600)))
	}
	allow(oldToken)
	engine := enginetest.Start(t, nil, "--keys-file="+path)
	try := func(token string) error {
		_, err := connect(t, engine, token).Info(t.Context())
		return err
	}

	must(t, os.WriteFile(path, []byte(`{"keys": [`), 0o600))
	enginetest.Eventually(t, func() error {
		if !strings.Contains(engine.Log(t), "reload failed") {
			return errors.New("the bad file is not reported")
		}
		return nil
	})
	must(t, try(oldToken))

	allow(newToken)
	enginetest.Eventually(t, func() error { return try(newToken) })
	if err := try(oldToken); client.Status(err) != http.StatusUnauthorized {
		t.Errorf("the old key: %v", err)
	}
}
