package engine

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/enginetest"
)

func (s *server) usage(t *testing.T) (usage wire.Usage) {
	t.Helper()
	must(t, json.Unmarshal(s.as("default").ok(t, "GET /api/v1/admin/usage", nil).Body, &usage))
	return usage
}

func TestOnANewVolumeATenantIsRefusedUntilTheImportCommandRestoresIt(t *testing.T) {
	t.Parallel()
	old := start(t, 2)
	kept := old.document("a", "kept", object{})
	old.as("a").ok(t, putOne, kept)
	file := old.as("a").ok(t, "GET /api/v1/export", nil).Body
	keys := filepath.Join(t.TempDir(), "keys.json")
	must(t, os.WriteFile(keys, encode(object{"keys": []any{}, "storage": object{"id": old.usage(t).StorageID}}), 0o600))

	s := start(t, 2, "--keys-file="+keys)
	s.as("a").expectRefused(t, putOne, kept, http.StatusConflict, wire.CodeDataLost)
	env := []string{"WARM_URL=http://" + s.Address, "WARM_API_KEY=" + masterKey, "WARM_TENANT_ID=a"}
	cmd := enginetest.Program(t, env, "import", "-")
	cmd.Stdin = bytes.NewReader(file)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	s.as("a").expectContents(t, contents{}.put(kept))
}

func TestAServerKeepsItsStoresWhenItsModelIsNamedAndThenRenamed(t *testing.T) {
	t.Parallel()
	s := start(t, 2)
	kept := s.document("a", "kept", object{})
	s.as("unnamed").ok(t, putOne, kept)
	restart := func(flags ...string) {
		must(t, s.Stop(syscall.SIGTERM))
		s.flags = flags
		s.start(t)
	}
	restart("--embedding-model=opnai/small")
	s.as("mistyped").ok(t, putOne, kept)
	restart("--embedding-model=openai/small")
	s.as("mistyped").expectRefused(t, count, object{}, http.StatusConflict, "store_incompatible")
	restart("--embedding-model=openai/small", "--former-embedding-models=client-supplied,opnai/small")
	s.as("unnamed").expectContents(t, contents{}.put(kept))
	s.as("mistyped").expectContents(t, contents{}.put(kept))
}

func TestTheEraseCommandErasesTenantsOnceNoServerHasTheDirectory(t *testing.T) {
	t.Parallel()
	s := start(t, 3, "--embedding-model=any")
	expectErase := func(data string, status int, output string, args ...string) {
		t.Helper()
		cmd := enginetest.Program(t, nil, append([]string{"erase", "--data-dir=" + data}, args...)...)
		got, _ := cmd.CombinedOutput()
		if cmd.ProcessState.ExitCode() != status || !strings.Contains(string(got), output) {
			t.Errorf("%v: got %s, %q; want status %d, %q", args, cmd.ProcessState, got, status, output)
		}
	}
	a, kept := s.as("a"), s.document("k", "the-neighbour's", object{})
	a.ok(t, putOne, s.document("a", "a-secret", object{}))
	a.ok(t, "POST /api/v1/import?replace=true", a.ok(t, "GET /api/v1/export", nil).Body)
	s.as("b").ok(t, putOne, kept)
	expectErase(s.data, 1, "holds the lock", "--wait-seconds=1", "a")
	s.kill()
	expectErase(s.data, 1, "not a tenant id", "b", "../a")
	const auditLine = `erase_tenant outcome=done tenant=a key_id="" count=1`
	expectErase(s.data, 0, auditLine+"\nerased a\nnever has no store\n", "a", "never")
	must(t, s.checkNoFileHas(t, "a-secret"))
	expectErase(s.data, 0, "a has no store", "a")
	s.start(t)
	s.as("b").expectContents(t, contents{}.put(kept))

	empty := t.TempDir()
	expectErase(empty, 0, "no stores", "a")
	expectErase(filepath.Join(empty, "absent"), 0, "no stores", "a")
	if made, err := os.ReadDir(empty); len(made) > 0 || err != nil {
		t.Errorf("it has made %v: %v", made, err)
	}
}

// forEachFile visits everything below a directory, which may be changing.
func forEachFile(t *testing.T, directory string, visit func(path string, mode fs.FileMode)) {
	must(t, filepath.Walk(directory, func(path string, info fs.FileInfo, err error) error {
		if err == nil && path != directory {
			visit(path, info.Mode())
		}
		return nil
	}))
}

func TestTheGroupCanUseEveryFileAndOthersNone(t *testing.T) {
	t.Parallel()
	s := start(t, 2)
	expectShared := func(when string) {
		t.Helper()
		forEachFile(t, s.data, func(path string, mode fs.FileMode) {
			if want := map[bool]fs.FileMode{false: 0o660, true: 0o770}[mode.IsDir()]; mode.Perm() != want {
				t.Errorf("%s: %s has the mode %v", when, path, mode)
			}
		})
	}
	a := s.as("a")
	a.ok(t, putOne, s.document("a", "old", object{}))
	a.ok(t, "POST /api/v1/import?replace=true", a.ok(t, "GET /api/v1/export", nil).Body)
	a.ok(t, putOne, s.document("a", "new", object{}))
	s.kill()
	for _, suffix := range []string{"-wal", "-shm"} {
		_, err := os.Stat(s.storePath("a") + suffix)
		must(t, err)
	}
	expectShared("as they are made")

	// Version 0.2.0 made them private, on a volume whose directories pass on their group.
	tenants := filepath.Join(s.data, "tenants")
	for _, newer := range []string{"storage-id", "ballast-0", "ballast-1", "ballast-2"} {
		must(t, os.Remove(filepath.Join(s.data, newer)))
	}
	forEachFile(t, s.data, func(path string, mode fs.FileMode) { must(t, os.Chmod(path, mode&^0o077)) })
	must(t, os.Chmod(tenants, 0o700|fs.ModeSetgid))
	s.start(t)
	expectShared("after an upgrade")
	if info, err := os.Stat(tenants); err != nil || info.Mode()&fs.ModeSetgid == 0 {
		t.Errorf("the directory no longer passes on its group: %v", err)
	}
}

// BenchmarkUsage measures the first call after a start, which reads every store's header, and the calls after it.
func BenchmarkUsage(b *testing.B) {
	for _, tenants := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(tenants), func(b *testing.B) {
			data := b.TempDir()
			flags := []string{"--data-dir=" + data, "--input-dim=2"}
			send := func(e *enginetest.Engine, route, body string) {
				reply, err := e.Send(route, []byte(body), "Authorization", "Bearer "+masterKey)
				if err != nil || reply.Status != http.StatusOK {
					b.Fatalf("%s: %d, %v", route, reply.Status, err)
				}
			}
			e := enginetest.Start(b, masterEnv, flags...)
			send(e, putOne, `{"id": "a", "vector": [1, 0]}`)
			must(b, e.Stop(syscall.SIGTERM))
			pathOf := func(tenant string) string { return filepath.Join(data, "tenants", fmt.Sprintf("%x", tenant)) }
			for i := range tenants - 1 {
				must(b, os.CopyFS(pathOf(fmt.Sprint(i)), os.DirFS(pathOf("default"))))
			}
			e = enginetest.Start(b, masterEnv, flags...)
			began := time.Now()
			send(e, "GET /api/v1/admin/usage", "")
			first := time.Since(began)
			for b.Loop() {
				send(e, "GET /api/v1/admin/usage", "")
			}
			b.ReportMetric(float64(first.Milliseconds()), "first-ms")
		})
	}
}
