package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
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

// run returns what the program printed. It must end by itself.
func run(t *testing.T, env []string, args ...string) (stdout, stderr string, err error) {
	var out, log strings.Builder
	cmd := enginetest.Program(t, env, args...)
	cmd.Stdout, cmd.Stderr = &out, &log
	err = cmd.Run()
	return out.String(), log.String(), err
}

func fails(t *testing.T, cause string, env []string, args ...string) {
	t.Helper()
	stdout, stderr, err := run(t, env, args...)
	if err == nil || stdout != "" || !strings.Contains(stderr, cause) {
		t.Errorf("%v: got %v, %q, %q; want a failure with %q", args, err, stdout, stderr, cause)
	}
}

func passes(t *testing.T, env []string, args ...string) string {
	t.Helper()
	stdout, stderr, err := run(t, env, args...)
	if err != nil {
		t.Errorf("%v: %v, %s", args, err, stderr)
	}
	return stdout
}

func keygen(t *testing.T, args ...string) (token, stderr string) {
	t.Helper()
	stdout, stderr, err := run(t, nil, append([]string{"keygen"}, args...)...)
	if err != nil {
		t.Fatal(err, stderr)
	}
	return strings.TrimSuffix(stdout, "\n"), stderr
}

func modeOf(t *testing.T, path string) fs.FileMode {
	file, err := os.Stat(path)
	must(t, err)
	return file.Mode().Perm()
}

func TestBadSettingsStopTheServerWithTheirCause(t *testing.T) {
	for cause, flag := range map[string]string{
		"--input-dim must be":              "--input-dim=0",
		"--max-top-k must be":              "--max-top-k=10001",
		`invalid argument "many"`:          "--max-batch=many",
		"--memory-limit-bytes must be":     "--memory-limit-bytes=1000",
		"--rate-limit-rps must be":         "--rate-limit-rps=NaN",
		"--shutdown-delay-seconds must be": "--shutdown-delay-seconds=-1",
		"--log-format must be":             "--log-format=xml",
		"--log-level must be":              "--log-level=loud",
		"--query-index must be":            "--query-index=graph",
		"--bind: ":                         "--bind=127.0.0.1",
		"go together":                      "--tls-cert=a.pem",
		"keys file: open absent":           "--keys-file=absent",
		"make the data directory":          "--data-dir=" + os.DevNull + "/data",
		"unknown flag":                     "--colour",
		"unknown command":                  "serve",
		"--no-auth does not go with":       "--no-auth",
	} {
		fails(t, cause, master, "--bind=127.0.0.1:0", flag)
	}
	fails(t, "set but empty", []string{"WARM_API_KEY="})
	fails(t, "WARM_MAX_TOP_K", append([]string{"WARM_MAX_TOP_K=many"}, master...))
	fails(t, "TLS certificate", master, "--bind=127.0.0.1:0", "--tls-cert=absent", "--tls-key=absent")
	fails(t, "--no-auth does not go with", nil, "--no-auth", "--keys-file=keys.json")
	for _, everywhere := range []string{":0", "0.0.0.0:0", "[::]:0"} {
		fails(t, "needs a loopback address", nil, "--no-auth", "--bind="+everywhere)
	}
}

