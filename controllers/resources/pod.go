package resources

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/engine/store"
)

// ContainerName is that of the engine's container.
const ContainerName = "warm-server"

const (
	keysPath        = "/etc/warm/keys"
	tlsPath         = "/etc/warm/tls"
	certificateFlag = "--tls-cert="
	nonRootID       = 65532
	// secretMode lets the pod's fsGroup read a mounted Secret, and no one else.
	secretMode = 0o440
)

// Engine is what the operator decides about an engine's pod.
type Engine struct {
	Image string `json:"image"`
	// OpenShift leaves the user and groups to the platform, which assigns each namespace its own.
	OpenShift bool `json:"openShift,omitzero"`
	// Database is the fingerprint of the database's URI. A pod reads that once, so a new one needs new pods.
	Database string `json:"database,omitzero"`
	// HasDatabaseCA is true if the database is verified. A pod reads the CA anew, so a new one needs no new pods.
	HasDatabaseCA bool `json:"databaseCA,omitzero"`
	// IsDatabaseCANamed is true if the spec names that CA.
	IsDatabaseCANamed bool `json:"namedDatabaseCA,omitzero"`
	// MemoryLimit is a quantity. It is set only if the CrewMemory gives no memory limit.
	MemoryLimit string `json:"memoryLimit,omitzero"`
	// FormerModels are earlier names of the embedding model, separated by commas.
	FormerModels string `json:"formerModels,omitzero"`
}

func podTemplate(crew *v1alpha1.CrewMemory, storage Storage, engine Engine) (*templateConfig, error) {
	spec := podSpec(crew, storage, engine)
	// The user's settings have the PodSpec's own names.
	if err := overlay(spec, crew.Spec.Pod); err != nil {
		return nil, err
	}
	settings := crew.Spec.Pod
	settings.Annotations = labels.Merge(storage.podAnnotations(), settings.Annotations)
	return templateOf(spec, EngineID(crew), ContainerName, settings), nil
}

func templateOf(spec *podConfig, id Identity, name string, settings v1alpha1.Pod) *templateConfig {
	return coreapply.PodTemplateSpec().
		WithAnnotations(settings.Annotations).
		WithLabels(labels.Merge(settings.Labels, id.Labels)).
		WithLabels(map[string]string{LabelName: name}).
		WithSpec(spec)
}

// overlay sets in an apply configuration the fields that a value of the same shape has.
func overlay(onto, value any) error {
	content, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return json.Unmarshal(content, onto)
}

func restrictedPod(engine Engine) *podConfig {
	security := coreapply.PodSecurityContext().
		WithRunAsNonRoot(true).WithFSGroupChangePolicy(corev1.FSGroupChangeOnRootMismatch).
		WithSeccompProfile(coreapply.SeccompProfile().WithType(corev1.SeccompProfileTypeRuntimeDefault))
	if !engine.OpenShift {
		security.WithRunAsUser(nonRootID).WithRunAsGroup(nonRootID).WithFSGroup(nonRootID)
	}
	return coreapply.PodSpec().
		WithAutomountServiceAccountToken(false).
		// Service links are variables, and the engine reads settings from those named WARM_*.
		WithEnableServiceLinks(false).
		WithSecurityContext(security)
}

func restrictedContainer(name, image string) *containerConfig {
	return coreapply.Container().
		WithName(name).
		WithImage(image).
		// The end of its log then reaches the CrewMemory's condition.
		WithTerminationMessagePolicy(corev1.TerminationMessageFallbackToLogsOnError).
		WithSecurityContext(coreapply.SecurityContext().
			WithAllowPrivilegeEscalation(false).WithReadOnlyRootFilesystem(true).
			WithCapabilities(coreapply.Capabilities().WithDrop("ALL")))
}

func mountSecret(spec *podConfig, in *containerConfig, name, path string, id Identity) {
	spec.WithVolumes(coreapply.Volume().WithName(name).
		WithSecret(coreapply.SecretVolumeSource().WithSecretName(id.Name).WithDefaultMode(secretMode)))
	in.WithVolumeMounts(coreapply.VolumeMount().WithName(name).WithMountPath(path).WithReadOnly(true))
}

func podSpec(crew *v1alpha1.CrewMemory, storage Storage, engine Engine) *podConfig {
	spec := restrictedPod(engine)
	server := container(crew, storage, engine)
	storage.attach(crew, engine, spec, server)
	mountSecret(spec, server, "keys", keysPath, KeysID(crew))
	if !crew.Spec.TLS.Disabled {
		mountSecret(spec, server, "tls", tlsPath, CertificateID(crew))
	}
	return spec.WithContainers(server)
}

