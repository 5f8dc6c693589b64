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
	Quota       = Requirement{"quota", wire.CapabilityQuotas}
	Retention   = Requirement{"retention", wire.CapabilityRetention}
	OwnKey      = Requirement{"key.secretRef", wire.CapabilityOwnKeys}
	Erasure     = Requirement{"deletionPolicy: Delete", wire.CapabilityErasure}
	Monitoring  = Requirement{"monitoring", wire.CapabilityMetricsKeys}
	Backup      = Requirement{"backup", wire.CapabilityExport}
	ModelChange = Requirement{"a change of embedder", wire.CapabilityModelChange}
	Merge       = Requirement{"ifNotEmpty: Merge", wire.CapabilityMerge}
	DatabaseCA  = Requirement{"storage.postgres.caSecretRef", wire.CapabilityPostgresCA}
)

// Set is what one CrewMemory's engine can do. The zero value is for an engine that has not answered yet.
// That may be of the oldest supported version, which would not start with a newer field in its keys file.
type Set struct {
	crew    string
	isKnown bool
	listed  []wire.Capability
}

// Listed returns the Set of an engine whose /info lists these capabilities. Version 0.2.0 lists nil.
func Listed(crew string, listed []wire.Capability) Set {
	return Set{crew: crew, isKnown: true, listed: listed}
}

// Has reports whether the engine is known to have a capability.
func (s Set) Has(capability wire.Capability) bool {
	return wire.Info{Capabilities: s.listed}.Has(capability)
}

// Check returns nil if the engine supports the field. It returns a wait if that is not known yet,
// and otherwise a stall that names the field and the remedy.
func (s Set) Check(requirement Requirement) error {
	if s.Has(requirement.Needs) {
		return nil
	}
	if !s.isKnown {
		return kube.Waiting(v1alpha1.ReasonEngineStarting,
			"waiting for the engine to say whether it supports %s", requirement.Field)
	}
	return kube.Stalled(v1alpha1.ReasonEngineOutdated,
		"the engine is too old for %s; set spec.image of CrewMemory %s to a newer one", requirement.Field, s.crew)
}
