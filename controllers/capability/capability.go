// Package capability says which spec fields an engine supports. An engine can be older than the operator,
// because upgrading the operator restarts no engine.
package capability

import (
	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/kube"
	"crewmemory.dev/warm-operator/engine/wire"
)

// Requirement is a spec field, and the capability that an engine needs for it.
type Requirement struct {
	Field string
	Needs wire.Capability
}

// The spec fields that depend on the engine. Add a row for a new one, and call Set.Check where the field is used.
var (
	Quota      = Requirement{"quota", wire.CapabilityQuotas}
	OwnKey     = Requirement{"key.secretRef", wire.CapabilityOwnKeys}
	Erasure    = Requirement{"deletionPolicy: Delete", wire.CapabilityErasure}
	Monitoring = Requirement{"monitoring", wire.CapabilityMetricsKeys}
	Backup     = Requirement{"backup", wire.CapabilityExport}
)

// Set is what one CrewMemory's engine can do. The zero value is for an engine that has not answered yet,
// and supports everything.
type Set struct {
	crew    string
	isKnown bool
	listed  []wire.Capability
}

// Listed returns the Set of an engine whose /info lists these capabilities. Version 0.2.0 lists nil.
func Listed(crew string, listed []wire.Capability) Set {
	return Set{crew: crew, isKnown: true, listed: listed}
}

// Check returns a stall that names the field and the remedy, if the engine does not support the field.
func (s Set) Check(requirement Requirement) error {
	if !s.isKnown || (wire.Info{Capabilities: s.listed}).Has(requirement.Needs) {
		return nil
	}
	return kube.Stalled(v1alpha1.ReasonEngineOutdated,
		"the engine is too old for %s; set spec.image of CrewMemory %s to a newer one", requirement.Field, s.crew)
}
