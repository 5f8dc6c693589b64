package room

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"crewmemory.dev/warm-operator/api/v1alpha1"
)

func TestThrashingOutlastsAPauseAndARestartAndThenClears(t *testing.T) {
	shown := &v1alpha1.CrewMemory{}
	shown.Status.Conditions = []metav1.Condition{{Type: v1alpha1.ConditionThrashing, Status: metav1.ConditionTrue}}
	hibernated := shown.DeepCopy()
	hibernated.Spec.Replicas = new(int32(0))
	// A character is one minute: p if the probed pod thrashes, o if another does, and T if the condition is true.
	for name, c := range map[string]struct {
		crew       *v1alpha1.CrewMemory
		pods, want string
	}{
		"never":           {&v1alpha1.CrewMemory{}, "...", "..."},
		"in bursts":       {&v1alpha1.CrewMemory{}, ".p..p....", ".TTTTTT.."},
		"another replica": {&v1alpha1.CrewMemory{}, ".o...", ".TTT."},
		"after a restart": {shown, "....", "TTT."},
		"hibernated":      {hibernated, "..", ".."},
	} {
		var thrashing Thrashing
		got, start := []byte(c.pods), time.Now()
		for i, pod := range c.pods {
			got[i] = '.'
			if thrashing.observe(c.crew, Observation{
				Now: start.Add(time.Duration(i) * time.Minute), Interval: time.Minute,
				IsThrashing: pod == 'p', AskOthers: func() bool { return pod == 'o' },
			}) {
				got[i] = 'T'
			}
		}
		if string(got) != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestTheOtherPodsAreAskedOnceInAnInterval(t *testing.T) {
	var thrashing Thrashing
	asked, start := 0, time.Now()
	for second := range 180 {
		thrashing.observe(&v1alpha1.CrewMemory{}, Observation{
			Now: start.Add(time.Duration(second) * time.Second), Interval: time.Minute,
			AskOthers: func() bool { asked++; return false },
		})
	}
	if asked != 3 {
		t.Errorf("they were asked %d times in three minutes", asked)
	}
}
