package kube

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"crewmemory.dev/warm-operator/api/v1alpha1"
)

func TestAnOutcomeSetsItsOwnConditionsAndAnnouncesChanges(t *testing.T) {
	starting, loading := Waiting(v1alpha1.ReasonEngineStarting, "m"), Waiting(v1alpha1.ReasonLoadingKeys, "m")
	hibernated := NotServing(&v1alpha1.CrewMemory{Spec: v1alpha1.CrewMemorySpec{Replicas: new(int32(0))}})
	for name, c := range map[string]struct {
		from, to          error
		conditions, event string
	}{
		"it starts to serve": {starting, nil, "Ready=True", "Serving"},
		"it loads a key":     {nil, loading, "Ready=False Reconciling=True", ""},
		"it has loaded one":  {loading, nil, "Ready=True", ""},
		"it stalls":          {starting, Stalled("Why", "m"), "Ready=False Stalled=True", "Why"},
		"it stays stalled":   {Stalled("Why", "m"), Stalled("Why", "n"), "Ready=False Stalled=True", ""},
		"it fails":           {nil, errors.New("m"), "Ready=False Reconciling=True", ""},
		"it hibernates":      {starting, hibernated, "Ready=False", "Hibernated"},
	} {
		before := &v1alpha1.CrewMemory{}
		SetCondition(before, v1alpha1.ConditionBackedUp, metav1.ConditionTrue, "Other", "")
		setConditions(before, Outcome{Err: c.from, Reason: v1alpha1.ReasonServing})
		after, outcome := before.DeepCopy(), Outcome{Err: c.to, Reason: v1alpha1.ReasonServing}
		setConditions(after, outcome)
		var conditions []string
		for _, condition := range after.Status.Conditions {
			conditions = append(conditions, fmt.Sprint(condition.Type, "=", condition.Status))
		}
		event := readyNotice(before, after, outcome).Reason
		if strings.Join(conditions, " ") != "BackedUp=True "+c.conditions || event != c.event {
			t.Errorf("%s: got %q and the Event %q", name, conditions, event)
		}
	}
}
