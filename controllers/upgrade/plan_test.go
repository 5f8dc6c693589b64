package upgrade

import (
	"testing"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/state"
)

func TestWhichImageAnEngineRunsAndIsOffered(t *testing.T) {
	const older, newer, newest = "w:0.2.0", "w:0.10.0", "w:1.0.0"
	for name, c := range map[string]struct {
		pinned, inStatus, served, upgradingTo string
		image, available                      string
	}{
		"a new engine":                 {image: newer},
		"one that has served":          {served: older, image: older, available: newer},
		"one whose state is lost":      {inStatus: older, image: older, available: newer},
		"one ahead of the default":     {served: newest, image: newest},
		"an upgrade under way":         {served: older, upgradingTo: newer, image: newer},
		"an upgrade to an old default": {served: older, upgradingTo: newest, image: older, available: newer},
		"an upgrade that is escaped":   {pinned: older, upgradingTo: newer, image: older, available: newer},
		"an unversioned default":       {served: "w:dev", image: "w:dev", available: newer},
		"an unversioned pinned image":  {pinned: "w:dev", image: "w:dev"},
		"a port and a digest": {
			pinned: "r:5000/w:0.3.0@sha256:a", image: "r:5000/w:0.3.0@sha256:a", available: newer,
		},
	} {
		crew := &v1alpha1.CrewMemory{}
		crew.Spec.Image = c.pinned
		crew.Status.Image = c.inStatus
		policy := Policy{DefaultImage: newer, IsAutomatic: true}
		plan := policy.Plan(crew, state.Engine{Image: c.served, UpgradingTo: c.upgradingTo})
		if plan.Image != c.image || plan.Available != c.available {
			t.Errorf("%s runs %q and is offered %q", name, plan.Image, plan.Available)
		}
	}
}
