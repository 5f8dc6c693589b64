package sqlite

import (
	"fmt"
	"math"
	"sync"
	"syscall"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/spool"
	"crewmemory.dev/warm-operator/engine/store/sqlite/scrub"
)

// These give no figures, which would tell one tenant about the others.
var (
	errDiskFull = fmt.Errorf("%w: nothing was written; delete records, or grow the volume; "+
		"deleted records free their space once any export of the tenant has ended", record.ErrDiskFull)

	errDeleteTooLarge = fmt.Errorf("%w: nothing was deleted; delete %d records at a time, or grow the volume",
		record.ErrDiskFull, smallDelete)

	errLogInUse = fmt.Errorf("%w: nothing was deleted; try again once the tenant's export has ended",
		record.ErrDiskFull)
)

// shortage is errDiskFull for a claim that lacked this many bytes. Its message does not give them.
type shortage int64

func (shortage) Error() string { return errDiskFull.Error() }
func (shortage) Unwrap() error { return errDiskFull }

// The reserve is the free space that writes must leave. It has three parts.
const (
	// The fixed part is an eighth of the volume, within these bounds. It holds a log and a step of scrubbing.
	minReserve = 8 << 20
	maxReserve = 128 << 20
	// The second part is enough to delete every record of every store.
	reservePerRecord = 48
	// The third is enough to open every closed store, which makes an index of its log.
	logIndexBytes = 32 << 10
)

const (
	// commitBytes is the log that even the smallest commit may write: a page of each table and index.
	commitBytes = 10 * scrub.PageBytes
	// smallDelete is how many records a delete may have and still use the very last of the disk.
	smallDelete = 1000
)

// floor says how much of the reserve a claim must leave.
type floor int

const (
	// floorForWrites is the whole reserve, and the room that is kept for smaller tenants.
	floorForWrites floor = iota
	// floorForTouches leaves out a sixteenth of the fixed part, so that a tenant whose writes are refused still
	// knows which records are in use. floorForCompaction leaves out an eighth, since that gives the room back.
	floorForTouches
	floorForCompaction
	// floorForLargeDeletes is only the room for the smallest step of scrubbing.
	floorForLargeDeletes
	// floorForSmallDeletes is nothing.
	floorForSmallDeletes
)

// bytesToWrite is the disk space for a record in the log and then in the file, for the pages
// of indexes that it touches, and for the zeros that overwrite what it replaces.
func bytesToWrite(oldSize, newSize int64) int64 { return 3*newSize + 2*scrub.PageBytes + 2*oldSize }

// footprint is what one store, or all of them, take of the disk and have yet to take.
type footprint struct {
	// held is the size of the files, and what is owed.
	held int64
	// owed is how much the file will grow when its log is moved into it. No claim may use that space.
	owed int64
	// reserved is the store's part of the reserve.
	reserved int64
	// history is the part of held that gives way to writes.
	history int64
}

// volume is what the file system says of itself.
type volume struct {
	total, free int64
	freeInodes  uint64
}

func (v volume) fixedReserve() int64 { return min(max(v.total/8, minReserve), maxReserve) }

// disk refuses writes before the volume is full, since SQLite needs room to open a store or delete from it.
type disk struct {
	path string
	// spools hold data for slow clients, in space that writes may take back: see account.mayEvict.
	spools *spool.Area

	// mu guards the fields below, and those of every account. The volume is measured under it, so that no
	// claim or debt can be settled between that and the reading of these counts.
	mu       sync.Mutex
	accounts map[string]*account
	stores   footprint
	// claimed is how many bytes the writes that are under way may still take.
	claimed int64
	// holders counts the accounts that hold anything.
	holders int64
	ballast int64
}

func newDisk(path string) *disk {
	d := &disk{path: path, accounts: map[string]*account{}}
	d.spools = spool.NewArea(path, d.hasRoom)
	return d
}

// hasRoom reports whether every tenant could still write, with this much less of the disk.
func (d *disk) hasRoom(bytes int64) bool { return d.largest().hasRoom(bytes) }

func measureVolume(path string) (volume, error) {
	var found syscall.Statfs_t
	if err := syscall.Statfs(path, &found); err != nil {
		return volume{}, err
	}
	inBytes := func(blocks uint64) int64 {
		return int64(blocks) * blockBytes(&found) //nolint:gosec // no volume has 2^63 bytes
	}
	if found.Files == 0 {
		found.Ffree = math.MaxUint64 // the file system has no fixed number of them
	}
	return volume{inBytes(found.Blocks), inBytes(found.Bavail), found.Ffree}, nil
}

func (d *disk) setBallast(bytes int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.ballast = bytes
}

// accountOf keeps the account that it returns. To ask about a tenant that may have nothing, use peek.
func (d *disk) accountOf(tenant string) *account {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.accounts[tenant] == nil {
		d.accounts[tenant] = &account{disk: d}
	}
	return d.accounts[tenant]
}

func (d *disk) peek(tenant string) *account {
	d.mu.Lock()
	defer d.mu.Unlock()
	if found := d.accounts[tenant]; found != nil {
		return found
	}
	return &account{disk: d}
}

// largest returns the account that is the first to be refused.
func (d *disk) largest() *account {
	d.mu.Lock()
	defer d.mu.Unlock()
	largest := &account{disk: d}
	for _, each := range d.accounts {
		if each.held > largest.held {
			largest = each
		}
	}
	return largest
}
