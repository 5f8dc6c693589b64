package resources

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"
	appsapply "k8s.io/client-go/applyconfigurations/apps/v1"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"
	metaapply "k8s.io/client-go/applyconfigurations/meta/v1"

	"crewmemory.dev/warm-operator/api/v1alpha1"
)

const (
	portName  = "https"
	dataPath  = "/data"
	keysPath  = "/etc/warm/keys"
	tlsPath   = "/etc/warm/tls"
	nonRootID = 65532
	// secretMode lets the pod's fsGroup read a mounted Secret, and no one else.
	secretMode = 0o440
)

// Deployment builds the engine's Deployment.
func Deployment(crew *v1alpha1.CrewMemory, image string) *appsapply.DeploymentApplyConfiguration {
	id := EngineID(crew)
	return appsapply.Deployment(id.Name, id.Namespace).
		WithLabels(id.Labels).
		WithOwnerReferences(id.ownerReference()).
		WithSpec(appsapply.DeploymentSpec().
			WithReplicas(1).
			// A rolling update would wait for a new pod that waits for the old pod's volume.
			WithStrategy(appsapply.DeploymentStrategy().WithType(appsv1.RecreateDeploymentStrategyType)).
			WithSelector(metaapply.LabelSelector().WithMatchLabels(id.Labels)).
			WithTemplate(coreapply.PodTemplateSpec().
				WithLabels(id.Labels).
				WithLabels(map[string]string{"app.kubernetes.io/name": "warm-server"}).
				WithSpec(pod(crew, image))))
}

// Service builds the engine's Service.
func Service(crew *v1alpha1.CrewMemory) *coreapply.ServiceApplyConfiguration {
	id := EngineID(crew)
	return coreapply.Service(id.Name, id.Namespace).
		WithLabels(id.Labels).
		WithOwnerReferences(id.ownerReference()).
		WithSpec(coreapply.ServiceSpec().
			WithSelector(id.Labels).
			WithPorts(coreapply.ServicePort().
				WithName(portName).WithProtocol(corev1.ProtocolTCP).WithPort(Port).WithTargetPort(intstr.FromString(portName))))
}

func pod(crew *v1alpha1.CrewMemory, image string) *coreapply.PodSpecApplyConfiguration {
	secretVolume := func(name string, id Identity) *coreapply.VolumeApplyConfiguration {
		return coreapply.Volume().WithName(name).
			WithSecret(coreapply.SecretVolumeSource().WithSecretName(id.Name).WithDefaultMode(secretMode))
	}
	return coreapply.PodSpec().
		WithAutomountServiceAccountToken(false).
		// Service links are variables, and the engine reads settings from those named WARM_*.
		WithEnableServiceLinks(false).
		WithSecurityContext(coreapply.PodSecurityContext().
			WithRunAsNonRoot(true).WithRunAsUser(nonRootID).WithRunAsGroup(nonRootID).
			WithFSGroup(nonRootID).WithFSGroupChangePolicy(corev1.FSGroupChangeOnRootMismatch).
			WithSeccompProfile(coreapply.SeccompProfile().WithType(corev1.SeccompProfileTypeRuntimeDefault))).
		WithContainers(container(crew, image)).
		WithVolumes(
			coreapply.Volume().WithName("data").
				WithPersistentVolumeClaim(coreapply.PersistentVolumeClaimVolumeSource().WithClaimName(EngineID(crew).Name)),
			secretVolume("keys", KeysID(crew)),
			secretVolume("tls", CertificateID(crew)))
}

func container(crew *v1alpha1.CrewMemory, image string) *coreapply.ContainerApplyConfiguration {
	return coreapply.Container().
		WithName("warm-server").
		WithImage(image).
		WithArgs(args(crew)...).
		WithPorts(coreapply.ContainerPort().WithName(portName).WithProtocol(corev1.ProtocolTCP).WithContainerPort(Port)).
		WithResources(requirements(crew.Spec.Resources)).
		WithLivenessProbe(probe("/healthz").WithPeriodSeconds(10).WithFailureThreshold(6)).
		// With one replica, a failed probe only takes the last pod out of the Service, so it is slow to fail.
		WithReadinessProbe(probe("/readyz").WithPeriodSeconds(2).WithFailureThreshold(5)).
		WithSecurityContext(coreapply.SecurityContext().
			WithAllowPrivilegeEscalation(false).WithReadOnlyRootFilesystem(true).
			WithCapabilities(coreapply.Capabilities().WithDrop("ALL"))).
		WithVolumeMounts(
			coreapply.VolumeMount().WithName("data").WithMountPath(dataPath),
			coreapply.VolumeMount().WithName("keys").WithMountPath(keysPath).WithReadOnly(true),
			coreapply.VolumeMount().WithName("tls").WithMountPath(tlsPath).WithReadOnly(true))
}

func args(crew *v1alpha1.CrewMemory) []string {
	args := []string{
		fmt.Sprintf("--input-dim=%d", crew.Spec.Dimension()),
		fmt.Sprintf("--max-top-k=%d", crew.Spec.MaxTopK),
		fmt.Sprintf("--bind=:%d", Port),
		"--data-dir=" + dataPath,
		"--keys-file=" + keysPath + "/" + keysFileName,
		"--tls-cert=" + tlsPath + "/" + corev1.TLSCertKey,
		"--tls-key=" + tlsPath + "/" + corev1.TLSPrivateKeyKey,
	}
	if model := embeddingModel(crew); model != "" {
		args = append(args, "--embedding-model="+model)
	}
	return args
}

func embeddingModel(crew *v1alpha1.CrewMemory) string {
	if crew.Spec.Embedder == nil {
		return ""
	}
	return crew.Spec.Embedder.Provider + "/" + crew.Spec.Embedder.Model
}

func probe(path string) *coreapply.ProbeApplyConfiguration {
	return coreapply.Probe().WithTimeoutSeconds(5).
		WithHTTPGet(coreapply.HTTPGetAction().WithScheme(corev1.URISchemeHTTPS).WithPort(intstr.FromString(portName)).WithPath(path))
}

func requirements(wanted *v1alpha1.Resources) *coreapply.ResourceRequirementsApplyConfiguration {
	requirements := coreapply.ResourceRequirements()
	if wanted == nil || len(wanted.Requests)+len(wanted.Limits) == 0 {
		return requirements.WithRequests(corev1.ResourceList{
			corev1.ResourceCPU:    resource.MustParse("100m"),
			corev1.ResourceMemory: resource.MustParse("128Mi"),
		})
	}
	if len(wanted.Requests) > 0 {
		requirements.WithRequests(asStored(wanted.Requests))
	}
	if len(wanted.Limits) > 0 {
		requirements.WithLimits(asStored(wanted.Limits))
	}
	return requirements
}

// asStored rounds as the API server does, or the Deployment would never equal what is wanted.
func asStored(list corev1.ResourceList) corev1.ResourceList {
	rounded := list.DeepCopy()
	for name, quantity := range rounded {
		quantity.RoundUp(resource.Milli)
		rounded[name] = quantity
	}
	return rounded
}
