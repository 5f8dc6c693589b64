package sqlite

import (
	"errors"

	"crewmemory.dev/warm-operator/engine/record"
)

// account is one tenant's use of the disk: its store, its drafts, its replaced stores and its claims.
//
// A tenant's writes must leave free an eighth of what it holds, beyond the reserve. So a tenant that fills the volume
// is refused while every smaller one can still write, and so is the next one that tries. A tenant that is alone need
// leave nothing. For a newcomer to find room even then, tenants that have company may use a part of the reserve.
type account struct {
	disk          *disk
	held, claimed int64
}

// update replaces one store's footprint.
func (a *account) update(store *footprint, next footprint) {
	d := a.disk
	d.mu.Lock()
	defer d.mu.Unlock()
	if a.held > 0 {
		d.holders--
	}
	a.held += next.held - store.held
	if a.held > 0 {
		d.holders++
	}
	d.stores.held += next.held - store.held
	d.stores.owed += next.owed - store.owed
	d.stores.reserved += next.reserved - store.reserved
	d.stores.history += next.history - store.history
	*store = next
}

// roomLocked returns the most that a claim may be. It is negative if the floor has been passed.
func (a *account) roomLocked(keep floor) (int64, error) {
	const share = 8
	d := a.disk
	found, err := measureVolume(d.path)
	if err != nil {
		return 0, err
	}
	room := found.free - d.stores.owed - d.claimed
	switch keep {
	case floorForSmallDeletes:
		return room, nil
	case floorForLargeDeletes:
		return room - 4*commitBytes, nil
	case floorForTouches:
		room += found.fixedReserve() / 16
	case floorForCompaction:
		room += found.fixedReserve() / 8
	}
	room -= found.fixedReserve() + d.stores.reserved - d.ballast
	if a.held == d.stores.held {
		return room, nil
	}
	average := d.stores.held / d.holders
	room += min(average/share, found.fixedReserve()/4) - (a.held+a.claimed)/share
	// The claim too adds to what the tenant holds.
	return min(room, room*share/(share+1)), nil
}

// room is 0 if the volume cannot be measured.
func (a *account) room(keep floor) int64 {
	a.disk.mu.Lock()
	defer a.disk.mu.Unlock()
	room, _ := a.roomLocked(keep)
	return room
}

func (a *account) checkLocked(bytes int64, keep floor) error {
	room, err := a.roomLocked(keep)
	if err == nil && bytes > room {
		return shortage(bytes - room)
	}
	return err
}

// claim sets bytes aside for a write, until release.
func (a *account) claim(bytes int64, keep floor) error {
	a.disk.mu.Lock()
	defer a.disk.mu.Unlock()
	if err := a.checkLocked(bytes, keep); err != nil {
		return err
	}
	a.claimed += bytes
	a.disk.claimed += bytes
	return nil
}

func (a *account) release(bytes int64) {
	a.disk.mu.Lock()
	defer a.disk.mu.Unlock()
	a.claimed -= bytes
	a.disk.claimed -= bytes
}

// check returns what a claim with floorForWrites would, and claims nothing.
func (a *account) check(bytes int64) error {
	a.disk.mu.Lock()
	defer a.disk.mu.Unlock()
	return a.checkLocked(bytes, floorForWrites)
}

func (a *account) hasRoom(bytes int64) bool { return a.check(bytes) == nil }

// mayEvict reports whether the tenant's writes may take the space of an owner's spools. Whoever holds more gives way,
// so a tenant that fills the volume cuts no smaller tenant's export.
func (a *account) mayEvict(owner string) bool {
	other := a.disk.peek(owner)
	a.disk.mu.Lock()
	defer a.disk.mu.Unlock()
	return other.held >= a.held
}

// evictable is how many bytes of spools and of history the tenant's writes may take.
func (a *account) evictable() int64 {
	spools := a.disk.spools.Bytes(a.mayEvict)
	a.disk.mu.Lock()
	defer a.disk.mu.Unlock()
	return spools + a.disk.stores.history
}

// withEviction runs a write. If the disk is full, and spools have what it lacks, it takes that and runs it again.
func (a *account) withEviction(write func() error) error {
	for {
		err := write()
		lacking, _ := errors.AsType[shortage](err)
		if !errors.Is(err, record.ErrDiskFull) || !a.disk.spools.Evict(a.mayEvict, max(1, int64(lacking))) {
			return err
		}
	}
}

// overdraftLimit is how much of the reserve one store's deletes may take before its log must be emptied.
func (a *account) overdraftLimit() int64 {
	found, _ := measureVolume(a.disk.path)
	return found.fixedReserve() / 8
}
