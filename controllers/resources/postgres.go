package resources

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	appsapply "k8s.io/client-go/applyconfigurations/apps/v1"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"
	metaapply "k8s.io/client-go/applyconfigurations/meta/v1"
	policyapply "k8s.io/client-go/applyconfigurations/policy/v1"

	"crewmemory.dev/warm-operator/api/v1alpha1"
)

const (
	// A stopping replica answers until every node has taken it out of the Service, then finishes
	// its requests, for which the engine allows 25 seconds.
	shutdownDelaySeconds    = 10
	terminationGraceSeconds = shutdownDelaySeconds + 25 + 5

	spoolVolume = "tmp"
)

// Postgres is the Storage of any number of replicas that share a schema.
type Postgres struct{}

// IsShared is true.
func (Postgres) IsShared() bool { return true }

func (Postgres) flag(crew *v1alpha1.CrewMemory) string { return schemaFlag + crew.Schema() }

// attach does not depend on the number of replicas, so scaling restarts none.
func (Postgres) attach(crew *v1alpha1.CrewMemory, engine Engine, pod *podConfig, server *containerConfig) {
	uri := coreapply.SecretKeySelector().WithName(DatabaseID(crew).Name).WithKey(uriEntry(engine.Database))
	server.WithEnv(coreapply.EnvVar().WithName(uriVariable).
		WithValueFrom(coreapply.EnvVarSource().WithSecretKeyRef(uri)))
	// These are variables, not flags, so that version 0.2.0 still starts.
	server.WithEnv(ownerVariable(crew))
	if from := crew.Spec.Storage.Postgres.TakeOverFrom; from != "" {
		server.WithEnv(coreapply.EnvVar().WithName("WARM_POSTGRES_TAKE_OVER_FROM").WithValue(from))
	}
	if engine.HasDatabaseCA {
		mountDatabaseCA(pod, server, DatabaseCAID(crew), engine)
	}
	// The engine spools the exports of slow clients here. It limits their size itself, since going over a sizeLimit
	// would have the pod evicted.
	pod.WithVolumes(coreapply.Volume().WithName(spoolVolume).WithEmptyDir(coreapply.EmptyDirVolumeSource()))
	server.WithVolumeMounts(coreapply.VolumeMount().WithName(spoolVolume).WithMountPath("/tmp"))
	server.WithArgs(fmt.Sprintf("--shutdown-delay-seconds=%d", shutdownDelaySeconds))
	pod.WithTerminationGracePeriodSeconds(terminationGraceSeconds)
	own := crew.Spec.Pod
	if len(own.TopologySpreadConstraints) == 0 && (own.Affinity == nil || own.Affinity.PodAntiAffinity == nil) {
		spreadReplicas(crew, pod)
	}
}

// podAnnotations let the Cluster Autoscaler evict a pod, though it has a temporary directory.
func (Postgres) podAnnotations() map[string]string {
	return map[string]string{"cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes": spoolVolume}
}

func (Postgres) strategy() *appsapply.DeploymentStrategyApplyConfiguration {
	update := appsapply.RollingUpdateDeployment().
		WithMaxUnavailable(intstr.FromInt32(0)).WithMaxSurge(intstr.FromInt32(1))
	return appsapply.DeploymentStrategy().WithType(appsv1.RollingUpdateDeploymentStrategyType).WithRollingUpdate(update)
}

// spreadReplicas prefers other nodes and other zones for the replicas.
func spreadReplicas(crew *v1alpha1.CrewMemory, pod *podConfig) {
	replicas := metaapply.LabelSelector().WithMatchLabels(EngineID(crew).Labels)
	pod.WithTopologySpreadConstraints(coreapply.TopologySpreadConstraint().
		WithTopologyKey(corev1.LabelHostname).WithMaxSkew(1).WithWhenUnsatisfiable(corev1.ScheduleAnyway).
		// The pods that an update is about to remove do not count.
		WithLabelSelector(replicas).WithMatchLabelKeys(appsv1.DefaultDeploymentUniqueLabelKey))
	// Zones are not a second constraint, since the scheduler would then ignore both on nodes that have no zone.
	sameZone := coreapply.PodAffinityTerm().WithTopologyKey(corev1.LabelTopologyZone).WithLabelSelector(replicas)
	pod.WithAffinity(coreapply.Affinity().WithPodAntiAffinity(coreapply.PodAntiAffinity().
		WithPreferredDuringSchedulingIgnoredDuringExecution(
			coreapply.WeightedPodAffinityTerm().WithWeight(100).WithPodAffinityTerm(sameZone))))
}

// DisruptionBudget builds the budget that lets a drain evict one replica at a time, and any that is not serving.
func DisruptionBudget(crew *v1alpha1.CrewMemory) *policyapply.PodDisruptionBudgetApplyConfiguration {
	id := EngineID(crew)
	return policyapply.PodDisruptionBudget(id.Name, id.Namespace).
		WithLabels(id.Labels).
		WithOwnerReferences(id.ownerReference()).
		WithSpec(policyapply.PodDisruptionBudgetSpec().
			WithSelector(metaapply.LabelSelector().WithMatchLabels(id.Labels)).
			WithMaxUnavailable(intstr.FromInt32(1)).
			WithUnhealthyPodEvictionPolicy(policyv1.AlwaysAllow))
}

func ownerVariable(crew *v1alpha1.CrewMemory) *coreapply.EnvVarApplyConfiguration {
	return coreapply.EnvVar().WithName("WARM_POSTGRES_OWNER").WithValue(crew.Namespace + "/" + crew.Name)
}
