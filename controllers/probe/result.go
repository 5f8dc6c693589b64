package probe

import (
	"cmp"
	"slices"
	"time"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/kube"
	"crewmemory.dev/warm-operator/engine/wire"
)

// Result is what a probe found.
type Result struct {
	// Outage says why the engine serves no one. It is nil only if the engine has answered.
	Outage error
	// Address is that of a serving pod that answered. Info and Usage are its replies, or nil if it gave none.
	Address string
	Info    *wire.Info
	Usage   map[string]wire.TenantUsage
	// StorageID and Disk come with Usage, except from an engine of version 0.2.0.
	StorageID string
	Disk      *wire.Disk
	// IsThrashing comes with Usage too, and is about the pod at Address alone.
	IsThrashing bool
	// Last is the usage of an engine that is about to hibernate, or nil if it no longer answers.
	Last *wire.Usage
	// MaxTopK is the most results that crews may ask for.
	MaxTopK int32
	// HasNewestKeys is true if every serving pod has loaded the newest keys file.
	HasNewestKeys bool
	// UnreadyPod names a replica that runs outside the Service, and may have keys that are no longer in the file.
	UnreadyPod string
	// RetryAfter, unless it is 0, is when to ask again whether the keys are loaded.
	RetryAfter time.Duration
}

// NoAnswer is the Result for an engine that could not be asked.
func NoAnswer(crew *v1alpha1.CrewMemory) Result {
	return Result{Outage: kube.NotServing(crew), MaxTopK: crew.Spec.MaxTopK}
}

// podState says whether an engine has the present keys file and certificate.
type podState int

const (
	current podState = iota
	stale
	unreachable
)

// serviceEndpoint is the Service's name in keys.History, where pods go by their UID.
const serviceEndpoint = "service"

// answer is the reply of one pod, or of the Service.
type answer struct {
	endpoint   string
	address    string
	podName    string
	isStopping bool

	state podState
	// version is that of the keys file that it has loaded, or 0 if that is unknown.
	version int
	// isUnusable is true if crews cannot use it, as its certificate has expired or its dimension is another.
	isUnusable bool
	info       *wire.Info
	// err says why it is unreachable.
	err error
}

type answers struct {
	serving []answer
	// unready are the replicas that are out of the Service, but can still write to the database.
	unready []answer
	// service is asked only if there are serving pods.
	service answer
}

// isDraining is true of a stopping replica that still answers requests, so that a new key must wait for it too.
func isDraining(unready answer) bool { return unready.isStopping && unready.version > 0 }

// loadedVersions returns the version of the keys file at each endpoint that a crew's request can reach.
func loadedVersions(t Target, all answers) map[string]int {
	loaded := map[string]int{}
	for _, pod := range all.unready {
		if isDraining(pod) {
			loaded[pod.endpoint] = pod.version
		}
	}
	for _, pod := range all.serving {
		loaded[pod.endpoint] = pod.version
		// An unreachable replica holds up only the tenants whose keys have changed since it last answered.
		if pod.state == unreachable && t.IsReplicated {
			loaded[pod.endpoint] = t.History.LoadedBy(pod.endpoint)
		}
	}
	if len(all.serving) > 0 {
		loaded[serviceEndpoint] = all.service.version
	}
	return loaded
}

// summarize turns the answers into a Result, and what the engine is still waited for.
func summarize(t Target, all answers) (Result, error) {
	result := NoAnswer(t.Crew)
	if i := slices.IndexFunc(all.unready, func(pod answer) bool { return pod.state != current }); i >= 0 {
		result.UnreadyPod = all.unready[i].podName
	}
	if len(all.serving) == 0 {
		return result, nil // the rollout says why
	}

	var podErr error
	for _, pod := range all.serving {
		podErr = cmp.Or(podErr, pod.err)
		if pod.state != unreachable && result.Address == "" {
			result.Address = pod.address
			result.Info = heedDraining(pod.info, all.unready)
		}
	}
	pending := pendingLoad(all)
	// An unreachable replica is no outage while another answers.
	if podErr != nil && result.Address != "" && t.IsReplicated {
		pending = podErr
		podErr = nil
	}
	if pending != nil {
		result.RetryAfter = kube.Backoff(t.History.ChangedAt(), kube.MinRetry)
	}
	result.HasNewestKeys = t.History.IsNewestLoaded()

	reached := append(slices.Clone(all.serving), all.service)
	maxTopK, isUsable := allowedMaxTopK(t, reached)
	result.MaxTopK = maxTopK
	if isUsable && !slices.ContainsFunc(reached, func(a answer) bool { return a.isUnusable }) {
		result.Outage = cmp.Or(podErr, all.service.err)
	}
	return result, cmp.Or(result.Outage, pending)
}

// heedDraining leaves out the capability retention until the last replica that lacks it has stopped. A Deployment is
// rolled out before then, and that replica would refuse a keys file with retention, and so miss every revocation.
func heedDraining(info *wire.Info, unready []answer) *wire.Info {
	lacksIt := func(pod answer) bool { return pod.info != nil && !pod.info.Has(wire.CapabilityRetention) }
	if info == nil || !slices.ContainsFunc(unready, lacksIt) {
		return info
	}
	shared := *info
	shared.Capabilities = slices.DeleteFunc(slices.Clone(info.Capabilities), func(each wire.Capability) bool {
		return each == wire.CapabilityRetention
	})
	return &shared
}

// pendingLoad names an endpoint that has yet to load the keys, or returns nil.
func pendingLoad(all answers) error {
	for _, pod := range slices.Backward(all.serving) {
		if pod.state != current {
			return kube.Waiting(v1alpha1.ReasonLoadingKeys,
				"waiting for pod %s to load its keys and certificate", pod.podName)
		}
	}
	for _, pod := range slices.Backward(all.unready) {
		if isDraining(pod) && pod.state != current {
			return kube.Waiting(v1alpha1.ReasonLoadingKeys,
				"waiting for pod %s to load its keys, or to stop", pod.podName)
		}
	}
	if all.service.state != current {
		return kube.Waiting(v1alpha1.ReasonLoadingKeys, "waiting for the Service to lead to the new keys")
	}
	return nil
}

// allowedMaxTopK returns what every pod allows, where pods of an older spec are meant to go on serving.
// Elsewhere a pod with another limit is about to be replaced, and isUsable is false.
func allowedMaxTopK(t Target, reached []answer) (maxTopK int32, isUsable bool) {
	var limits []int32
	for _, each := range reached {
		if each.info != nil {
			limits = append(limits, int32(each.info.MaxTopK)) //nolint:gosec // the engine allows 10,000
		}
	}
	wanted := t.Crew.Spec.MaxTopK
	switch {
	case len(limits) == 0:
		return wanted, true
	case t.IsHeldBack:
		return slices.Min(limits), true
	case t.IsReplicated:
		return min(wanted, slices.Min(limits)), true
	}
	return wanted, !slices.ContainsFunc(limits, func(limit int32) bool { return limit != wanted })
}
