//go:build privileged

package engine

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"crewmemory.dev/warm-operator/test/enginetest"
)

func TestAnArbitraryUserNeedsOnlyAGroupWritableVolume(t *testing.T) {
	t.Parallel()
	enginetest.InPrivateMounts(t, func() {
		// As in an image built from scratch: no /etc, /tmp or home, and nothing writable but the volume.
		root := t.TempDir()
		s := &server{data: filepath.Join(root, "data"), dimension: 384}
		enginetest.MountTmpfs(t, root, "mode=755")
		program, err := os.ReadFile(enginetest.Program(t, nil).Path)
		must(t, err)
		must(t, os.WriteFile(filepath.Join(root, "warm-server"), program, 0o755))
		must(t, os.Mkdir(s.data, 0o755))
		enginetest.MountTmpfs(t, s.data, "mode=2770")
		must(t, syscall.Mount("", root, "", syscall.MS_REMOUNT|syscall.MS_BIND|syscall.MS_RDONLY, ""))
		launch := func() {
			cmd := enginetest.Command(t, masterEnv, "--data-dir=/data")
			cmd.Path = "/warm-server"
			cmd.Dir = "/"
			cmd.SysProcAttr = arbitraryUser(root)
			s.Engine = enginetest.StartCommand(t, cmd)
		}

		launch()
		a := s.as("a")
		// This is enough for SQLite to want temporary files, when it scrubs and repacks.
		documents := generate(1000, func(i int) document {
			return s.document(fmt.Sprint(i), fmt.Sprintf("%4000d-is-%t", i, i%2 == 1), object{"odd": i%2 == 1})
		})
		a.ok(t, putBatch, documents)
		a.ok(t, search, object{"query": "true"})
		a.ok(t, deleteMany, object{"filter": object{"odd": true}})
		eventually(t, func() error { return s.checkScrubbed("a") })
		must(t, s.checkNoFileHas(t, "-is-true"))
		must(t, s.Stop(syscall.SIGTERM))
		s.expectNoErrorLogged(t)
		launch()
		a.expectContents(t, contents{}.put(generate(500, func(i int) document { return documents[2*i] })...))
		a.ok(t, erase+"a", nil)
		s.expectNoErrorLogged(t)
	})
}

// arbitraryUser runs a process as OpenShift does, with a large user id and group 0. Inside a user namespace that has
// only one user, that id is mapped to the current user.
func arbitraryUser(root string) *syscall.SysProcAttr {
	const id = 1000740000
	process := &syscall.SysProcAttr{Chroot: root}
	var start, outside, users int
	mapping, _ := os.ReadFile("/proc/self/uid_map")
	_, _ = fmt.Sscan(string(mapping), &start, &outside, &users)
	if users > id {
		process.Credential = &syscall.Credential{Uid: id, Gid: 0}
	} else {
		enginetest.MapUser(process, id)
	}
	return process
}
