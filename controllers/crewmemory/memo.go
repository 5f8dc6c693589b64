package crewmemory

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/keys"
	"crewmemory.dev/warm-operator/controllers/probe"
	"crewmemory.dev/warm-operator/controllers/room"
	"crewmemory.dev/warm-operator/controllers/state"
)

// memo is what one reconcile of a CrewMemory leaves in memory for the next. It may be lost at any time.
// It needs no lock, because a CrewMemory has one reconcile at a time.
type memo struct {
	uid       types.UID
	history   keys.History
	usage     usageSchedule
	thrashing room.Thrashing
	// state is the last that was read, with the changes made since.
	state *state.State
	// target is the engine as it was last probed.
	target probe.Target
	// isStorageChecked is true if the engine has listed its stores since its last outage.
	isStorageChecked bool
	// digest is that of the records as the engine last described them, or empty if they may have changed unseen.
	digest string
}

// noteUsage remembers what a probe has shown of the storage.
func (m *memo) noteUsage(crew *v1alpha1.CrewMemory, engine probe.Result) {
	m.isStorageChecked = engine.Outage == nil && (m.isStorageChecked || engine.Usage != nil)
	switch {
	case engine.Last != nil:
		m.digest = engine.Last.Digest
	case !crew.IsHibernated():
		// It is wanted only at hibernation, and an earlier one says nothing of the last minute.
		m.digest = ""
	}
}

// restoreOrRemember fills in a state that was deleted. Otherwise a loss would be forgotten, and the keys file would be
// built for other capabilities until the engine is asked again.
func (m *memo) restoreOrRemember(ctx context.Context, saved *state.State) error {
	if m.state != nil && saved.Engine.Image == "" {
		saved.Engine.Image = m.state.Engine.Image
		saved.Engine.Capabilities = m.state.Engine.Capabilities
	}
	if m.state != nil && !saved.Exists() && saved.IsWritable() {
		if err := saved.SaveInventory(ctx, m.state.Inventory); err != nil {
			return err
		}
	}
	m.state = saved
	return nil
}

// memos holds the memo of each CrewMemory. The zero value is empty.
type memos struct {
	mu     sync.Mutex
	byName map[client.ObjectKey]*memo
}

// get returns an empty memo for a CrewMemory that is new, or has been recreated.
func (m *memos) get(crew client.Object) *memo {
	m.mu.Lock()
	defer m.mu.Unlock()
	name := client.ObjectKeyFromObject(crew)
	if known := m.byName[name]; known != nil && known.uid == crew.GetUID() {
		return known
	}
	if m.byName == nil {
		m.byName = map[client.ObjectKey]*memo{}
	}
	m.byName[name] = &memo{uid: crew.GetUID()}
	return m.byName[name]
}

// take removes a memo, and returns it or nil.
func (m *memos) take(name client.ObjectKey) *memo {
	m.mu.Lock()
	defer m.mu.Unlock()
	taken := m.byName[name]
	delete(m.byName, name)
	return taken
}
