//go:build privileged

package enginetest

import (
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

const privateVariable = "ENGINETEST_PRIVATE_MOUNTS"

// InPrivateMounts runs the rest of a test in a new process with a mount namespace of its own, so
// that nothing stays mounted however the test ends. Unless the user is root, the process also gets
// a user namespace, in which it is root and there is no other user.
func InPrivateMounts(t *testing.T, rest func()) {
	t.Helper()
	if os.Getenv(privateVariable) != "" {
		rest()
		return
	}
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run="+pattern)
	cmd.Env = append(os.Environ(), privateVariable+"=1", binaryVariable+"="+binary)
	// With Unshareflags, Go also stops mounts from propagating back.
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	if os.Getuid() != 0 {
		MapUser(cmd.SysProcAttr, 0)
	}
	var output strings.Builder
	cmd.Stdout = io.MultiWriter(&output, t.Output()) // so that a long test shows its progress
	cmd.Stderr = cmd.Stdout
	err := cmd.Run()
	if cmd.Process == nil {
		t.Fatalf("this test needs root, or unprivileged user namespaces: %v", err)
	}
	if err != nil || !strings.Contains(output.String(), "--- PASS: "+t.Name()) {
		t.Fatalf("the test did not pass in its own process: %v", err)
	}
}

// MapUser gives a process a user namespace in which the current user and group have this id.
func MapUser(process *syscall.SysProcAttr, id int) {
	process.Cloneflags |= syscall.CLONE_NEWUSER
	process.UidMappings = []syscall.SysProcIDMap{{ContainerID: id, HostID: os.Getuid(), Size: 1}}
	process.GidMappings = []syscall.SysProcIDMap{{ContainerID: id, HostID: os.Getgid(), Size: 1}}
}

// MountTmpfs mounts an empty file system on a directory until the test ends. It is for InPrivateMounts.
func MountTmpfs(t testing.TB, directory, options string) {
	t.Helper()
	Must(t, syscall.Mount("tmpfs", directory, "tmpfs", 0, options))
	t.Cleanup(func() { Must(t, syscall.Unmount(directory, syscall.MNT_DETACH)) })
}