func container(crew *v1alpha1.CrewMemory, storage Storage, engine Engine) *containerConfig {
	wanted := withMemoryLimit(crew.Spec.Resources, engine.MemoryLimit)
	server := restrictedContainer(ContainerName, engine.Image).
		WithArgs(args(crew, storage)...).
		WithPorts(coreapply.ContainerPort().
			WithName(scheme(crew)).WithProtocol(corev1.ProtocolTCP).WithContainerPort(Port)).
		WithResources(requirements(wanted)).
		WithLivenessProbe(probe(crew, "/healthz").WithPeriodSeconds(10).WithFailureThreshold(6)).
		// With one replica, a failed probe only takes the last pod out of the Service, so it is slow to fail.
		WithReadinessProbe(probe(crew, "/readyz").WithPeriodSeconds(2).WithFailureThreshold(5))
	if wanted != nil && !wanted.Limits.Memory().IsZero() {
		// A sandbox can hide the cgroup from the engine, and a webhook can change the limit from the spec's.
		limit := coreapply.ResourceFieldSelector().WithResource("limits.memory")
		server.WithEnv(coreapply.EnvVar().WithName("WARM_MEMORY_LIMIT_BYTES").
			WithValueFrom(coreapply.EnvVarSource().WithResourceFieldRef(limit)))
	}
	if crew.Spec.Embedder != nil {
		// Any embedder may have been added after the first records, and the state that could tell can be lost.
		former := strings.TrimSuffix(store.UnnamedModel+","+engine.FormerModels, ",")
		server.WithEnv(coreapply.EnvVar().WithName("WARM_FORMER_EMBEDDING_MODELS").WithValue(former))
	}
	return server
}

func args(crew *v1alpha1.CrewMemory, storage Storage) []string {
	args := []string{
		fmt.Sprint(dimensionFlag, crew.Spec.Dimension()),
		fmt.Sprintf("--max-top-k=%d", crew.Spec.MaxTopK),
		fmt.Sprintf("--bind=:%d", Port),
		storage.flag(crew),
		"--keys-file=" + keysPath + "/" + KeysFileField,
	}
	if !crew.Spec.TLS.Disabled {
		args = append(args,
			certificateFlag+tlsPath+"/"+corev1.TLSCertKey,
			"--tls-key="+tlsPath+"/"+corev1.TLSPrivateKeyKey)
	}
	if model := embeddingModel(crew); model != "" {
		args = append(args, modelFlag+model)
	}
	return args
}

func probe(crew *v1alpha1.CrewMemory, path string) *coreapply.ProbeApplyConfiguration {
	return coreapply.Probe().WithTimeoutSeconds(5).WithHTTPGet(coreapply.HTTPGetAction().
		WithScheme(corev1.URIScheme(strings.ToUpper(scheme(crew)))).
		WithPort(intstr.FromString(scheme(crew))).WithPath(path))
}

func defaultRequests() corev1.ResourceList {
	return corev1.ResourceList{
		corev1.ResourceCPU:    resource.MustParse("100m"),
		corev1.ResourceMemory: resource.MustParse("128Mi"),
	}
}

// withMemoryLimit adds a limit, unless that is empty. It also sees to a request, which would default to the limit.
func withMemoryLimit(own *v1alpha1.Resources, memoryLimit string) *v1alpha1.Resources {
	limit, err := resource.ParseQuantity(memoryLimit)
	if err != nil {
		return own
	}
	wanted := &v1alpha1.Resources{Requests: defaultRequests(), Limits: corev1.ResourceList{}}
	if wanted.Requests.Memory().Cmp(limit) > 0 {
		wanted.Requests[corev1.ResourceMemory] = limit
	}
	if own != nil && len(own.Requests)+len(own.Limits) > 0 {
		delete(wanted.Requests, corev1.ResourceCPU)
		maps.Copy(wanted.Requests, own.Requests)
		maps.Copy(wanted.Limits, own.Limits)
	}
	wanted.Limits[corev1.ResourceMemory] = limit
	return wanted
}

func requirements(wanted *v1alpha1.Resources) *coreapply.ResourceRequirementsApplyConfiguration {
	requirements := coreapply.ResourceRequirements()
	if wanted == nil || len(wanted.Requests)+len(wanted.Limits) == 0 {
		return requirements.WithRequests(defaultRequests())
	}
	if len(wanted.Requests) > 0 {
		requirements.WithRequests(asStored(wanted.Requests))
	}
	if len(wanted.Limits) > 0 {
		requirements.WithLimits(asStored(wanted.Limits))
	}
	return requirements
}

// asStored rounds as the API server does, so that the recorded template equals the stored one.
func asStored(list corev1.ResourceList) corev1.ResourceList {
	rounded := list.DeepCopy()
	for name, quantity := range rounded {
		quantity.RoundUp(resource.Milli)
		rounded[name] = quantity
	}
	return rounded
}
