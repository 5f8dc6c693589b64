package crewmemory

import (
	"errors"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/kube"
	"crewmemory.dev/warm-operator/controllers/resources"
	"crewmemory.dev/warm-operator/engine/wire"
)

// describe sets the status fields that follow from the spec alone.
func describe(crew *v1alpha1.CrewMemory) {
	crew.Status.URL = resources.URL(crew)
	crew.Status.InputDim = crew.Spec.Dimension()
	crew.Status.Selector = resources.EngineID(crew).Labels.String()
	crew.Status.Schema = crew.Schema()
}

// checkStores returns a stall if the engine refuses a tenant's store.
// It leaves out the stores of deleted tenants, since no one is waiting for those.
func checkStores(access access, usage map[string]wire.TenantUsage) error {
	var refused []string
	for _, tenant := range access.tenants {
		if usage[tenant.Name].Refusal != "" && !access.state.AwaitsErasure(tenant.Name) {
			refused = append(refused, tenant.Name)
		}
	}
	if len(refused) == 0 {
		return nil
	}
	return kube.Stalled(v1alpha1.ReasonStoreRefused,
		"the engine refuses %d of the tenants' stores, leaves them untouched, and serves the others; that of %s: %s",
		len(refused), refused[0], usage[refused[0]].Refusal)
}

// mentionOutage keeps a stall that is about something else from hiding that the engine is down.
func mentionOutage(err, outage, rolloutErr error) error {
	if !kube.IsStalled(err) || outage == nil || errors.Is(err, rolloutErr) {
		return err
	}
	cause := kube.Cause(err)
	if rolloutErr == nil {
		return kube.Stalled(cause.Reason, "%s. The engine is not serving", cause.Message)
	}
	return kube.Stalled(cause.Reason, "%s. The engine is not serving: %v", cause.Message, rolloutErr)
}

// mayUpgrade is true if the CrewMemory is Ready, or if it serves and lacks only a newer engine.
func mayUpgrade(err, outage error) bool {
	return err == nil || (outage == nil && kube.Cause(err).Reason == v1alpha1.ReasonEngineOutdated)
}
