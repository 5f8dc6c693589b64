package sqlite

import (
	"fmt"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/spool"
)

// A snapshot keeps its store's log from being emptied, and so deleted text from being erased. These bound what a
// snapshot may cost while it waits for a client, which it does only if the volume has no room for a spool.
const (
	maxPinnedLogBytes = 64 << 20
	maxScrubDelay     = time.Hour
)

var errSlowReader = fmt.Errorf("%w: the client reads too slowly for a tenant that is being written, and the volume "+
	"has no room to hold the rest of its data; read faster, or grow the volume", record.ErrBusy)

// Spool implements store.Backend.
func (d *Directory) Spool(tenant string) *spool.Pipe {
	return d.disk.spools.NewPipe(tenant, func(waited time.Duration) error {
		state := d.catalog.dir(tenant).state
		log := state.files.logBytes()
		// The log stops while it has left the other tenants at least as much as it takes.
		isLogTooLong := log > maxPinnedLogBytes || (log > checkpointBytes && !d.disk.hasRoom(log))
		if isLogTooLong || (waited > maxScrubDelay && state.needsScrub.Load()) {
			return errSlowReader
		}
		return nil
	})
}
