package budget

import (
	"math"

	"golang.org/x/sys/unix"
)

// SystemLimit returns the machine's memory.
func SystemLimit() (int64, error) {
	bytes, err := unix.SysctlUint64("hw.memsize")
	return int64(bytes), err //nolint:gosec // no machine has 2^63 bytes
}

// CPULimit returns infinity, as there are no cgroups.
func CPULimit() float64 { return math.Inf(1) }
