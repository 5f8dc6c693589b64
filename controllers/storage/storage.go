// Package storage puts a volume and PostgreSQL behind one interface. Provisioner.For is the only place that chooses
// between them.
package storage

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/kube"
	"crewmemory.dev/warm-operator/controllers/resources"
	"crewmemory.dev/warm-operator/controllers/state"
)

// Backend is where one CrewMemory keeps its records.
type Backend interface {
	// Storage is the pure part, which shapes the pod and the Deployment.
	resources.Storage

	// Prepare makes what the pods need before they can start.
	Prepare(ctx context.Context, past Past) (Prepared, error)
	// Resize grows the storage to the size in the spec. It runs after the workload is applied,
	// so that storage that cannot grow keeps serving.
	Resize(ctx context.Context, prepared Prepared) error
	// MayHoldRecords is false if the storage has never existed, or is being deleted.
	MayHoldRecords(ctx context.Context) (bool, error)
	// DeletesRecords reports whether Delete would take records with it.
	DeletesRecords(ctx context.Context) (bool, error)
	// Delete does what deletionPolicy Delete asks of the storage. It reports whether a claim of the CrewMemory's name
	// stays behind because this CrewMemory never used it.
	Delete(ctx context.Context) (isClaimLeft bool, err error)
}

// Past is what is known of the earlier use of a CrewMemory's storage.
type Past struct {
	// HasServed is true if any image has served under the CrewMemory's name.
	HasServed bool
	// Last is the storage on which an engine last answered.
	Last state.Storage
	// NoCASupport is a stall if the image that has served is to stay, and cannot verify a database against a CA.
	NoCASupport error
}

// Prepared is what Backend.Prepare found.
type Prepared struct {
	// Claim is the volume's claim, or empty.
	Claim corev1.PersistentVolumeClaim
	// AtRisk is a stall that warns of records that are about to be lost.
	AtRisk error

	// Fingerprint identifies the database URI that new pods get.
	Fingerprint string
	// CA says whether new pods verify the database.
	CA CA
	// HeldBack is a stall if the pods must keep their template: the user's URI cannot be used, so that they keep the
	// last good one, or there is no CA to give them though they should have one.
	HeldBack error
	// IsSwitching is true while pods of another database exist, or could still be made.
	IsSwitching bool
}

// Provisioner makes Backends.
type Provisioner struct {
	Objects kube.Objects
	Secrets kube.UserSecrets
	Events  kube.Recorder
}

// For returns a CrewMemory's Backend.
func (p Provisioner) For(crew *v1alpha1.CrewMemory) Backend {
	if crew.IsOnPostgres() {
		return postgres{crew: crew, objects: p.Objects, secrets: p.Secrets}
	}
	return volume{crew: crew, objects: p.Objects, events: p.Events}
}