func TestWithNoCredentialsThreeWaysAreShownAndEachWorks(t *testing.T) {
	const command = "keygen --id me --tenants default --keys-file keys.json"
	for _, way := range []string{"export WARM_API_KEY=", "warm-server " + command, "pass --no-auth"} {
		fails(t, way, nil)
	}
	keys := filepath.Join(t.TempDir(), "keys.json")
	token, _ := keygen(t, append(strings.Fields(strings.TrimSuffix(command, "keys.json"))[1:], keys)...)
	for _, way := range []struct {
		engine      *enginetest.Engine
		token       string
		noKeyStatus int
	}{
		{enginetest.Start(t, master), "master", http.StatusUnauthorized},
		{enginetest.Start(t, nil, "--input-dim=2", "--keys-file", keys), token, http.StatusUnauthorized},
		{enginetest.Start(t, nil, "--input-dim=2", "--dim=4096", "--no-auth"), "", http.StatusOK},
	} {
		c := connect(t, way.engine, way.token)
		must(t, c.Put(t.Context(), wire.Document{ID: new("a"), Text: "kept", Vector: wire.Vector{1, 0}}))
		matches, err := c.Query(t.Context(), wire.Query{QueryVector: wire.Vector{1, 0}})
		if err != nil || len(matches) != 1 {
			t.Errorf("got %v, %v; want the document", matches, err)
		}
		if reply, err := way.engine.Send("GET /api/v1/stats", nil); reply.Status != way.noKeyStatus {
			t.Errorf("with no key: got %d, %v; want %d", reply.Status, err, way.noKeyStatus)
		}
	}
}

func TestKeygenMakesAPrivateFileOfHashes(t *testing.T) {
	path := filepath.Join(t.TempDir(), "keys.json")
	token, _ := keygen(t, "--id=k", "--tenants=a", "--keys-file="+path)
	before, err := os.ReadFile(path)
	must(t, err)
	hasOnlyHash := !strings.Contains(string(before), token) && strings.Contains(string(before), auth.Hash(token))
	if mode := modeOf(t, path); mode != 0o600 || !hasOnlyHash {
		t.Errorf("the file has mode %v and holds %s", mode, before)
	}
	for cause, flag := range map[string]string{
		"used twice": "--id=k", "id ": "--id=a b", "tenants": "--tenants=a/b", "scope": "--scopes=root",
		"--expires-in-days must be": "--expires-in-days=0",
	} {
		fails(t, cause, nil, "keygen", "--id=new", "--tenants=a", "--keys-file="+path, flag)
	}
	if after, err := os.ReadFile(path); string(after) != string(before) {
		t.Errorf("refused keys left %s, %v", after, err)
	}
}

func TestKeygenKeepsAFilesKeysQuotasAndMode(t *testing.T) {
	path := filepath.Join(t.TempDir(), "keys.json")
	token, entry := keygen(t, "--id=old", "--tenants=a,b", "--scopes=read", "--expires-in-days=1")
	must(t, os.WriteFile(path, []byte(`{"keys": [`+entry+`], "quotas": {"a": {"records": 7}}}`), 0o600))
	must(t, os.Chmod(path, 0o640))
	keygen(t, "--id=new", "--tenants=*", "--keys-file="+path)
	content, err := os.ReadFile(path)
	must(t, err)
	file, err := auth.Parse(content)
	must(t, err)
	if len(file.Keys) != 2 || file.Quotas["a"].Records != 7 || modeOf(t, path) != 0o640 {
		t.Fatalf("the file has mode %v and holds %s", modeOf(t, path), content)
	}
	old := file.Keys[0]
	if old.Hash != auth.Hash(token) || fmt.Sprint(old.Tenants, old.Scopes) != "[a b] [read]" || old.ExpiresAt == nil {
		t.Errorf("the entry on standard error was %s", entry)
	}
}

func TestHealthcheckFollowsTheServersSettings(t *testing.T) {
	cert, key := filepath.Join(t.TempDir(), "tls.crt"), filepath.Join(t.TempDir(), "tls.key")
	enginetest.WriteCertificate(t, cert, key)
	for _, tls := range [][]string{nil, {"WARM_TLS_CERT=" + cert, "WARM_TLS_KEY=" + key}} {
		env := slices.Concat(master, tls, []string{"WARM_DATA_DIR=" + t.TempDir()})
		ready, waiting := enginetest.Start(t, env), enginetest.Start(t, env)
		passes(t, append(env, "WARM_BIND="+ready.Address), "healthcheck")
		passes(t, env, "healthcheck", "--bind="+waiting.Address, "--path=/healthz")
		fails(t, "503", env, "healthcheck", "--bind="+waiting.Address)
	}
}

