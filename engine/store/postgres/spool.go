package postgres

import (
	"fmt"
	"os"
	"syscall"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/spool"
)

// These bound how long a snapshot waits for its client in all, which it does only if there is no room for a spool.
const (
	// maxSnapshotWait is for the dead rows, of any tenant, that the database cannot remove meanwhile.
	maxSnapshotWait = 3 * time.Minute
	// maxContendedWait applies while another scan, such as a tenant's load, waits for a connection.
	maxContendedWait = 2 * time.Second
)

var errSlowReader = fmt.Errorf("%w: the client reads too slowly, and the server's temporary directory has no room "+
	"to hold the rest of its data; read faster, or give the server a larger one on disk", record.ErrBusy)

// newSpoolArea uses the temporary directory, but not if that is in memory, where no budget would cover it.
// It leaves a sixth of the disk free, because a node evicts pods when about that much is left.
func newSpoolArea() *spool.Area {
	const tmpfsMagic = 0x01021994
	dir := os.TempDir()
	return spool.NewArea(dir, func(bytes int64) bool {
		var volume syscall.Statfs_t
		if err := syscall.Statfs(dir, &volume); err != nil || volume.Type == tmpfsMagic {
			return false
		}
		return (float64(volume.Bavail)-float64(volume.Blocks)/6)*float64(volume.Bsize) >= float64(bytes)
	})
}

// Spool implements store.Backend.
func (d *Database) Spool(tenant string) *spool.Pipe {
	return d.spools.NewPipe(tenant, func(waited time.Duration) error {
		isContended := d.client.pool.shares.waitingScans.Load() > 0
		if waited > maxSnapshotWait || (isContended && waited > maxContendedWait) {
			return errSlowReader
		}
		return nil
	})
}
