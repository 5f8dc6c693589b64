//go:build privileged

package soak

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"crewmemory.dev/warm-operator/test/enginetest"
)

const blockBytes = 4096

// A volume is the directory of a small ext4. A tmpfs would not do, since its pages count against the cgroup.
type volume string

// newVolume is for InPrivateMounts. No blocks are kept for root, which the engine runs as.
func newVolume(t *testing.T, bytes int64) volume {
	image, directory := filepath.Join(t.TempDir(), "image"), t.TempDir()
	must(t, os.WriteFile(image, nil, 0o600))
	must(t, os.Truncate(image, bytes))
	for _, cmd := range []*exec.Cmd{
		exec.Command("mkfs.ext4", "-q", "-T", "default", "-m", "0", image),
		exec.Command("mount", "-n", "-o", "loop", image, directory),
	} {
		if _, err := enginetest.Output(cmd); err != nil {
			t.Fatalf("the soak needs mkfs.ext4, and the right to mount a loop device: %v", err)
		}
	}
	t.Cleanup(func() { must(t, syscall.Unmount(directory, syscall.MNT_DETACH)) })
	return volume(directory)
}

func (v volume) data() string   { return filepath.Join(string(v), "data") }
func (v volume) filler() string { return filepath.Join(string(v), "filler") }

// fill takes every free block for a file that is not the engine's.
func (v volume) fill(t *testing.T) {
	file, err := os.OpenFile(v.filler(), os.O_CREATE|os.O_WRONLY, 0o600)
	must(t, err)
	defer file.Close()
	for step := int64(16 << 20); step >= blockBytes; {
		info, err := file.Stat()
		must(t, err)
		err = syscall.Fallocate(int(file.Fd()), 0, info.Size(), step)
		if errors.Is(err, syscall.ENOSPC) {
			step /= 8
		} else if !errors.Is(err, syscall.EINTR) {
			must(t, err)
		}
	}
}

func (v volume) empty(t *testing.T) { must(t, os.RemoveAll(v.filler())) }

// used includes files that are open and have no name.
func (v volume) used() (bytes, files int64, err error) {
	var stats syscall.Statfs_t
	err = syscall.Statfs(string(v), &stats)
	return int64(stats.Blocks-stats.Bfree) * blockBytes, int64(stats.Files - stats.Ffree), err
}
