package crewmemory

import (
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/controllers/keys"
	"crewmemory.dev/warm-operator/controllers/state"
)

// memo is what one reconcile of a CrewMemory leaves in memory for the next. It may be lost at any time.
// It needs no lock, because a CrewMemory has one reconcile at a time.
type memo struct {
	uid     types.UID
	history keys.History
	usage   usageSchedule
	engine  state.Engine
}

// restoreOrRemember fills in an engine whose state was deleted. Otherwise the keys file would be built for other
// capabilities until the engine is asked again.
func (m *memo) restoreOrRemember(engine *state.Engine) {
	if engine.Image == "" {
		engine.Image = m.engine.Image
		engine.Capabilities = m.engine.Capabilities
	}
	m.engine = *engine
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

func (m *memos) delete(name client.ObjectKey) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.byName, name)
}
