package engine

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"crewmemory.dev/warm-operator/test/enginetest"
)

func TestO14ASlowLoadFailsNoProbeAndGivesNoPartialResult(t *testing.T) {
	t.Parallel()
	s := start(t, 16)
	slow, other := s.as("slow"), s.as("other")
	documents := times(5000, func(i int) document { return s.document(fmt.Sprint(i), "", object{}) })
	for batch := range slices.Chunk(documents, 1000) {
		slow.ok(t, putBatch, batch)
	}
	other.ok(t, putOne, documents[0])
	must(t, s.Stop(syscall.SIGTERM))

	// A lease on the store blocks whoever opens it, for as long as the test likes.
	store, err := os.Open(s.storePath("slow"))
	must(t, err)
	defer store.Close()
	_, err = unix.FcntlInt(store.Fd(), unix.F_SETLEASE, unix.F_WRLCK)
	must(t, err)
	s.start(t)
	answers := make(chan error, 1000)
	ask := func() {
		if r, err := slow.send(count, object{}); r.Status != http.StatusServiceUnavailable && r.Count != len(documents) {
			answers <- errors.Join(err, fmt.Errorf("counted %d of %d documents", r.Count, len(documents)))
			return
		}
		answers <- nil
	}
	look := func() { answers <- slow.finds(documents[len(documents)-1]) }
	go look()
	eventually(t, func() error {
		if lease, err := unix.FcntlInt(store.Fd(), unix.F_GETLEASE, 0); err != nil || lease == unix.F_WRLCK {
			return errors.Join(err, errors.New("the load has not begun"))
		}
		return nil
	})
	const rounds = 20
	for round := range rounds {
		// The later rounds meet the load while it runs.
		if round == rounds/4 {
			must(t, store.Close())
		}
		go ask()
		go look()
		other.ok(t, "GET /healthz", nil)
		other.ok(t, "GET /readyz", nil)
		must(t, other.finds(documents[0]))
	}
	for range 1 + 2*rounds {
		must(t, <-answers)
	}
}

func TestO13AnArbitraryUserNeedsOnlyAGroupWritableVolume(t *testing.T) {
	t.Parallel()
	enginetest.InPrivateMounts(t, func() {
		// As in an image built from scratch: no /etc, /tmp or home, and nothing writable but the volume.
		root := t.TempDir()
		s := &server{data: filepath.Join(root, "data"), dimension: 384}
		enginetest.MountTmpfs(t, root, "mode=755")
		program, err := os.ReadFile(enginetest.Program(t, nil).Path)
		must(t, errors.Join(err, os.WriteFile(filepath.Join(root, "warm-server"), program, 0o755), os.Mkdir(s.data, 0o755)))
		enginetest.MountTmpfs(t, s.data, "mode=2770")
		must(t, syscall.Mount("", root, "", syscall.MS_REMOUNT|syscall.MS_BIND|syscall.MS_RDONLY, ""))
		launch := func() {
			cmd := enginetest.Command(t, masterEnv, "--data-dir=/data")
			cmd.Path, cmd.Dir, cmd.SysProcAttr = "/warm-server", "/", arbitraryUser(root)
			s.Engine = enginetest.StartCommand(t, cmd)
		}

		launch()
		a := s.as("a")
		// This is enough for SQLite to want temporary files, when it scrubs and repacks.
		documents := times(1000, func(i int) document {
			return s.document(fmt.Sprint(i), fmt.Sprintf("%4000d-is-%t", i, i%2 == 1), object{"odd": i%2 == 1})
		})
		a.ok(t, putBatch, documents)
		a.ok(t, search, object{"query": "true"})
		a.ok(t, deleteMany, object{"filter": object{"odd": true}})
		eventually(t, func() error { return s.isTidy("a") })
		must(t, s.lacks(t, "-is-true"))
		must(t, s.Stop(syscall.SIGTERM))
		s.loggedNoError(t)
		launch()
		a.holds(t, contents{}.put(times(500, func(i int) document { return documents[2*i] })...))
		a.ok(t, erase+"a", nil)
		s.loggedNoError(t)
	})
}

// arbitraryUser is as OpenShift picks one. Where there are no other users, it is another name for this one.
func arbitraryUser(root string) *syscall.SysProcAttr {
	const id = 1000740000
	process := &syscall.SysProcAttr{Chroot: root}
	var start, outside, users int
	mapping, _ := os.ReadFile("/proc/self/uid_map")
	if _, _ = fmt.Sscan(string(mapping), &start, &outside, &users); users > id {
		process.Credential = &syscall.Credential{Uid: id, Gid: 0}
	} else {
		enginetest.MapUser(process, id)
	}
	return process
}
