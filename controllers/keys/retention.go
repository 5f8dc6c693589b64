package keys

import (
	"encoding/json"

	"k8s.io/apimachinery/pkg/util/intstr"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/internal/crewlayout"
)

// crewMemories tells the engine, which knows nothing of CrewAI, which documents can expire and when each was last
// used. It is the entry for all tenants, because a copy for each would not fit in the file.
var crewMemories = func() auth.Retention {
	selected, _ := json.Marshal(crewlayout.OfKind(crewlayout.Memory)) // strings and booleans cannot fail
	return auth.Retention{TimeKey: crewlayout.LastAccessedKey, Filter: selected}
}()

func (t Tenant) retention() auth.Retention {
	wanted := t.Spec.Retention
	retention := auth.Retention{History: durationOf(wanted.History), UnusedFor: durationOf(wanted.UnusedFor)}
	if retention.KeepUnused() == 0 {
		retention.UnusedFor = nil // that is the default, which any engine can do
	}
	return retention
}

func isSet(retention auth.Retention) bool {
	return retention.History != nil || retention.UnusedFor != nil
}

// durationOf returns nil for a field that is left out. The API server admits no value that cannot be parsed.
func durationOf(field *intstr.IntOrString) *auth.Duration {
	if field == nil {
		return nil
	}
	duration, err := auth.ParseDuration(field.String())
	if err != nil {
		return nil
	}
	return &duration
}
