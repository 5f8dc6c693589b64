package tenant

import (
	"fmt"
	"sync/atomic"

	"crewmemory.dev/warm-operator/engine/record"
)

// Owner is what an open tenant may ask of its registry. No method waits.
type Owner interface {
	// BeginClose keeps new requests from the tenant, and closes it after its last one.
	BeginClose()
	// MakeRoom starts to close other tenants, so that this many more bytes will fit.
	MakeRoom(bytes int64)
	// Refuse records that the tenant's store is damaged.
	Refuse(cause error)
}

// A lifecycle is how the parts of an open tenant bring it to an end.
type lifecycle struct {
	owner       Owner
	needsReopen atomic.Bool
}

// reopen is for a step that cannot succeed on this open tenant, but could on a newly loaded one. It
// begins to close the tenant, and returns an error for the step to fail with. Nothing tests for that error.
func (l *lifecycle) reopen(reason string) error {
	l.needsReopen.Store(true)
	l.owner.BeginClose()
	return fmt.Errorf("%w: the tenant must be loaded again, as %s", record.ErrBusy, reason)
}