func TestOpenAPIPrintsWhatIsServed(t *testing.T) {
	reply, err := enginetest.Start(t, master).Send("GET /openapi.json", nil)
	must(t, err)
	var printed, served map[string]any
	must(t, json.Unmarshal([]byte(passes(t, nil, "openapi")), &printed))
	must(t, json.Unmarshal(reply.Body, &served))
	if printed["openapi"] == nil || !reflect.DeepEqual(printed, served) {
		t.Errorf("printed %.200v, but served %.200s", fmt.Sprint(printed), reply.Body)
	}
}

func TestAUnixSocketIsPrivateAndReplacesOnlyADeadOne(t *testing.T) {
	// A socket's path must be short, and that of t.TempDir has the test's name in it.
	directory, err := os.MkdirTemp("", "socket")
	must(t, err)
	defer os.RemoveAll(directory)
	path := filepath.Join(directory, "s")
	socket := "--unix-socket=" + path

	first := enginetest.Start(t, nil, "--no-auth", socket)
	if mode := modeOf(t, path); mode != 0o600 {
		t.Errorf("the socket has mode %v", mode)
	}
	fails(t, "in use", nil, "--no-auth", socket)
	passes(t, nil, "healthcheck", socket, "--path=/api/v1/stats")
	_ = first.Stop(syscall.SIGKILL)
	fails(t, "refused", nil, "healthcheck", socket)

	second := enginetest.Start(t, nil, "--no-auth", socket)
	passes(t, nil, "healthcheck", socket)
	must(t, second.Stop(syscall.SIGINT))
	must(t, os.WriteFile(path, nil, 0o600)) // which fails if the socket is still there
	fails(t, "in use", nil, "--no-auth", socket)
}

func TestLogsHaveTheChosenFormatAndLevel(t *testing.T) {
	for flag, want := range map[string]string{
		"--log-format=json": `^(\{.*\}\n)*\{.*"request_id":"abc".*\}\n(\{.*\}\n)*$`,
		"--log-format=text": `^(time=.*\n)*time=.* request_id=abc .*\n(time=.*\n)*$`,
		"--log-level=error": `^$`,
	} {
		engine := enginetest.Start(t, master, flag)
		_, err := engine.Send("GET /api/v1/stats", nil, wire.RequestIDHeader, "abc")
		must(t, errors.Join(err, engine.Stop(syscall.SIGTERM)))
		if log := engine.Log(t); !regexp.MustCompile(want).MatchString(log) {
			t.Errorf("%s logged:\n%s", flag, log)
		}
	}
}

func TestKeysAreReloadedAndABadFileIsReported(t *testing.T) {
	path := filepath.Join(t.TempDir(), "keys.json")
	oldToken, newToken := auth.NewToken("k"), auth.NewToken("k")
	allow := func(token string) {
		key := auth.Key{ID: "k", Hash: auth.Hash(token), Tenants: []string{"a"}, Scopes: []auth.Scope{auth.Read}}
		file, err := json.Marshal(auth.File{Keys: []auth.Key{key}})
		must(t, errors.Join(err, os.WriteFile(path, file, 0o600)))
	}
	allow(oldToken)
	engine := enginetest.Start(t, nil, "--keys-file="+path)
	try := func(token string) error {
		_, err := connect(t, engine, token).Info(t.Context())
		return err
	}

	must(t, os.WriteFile(path, []byte(`{"keys": [`), 0o600))
	engine.AwaitLog(t, "reload failed")
	must(t, try(oldToken))

	allow(newToken)
	enginetest.Eventually(t, func() error { return try(newToken) })
	if err := try(oldToken); client.Status(err) != http.StatusUnauthorized {
		t.Errorf("the old key: %v", err)
	}
}
