//go:build privileged

package soak

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"crewmemory.dev/warm-operator/test/enginetest"
)

// A cgroupVersion names the files and counters of the memory controller.
type cgroupVersion struct {
	mount, limitFile, eventsFile, anonymousCounter string
	// withoutSwap returns the settings that turn swap off. A kernel without swap lacks their files.
	withoutSwap func(limit string) map[string]string
	// canHoldChild reports whether a group that is made in a directory gets the controller.
	canHoldChild func(directory string) bool
}

var (
	cgroupV1 = cgroupVersion{
		mount: "/sys/fs/cgroup/memory", limitFile: "memory.limit_in_bytes",
		eventsFile: "memory.oom_control", anonymousCounter: "rss",
		withoutSwap: func(limit string) map[string]string {
			return map[string]string{"memory.memsw.limit_in_bytes": limit, "memory.swappiness": "0"}
		},
		canHoldChild: func(directory string) bool {
			_, err := os.Stat(directory)
			return err == nil
		},
	}
	cgroupV2 = cgroupVersion{
		mount: "/sys/fs/cgroup", limitFile: "memory.max",
		eventsFile: "memory.events", anonymousCounter: "anon",
		withoutSwap: func(string) map[string]string { return map[string]string{"memory.swap.max": "0"} },
		// Only the root can both hold processes and pass a controller on, so this is seldom the test's own group.
		canHoldChild: func(directory string) bool {
			controllers, _ := os.ReadFile(filepath.Join(directory, "cgroup.subtree_control"))
			return slices.Contains(strings.Fields(string(controllers)), "memory")
		},
	}
)

// A cgroup limits the engine's memory, as a pod's does.
type cgroup struct {
	version   cgroupVersion
	directory string
}

// newCgroup makes one as near below the test's own as it can, and removes it when the test ends.
func newCgroup(t *testing.T, limitBytes int64) cgroup {
	version, parent := ownCgroup(t)
	for ; !version.canHoldChild(parent); parent = filepath.Dir(parent) {
		if parent == version.mount {
			t.Fatalf("no cgroup in %s passes the memory controller on; run the soak outside a container", parent)
		}
	}
	directory, err := os.MkdirTemp(parent, "warm-soak-")
	if err != nil {
		t.Fatalf("the soak needs the right to make a cgroup; run it as root, outside a container: %v", err)
	}
	t.Cleanup(func() { enginetest.Eventually(t, func() error { return os.Remove(directory) }) })
	c, limit := cgroup{version, directory}, fmt.Sprint(limitBytes)
	must(t, os.WriteFile(c.path(version.limitFile), []byte(limit), 0))
	for file, value := range version.withoutSwap(limit) {
		if _, err := os.Stat(c.path(file)); !errors.Is(err, fs.ErrNotExist) {
			must(t, os.WriteFile(c.path(file), []byte(value), 0))
		}
	}
	return c
}

func ownCgroup(t *testing.T) (version cgroupVersion, directory string) {
	memberships, err := os.ReadFile("/proc/self/cgroup")
	must(t, err)
	directory = cgroupV2.mount
	for line := range strings.Lines(string(memberships)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		controllers, group := fields[1], filepath.Join("/", fields[2])
		if slices.Contains(strings.Split(controllers, ","), "memory") {
			return cgroupV1, filepath.Join(cgroupV1.mount, group)
		}
		if controllers == "" {
			directory = filepath.Join(cgroupV2.mount, group)
		}
	}
	return cgroupV2, directory
}

func (c cgroup) path(file string) string { return filepath.Join(c.directory, file) }

// confine has a command join the group before it runs, so that the engine finds the limit when it starts.
func (c cgroup) confine(cmd *exec.Cmd) {
	cmd.Args = append([]string{"sh", "-c", `echo $$ >"$0" && exec "$@"`, c.path("cgroup.procs")}, cmd.Args...)
	cmd.Path = "/bin/sh"
}

func (c cgroup) oomKills() (int64, error) { return c.counter(c.version.eventsFile, "oom_kill") }

func (c cgroup) anonymousBytes() (int64, error) {
	return c.counter("memory.stat", c.version.anonymousCounter)
}

func (c cgroup) counter(file, name string) (int64, error) {
	content, err := os.ReadFile(c.path(file))
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(string(content)) {
		if value, isFound := strings.CutPrefix(line, name+" "); isFound {
			return strconv.ParseInt(strings.TrimSpace(value), 10, 64)
		}
	}
	return 0, fmt.Errorf("%s has no %s", c.path(file), name)
}
