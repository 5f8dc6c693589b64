package probe

import (
	"strings"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/keys"
	"crewmemory.dev/warm-operator/controllers/kube"
	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/wire"
)

// samples are the answers of an engine whose spec has maxTopK 100, and whose newest keys file is version 2.
var samples = map[string]answer{
	"current":  {version: 2, info: &wire.Info{MaxTopK: 100}},
	"stale":    {state: stale, version: 1, info: &wire.Info{MaxTopK: 100}},
	"stopping": {state: stale, version: 1, isStopping: true},
	"smaller":  {version: 2, info: &wire.Info{MaxTopK: 10}},
	"expired":  {state: stale, isUnusable: true},
	"silent":   {state: unreachable, err: kube.Waiting(v1alpha1.ReasonEngineUnreachable, "")},
}

func answersOf(words string) (all []answer) {
	for word := range strings.FieldsSeq(words) {
		reply := samples[word]
		reply.endpoint, reply.address, reply.podName = word, word, word
		all = append(all, reply)
	}
	return all
}

func TestWhatTheAnswersOfPodsAndTheServiceMean(t *testing.T) {
	const loading, unreachable = v1alpha1.ReasonLoadingKeys, v1alpha1.ReasonEngineUnreachable
	type summary struct {
		isServing, hasNewestKeys bool
		maxTopK                  int32
		reason, unreadyPod       string
	}
	starting := summary{false, true, 100, v1alpha1.ReasonEngineStarting, ""}
	replicas, heldBack := Target{IsReplicated: true}, Target{IsHeldBack: true}
	for name, c := range map[string]struct {
		target                    Target
		serving, unready, service string
		want                      summary
	}{
		"all is loaded":       {Target{}, "current", "", "current", summary{true, true, 100, "", ""}},
		"no pod":              {Target{}, "", "", "silent", summary{false, false, 100, "", ""}},
		"a stale pod":         {Target{}, "stale", "", "stale", summary{true, false, 100, loading, ""}},
		"a stale Service":     {Target{}, "current", "", "stale", summary{true, false, 100, loading, ""}},
		"a silent Service":    {replicas, "current", "", "silent", summary{false, false, 100, unreachable, ""}},
		"the only pod silent": {Target{}, "silent", "", "current", summary{false, false, 100, unreachable, ""}},
		"one replica silent":  {replicas, "silent current", "", "current", summary{true, false, 100, unreachable, ""}},
		"an unready replica":  {replicas, "current", "stale", "current", summary{true, true, 100, "", "stale"}},
		"a stopping replica": {
			replicas, "current", "stopping", "current", summary{true, false, 100, loading, "stopping"},
		},
		"a pod to be replaced": {Target{}, "smaller", "", "smaller", starting},
		"a pod held back":      {heldBack, "smaller", "", "smaller", summary{true, true, 10, "", ""}},
		"a rolling update":     {replicas, "current smaller", "", "current", summary{true, true, 10, "", ""}},
		"an expired cert":      {Target{}, "expired", "", "expired", summary{false, false, 100, starting.reason, ""}},
	} {
		target := c.target
		target.Crew = &v1alpha1.CrewMemory{Spec: v1alpha1.CrewMemorySpec{MaxTopK: 100}}
		target.History = &keys.History{}
		target.History.Add("first", nil, auth.Storage{})
		target.History.Add("second", map[string]keys.FileEntry{"acme": {}}, auth.Storage{})
		all := answers{serving: answersOf(c.serving), unready: answersOf(c.unready), service: answersOf(c.service)[0]}
		target.History.SetLoaded(loadedVersions(target, all))
		result, err := summarize(target, all)
		reason := kube.Cause(err).Reason
		got := summary{result.Outage == nil, result.HasNewestKeys, result.MaxTopK, reason, result.UnreadyPod}
		if got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestAnUnreachablePodIsRefreshedOnlyUntilTheKubeletHasDoneSo(t *testing.T) {
	for _, c := range []struct {
		state podState
		age   time.Duration
		want  bool
	}{
		{current, 0, false},
		{stale, time.Hour, true},
		{unreachable, 0, true},
		{unreachable, time.Hour, false},
	} {
		if needsRefresh(c.state, time.Now().Add(-c.age)) != c.want {
			t.Errorf("wrong for %+v", c)
		}
	}
}

func TestRetentionWaitsForTheLastOlderReplicaToStop(t *testing.T) {
	target := Target{Crew: &v1alpha1.CrewMemory{}, History: &keys.History{}, IsReplicated: true}
	newer := answer{address: "newer", info: &wire.Info{Capabilities: wire.Capabilities()}}
	for name, c := range map[string]struct {
		stopping *wire.Info
		want     bool
	}{"an older one": {&wire.Info{}, false}, "a newer one": {newer.info, true}, "one that is silent": {nil, true}} {
		stopping := answer{isStopping: true, info: c.stopping}
		all := answers{serving: []answer{newer}, service: newer, unready: []answer{stopping}}
		result, _ := summarize(target, all)
		if got := result.Info.Has(wire.CapabilityRetention); got != c.want || !result.Info.Has(wire.CapabilityTouch) {
			t.Errorf("while %s stops, the capabilities are %v", name, result.Info.Capabilities)
		}
	}
}
