package budget

import (
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// SystemLimit returns the machine's memory, or the limit of the process's cgroup if that is less.
func SystemLimit() (int64, error) {
	var machine unix.Sysinfo_t
	err := unix.Sysinfo(&machine)
	total := int64(machine.Totalram) * int64(machine.Unit) //nolint:gosec // no machine has 2^63 bytes
	return min(total, cgroupLimit(os.DirFS("/"))), err
}

// cgroupLimit tries the group and all above it. In a container the group's own path may not
// exist, and its limit is then at the root.
func cgroupLimit(root fs.FS) int64 {
	limit := int64(math.MaxInt64)
	memberships, _ := fs.ReadFile(root, "proc/self/cgroup") // with no cgroups there is no limit
	for line := range strings.Lines(string(memberships)) {
		_, line, _ = strings.Cut(strings.TrimSpace(line), ":")
		controllers, group, _ := strings.Cut(line, ":")
		mount, file := "sys/fs/cgroup", "memory.max"
		if slices.Contains(strings.Split(controllers, ","), "memory") {
			mount, file = "sys/fs/cgroup/memory", "memory.limit_in_bytes"
		} else if controllers != "" {
			continue
		}
		for at := path.Join(mount, path.Join("/", group)); strings.HasPrefix(at, mount); at = path.Dir(at) {
			content, _ := fs.ReadFile(root, path.Join(at, file))
			if bytes, err := strconv.ParseInt(strings.TrimSpace(string(content)), 10, 64); err == nil {
				limit = min(limit, bytes)
			}
		}
	}
	return limit
}
