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

// CPULimit returns how many cores' worth of time the process's cgroup allows, or infinity.
func CPULimit() float64 { return cgroupCores(os.DirFS("/")) }

func cgroupLimit(root fs.FS) int64 {
	limit := int64(math.MaxInt64)
	for _, group := range cgroups(root, "memory") {
		if numbers := readNumbers(root, group, "memory.max", "memory.limit_in_bytes"); len(numbers) == 1 {
			limit = min(limit, numbers[0])
		}
	}
	return limit
}

func cgroupCores(root fs.FS) float64 {
	limit := math.Inf(1)
	for _, group := range cgroups(root, "cpu") {
		if numbers := readNumbers(root, group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"); len(numbers) == 2 {
			limit = min(limit, float64(numbers[0])/float64(numbers[1]))
		}
	}
	return limit
}

// cgroups returns the directories of the process's group and of all above it. In a container the group's
// own may not exist, and its limit is then at the root.
func cgroups(root fs.FS, controller string) (directories []string) {
	memberships, _ := fs.ReadFile(root, "proc/self/cgroup") // with no cgroups there is no limit
	for line := range strings.Lines(string(memberships)) {
		_, line, _ = strings.Cut(strings.TrimSpace(line), ":")
		controllers, group, _ := strings.Cut(line, ":")
		mount := "sys/fs/cgroup"
		if slices.Contains(strings.Split(controllers, ","), controller) {
			mount = path.Join(mount, controller)
		} else if controllers != "" {
			continue
		}
		for at := path.Join(mount, path.Join("/", group)); strings.HasPrefix(at, mount); at = path.Dir(at) {
			directories = append(directories, at)
		}
	}
	return directories
}

// readNumbers takes the files of both versions of cgroups. It leaves out "max" and -1, which mean no limit.
func readNumbers(root fs.FS, group string, files ...string) (numbers []int64) {
	for _, file := range files {
		content, _ := fs.ReadFile(root, path.Join(group, file))
		for field := range strings.FieldsSeq(string(content)) {
			if number, err := strconv.ParseInt(field, 10, 64); err == nil && number > 0 {
				numbers = append(numbers, number)
			}
		}
	}
	return numbers
}
