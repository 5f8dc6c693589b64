package sqlite

import (
	"fmt"
	"sync/atomic"
	"syscall"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/spool"
	"crewmemory.dev/warm-operator/engine/store/sqlite/scrub"
)

// These give no figures, which would tell one tenant about the others.
var (
	errDiskFull = fmt.Errorf("%w: nothing was written; delete records, or grow the volume", record.ErrDiskFull)

	errDeleteTooLarge = fmt.Errorf("%w: nothing was deleted; delete %d records at a time, or grow the volume",
		record.ErrDiskFull, smallDelete)
)

// The reserve is the free space that writes must leave. It has two parts.
const (
	// The fixed part is an eighth of the volume, within these bounds. It holds a log and a step of scrubbing.
	minReserve = 8 << 20
	maxReserve = 128 << 20
	// The other part is enough to delete every record of every store.
	reservePerRecord = 48
)

// smallDelete is how many deletes are tried without a claim. They are the way out of a disk that something else
// has filled.
const smallDelete = 1000

// floor says how much of the reserve a claim must leave.
type floor int

const (
	// floorForWrites is the whole reserve.
	floorForWrites floor = iota
	// floorForEmptyBatches leaves out a quarter of the fixed part.
	floorForEmptyBatches
	// floorForLargeDeletes is only the room to scrub.
	floorForLargeDeletes
)

// bytesToWrite is the disk space for a record in the log and then in the file, for the pages
// of indexes that it touches, and for the zeros that overwrite what it replaces.
func bytesToWrite(oldSize, newSize int64) int64 { return 3*newSize + 2*scrub.PageBytes + 2*oldSize }

// disk refuses writes before the volume is full, since SQLite needs room to open a store or delete from it.
type disk struct {
	path string
	// claimed is how many bytes the writes that are under way may still take.
	claimed atomic.Int64
	// records counts the records of all stores.
	records atomic.Int64
	// spools hold data for slow clients, in space that writes may take back.
	spools *spool.Area
}

func (d *disk) addRecords(count int64) { d.records.Add(count) }

// freeAbove returns how many bytes are free above a floor.
func (d *disk) freeAbove(keep floor) (int64, error) {
	_, free, err := d.measure(keep)
	return free, err
}

// measure also returns the size of the volume.
func (d *disk) measure(keep floor) (total, free int64, _ error) {
	var volume syscall.Statfs_t
	if err := syscall.Statfs(d.path, &volume); err != nil {
		return 0, 0, err
	}
	inBytes := func(blocks uint64) int64 {
		return int64(blocks) * blockBytes(&volume) //nolint:gosec // no volume has 2^63 bytes
	}
	fixed := min(max(inBytes(volume.Blocks)/8, minReserve), maxReserve)
	forDeletes := d.records.Load() * reservePerRecord
	floors := [...]int64{
		floorForWrites:       fixed + forDeletes,
		floorForEmptyBatches: fixed*3/4 + forDeletes,
		floorForLargeDeletes: minReserve / 2,
	}
	return inBytes(volume.Blocks), inBytes(volume.Bavail) - floors[keep], nil
}

// claim sets bytes aside for a write, until release.
func (d *disk) claim(bytes int64, keep floor) error {
	free, err := d.freeAbove(keep)
	if err != nil {
		return err
	}
	if d.claimed.Add(bytes) > free {
		d.release(bytes)
		return errDiskFull
	}
	return nil
}

func (d *disk) release(bytes int64) { d.claimed.Add(-bytes) }

// check returns what a claim with floorForWrites would, and claims nothing.
func (d *disk) check(bytes int64) error {
	free, err := d.freeAbove(floorForWrites)
	if err == nil && d.claimed.Load()+bytes > free {
		return errDiskFull
	}
	return err
}

func (d *disk) hasRoom(bytes int64) bool { return d.check(bytes) == nil }
