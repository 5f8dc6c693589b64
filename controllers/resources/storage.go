package resources

import (
	appsapply "k8s.io/client-go/applyconfigurations/apps/v1"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"

	"crewmemory.dev/warm-operator/api/v1alpha1"
)

// Storage is what a kind of storage decides about an engine's Deployment. Volume and Postgres implement it,
// and package storage chooses between them.
type Storage interface {
	// IsShared reports whether several pods can serve from the storage at once.
	IsShared() bool

	// flag is the engine's argument that names the storage.
	flag(crew *v1alpha1.CrewMemory) string
	// attach connects a pod to the storage.
	attach(crew *v1alpha1.CrewMemory, engine Engine, pod *podConfig, server *containerConfig)
	podAnnotations() map[string]string
	strategy() *appsapply.DeploymentStrategyApplyConfiguration
}

type (
	podConfig       = coreapply.PodSpecApplyConfiguration
	containerConfig = coreapply.ContainerApplyConfiguration
	templateConfig  = coreapply.PodTemplateSpecApplyConfiguration
)
