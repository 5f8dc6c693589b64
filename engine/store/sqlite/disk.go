package sqlite

import (
	"fmt"
	"sync/atomic"
	"syscall"

	"crewmemory.dev/warm-operator/engine/record"
)

// errDiskFull gives no figures, which would tell one tenant about the others.
var errDiskFull = fmt.Errorf("%w: nothing was written; delete records, or grow the volume", record.ErrDiskFull)

// The reserve is an eighth of the volume within these bounds, which hold a log and a
// step of scrubbing, and enough on top to delete every record of the store that is writing.
const (
	leastReserve     = 8 << 20
	mostReserve      = 128 << 20
	reservePerRecord = 48
)

// A share is the divisor of the reserve that a claim must leave.
type share int64

const (
	wholeReserve share = 1
	halfReserve  share = 2
)

// disk refuses writes before the volume is full, since SQLite needs room to open a store or delete from it.
type disk struct {
	path string
	// claimed is what writes under way may yet take.
	claimed atomic.Int64
}

func (d *disk) claim(bytes int64, keep share, records int64) error {
	var volume syscall.Statfs_t
	if err := syscall.Statfs(d.path, &volume); err != nil {
		return err
	}
	inBytes := func(blocks uint64) int64 { return int64(blocks) * blockBytes(&volume) } //nolint:gosec // no volume has 2^63 bytes
	reserve := min(max(inBytes(volume.Blocks)/8, leastReserve), mostReserve) + records*reservePerRecord
	if inBytes(volume.Bavail)-d.claimed.Add(bytes) < reserve/int64(keep) {
		d.release(bytes)
		return errDiskFull
	}
	return nil
}

func (d *disk) release(bytes int64) { d.claimed.Add(-bytes) }
