package sqlite

import (
	"fmt"
	"sync/atomic"
	"syscall"

	"crewmemory.dev/warm-operator/engine/record"
)

// These give no figures, which would tell one tenant about the others.
var (
	errDiskFull       = fmt.Errorf("%w: nothing was written; delete records, or grow the volume", record.ErrDiskFull)
	errDeleteTooLarge = fmt.Errorf("%w: nothing was deleted; delete %d records at a time, or grow the volume", record.ErrDiskFull, smallDelete)
)

// The reserve is an eighth of the volume within these bounds, which hold a log and a
// step of scrubbing, and enough on top to delete every record of every store.
const (
	leastReserve     = 8 << 20
	mostReserve      = 128 << 20
	reservePerRecord = 48
	// smallDelete is always tried, as it is the way out of a disk that something else has filled.
	smallDelete = 1000
)

// A floor says how much of the reserve a claim must leave.
type floor int

const (
	wholeReserve floor = iota
	mostOfReserve
	roomToScrub
)

// disk refuses writes before the volume is full, since SQLite needs room to open a store or delete from it.
type disk struct {
	path string
	// claimed is what writes under way may yet take, and records the number in all stores.
	claimed, records atomic.Int64
}

// above returns how much is free above a floor.
func (d *disk) above(keep floor) (int64, error) {
	var volume syscall.Statfs_t
	if err := syscall.Statfs(d.path, &volume); err != nil {
		return 0, err
	}
	inBytes := func(blocks uint64) int64 { return int64(blocks) * blockBytes(&volume) } //nolint:gosec // no volume has 2^63 bytes
	fixed, forDeletes := min(max(inBytes(volume.Blocks)/8, leastReserve), mostReserve), d.records.Load()*reservePerRecord
	floors := [...]int64{wholeReserve: fixed + forDeletes, mostOfReserve: fixed*3/4 + forDeletes, roomToScrub: leastReserve / 2}
	return inBytes(volume.Bavail) - floors[keep], nil
}

func (d *disk) claim(bytes int64, keep floor) error {
	free, err := d.above(keep)
	if err != nil {
		return err
	}
	if d.claimed.Add(bytes) > free {
		d.release(bytes)
		return errDiskFull
	}
	return nil
}

// check returns what a claim that leaves the whole reserve would.
func (d *disk) check(bytes int64) error {
	free, err := d.above(wholeReserve)
	if err == nil && d.claimed.Load()+bytes > free {
		return errDiskFull
	}
	return err
}

func (d *disk) hasRoom(bytes int64) bool { return d.check(bytes) == nil }

func (d *disk) release(bytes int64) { d.claimed.Add(-bytes) }
