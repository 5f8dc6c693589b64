package capability

import (
	"strings"
	"testing"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/kube"
	"crewmemory.dev/warm-operator/engine/wire"
)

func TestAFieldIsRefusedOnlyByAnEngineThatIsKnownToLackIt(t *testing.T) {
	future := Requirement{"future", "future"}
	for name, c := range map[string]struct {
		engine  Set
		refused string
	}{
		"one that has not answered": {Set{}, ""},
		"version 0.2.0":             {Listed("crew", nil), "future"},
		"this version":              {Listed("crew", wire.Capabilities()), "future"},
		"one that lists a few": {
			Listed("crew", []wire.Capability{"future", wire.CapabilityErasure, wire.CapabilityOwnKeys}),
			"quota monitoring backup",
		},
	} {
		var refused []string
		for _, requirement := range []Requirement{Quota, OwnKey, Erasure, Monitoring, Backup, future} {
			cause := kube.Cause(c.engine.Check(requirement))
			if cause.Reason == v1alpha1.ReasonEngineOutdated && strings.Contains(cause.Message, requirement.Field) {
				refused = append(refused, requirement.Field)
			}
		}
		if got := strings.Join(refused, " "); got != c.refused {
			t.Errorf("%s refuses %q, want %q", name, got, c.refused)
		}
	}
}

func TestANewerFieldWaitsUntilTheEngineHasAnswered(t *testing.T) {
	if err := (Set{}).Check(Quota); err != nil {
		t.Errorf("a field that every supported engine has: %v", err)
	}
	cause := kube.Cause(Set{}.Check(Requirement{"newer", wire.CapabilityLongText}))
	if cause.Condition != v1alpha1.ConditionReconciling || !strings.Contains(cause.Message, "newer") {
		t.Errorf("a field that 0.2.0 lacks: %+v", cause)
	}
}
