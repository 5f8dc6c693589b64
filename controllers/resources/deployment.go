package resources

import (
	"encoding/json"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	appsapply "k8s.io/client-go/applyconfigurations/apps/v1"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"
	metaapply "k8s.io/client-go/applyconfigurations/meta/v1"
	"k8s.io/utils/ptr"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/engine/auth"
)

// A Deployment records its pod template, and a digest of what that was built from. The template is
// kept for as long as the digest holds, so a newer operator that would build another restarts no pod.
const (
	annotationTemplate       = "crewmemory.dev/pod-template"
	annotationTemplateInputs = "crewmemory.dev/pod-template-inputs"
)

// templateInputs is all that a user decides of a pod. A new field must be left out when it is unset.
type templateInputs struct {
	Engine
	Dimension   int32               `json:"dimension"`
	Model       string              `json:"model,omitzero"`
	MaxTopK     int32               `json:"maxTopK"`
	TLSDisabled bool                `json:"tlsDisabled,omitzero"`
	Resources   *v1alpha1.Resources `json:"resources,omitzero"`
	Pod         v1alpha1.Pod        `json:"pod,omitzero"`
}

// Deployment builds the engine's Deployment, given the existing one or an empty one.
func Deployment(crew *v1alpha1.CrewMemory, engine Engine, existing *appsv1.Deployment) (*appsapply.DeploymentApplyConfiguration, error) {
	spec := crew.Spec
	inputs, err := json.Marshal(templateInputs{
		engine, spec.Dimension(), embeddingModel(crew), spec.MaxTopK, spec.TLS.Disabled, spec.Resources, spec.Pod,
	})
	if err != nil {
		return nil, err
	}
	template, err := podTemplate(crew, engine)
	if err != nil {
		return nil, err
	}
	var recorded coreapply.PodTemplateSpecApplyConfiguration
	if json.Unmarshal([]byte(existing.Annotations[annotationTemplate]), &recorded) != nil {
		template = appliedIfItServes(existing, crew, template)
	} else if existing.Annotations[annotationTemplateInputs] == auth.Hash(inputs) {
		template = &recorded
	}
	record, err := json.Marshal(template)
	id := EngineID(crew)
	return appsapply.Deployment(id.Name, id.Namespace).
		WithLabels(id.Labels).
		WithAnnotations(map[string]string{annotationTemplate: string(record), annotationTemplateInputs: auth.Hash(inputs)}).
		WithOwnerReferences(id.ownerReference()).
		WithSpec(appsapply.DeploymentSpec().
			WithReplicas(ptr.Deref(spec.Replicas, 1)).
			// A rolling update would wait for a new pod that waits for the old pod's volume.
			WithStrategy(appsapply.DeploymentStrategy().WithType(appsv1.RecreateDeploymentStrategyType)).
			WithSelector(metaapply.LabelSelector().WithMatchLabels(id.Labels)).
			WithTemplate(template)), err
}

// appliedIfItServes is for a Deployment with no record. It returns the template that was last applied
// if that has all that the user asks for, and nothing that fresh lacks. Otherwise it returns fresh.
func appliedIfItServes(
	existing *appsv1.Deployment, crew *v1alpha1.CrewMemory, fresh *coreapply.PodTemplateSpecApplyConfiguration,
) *coreapply.PodTemplateSpecApplyConfiguration {
	applied, err := appsapply.ExtractDeployment(existing, Manager)
	if err != nil || applied.Spec == nil || applied.Spec.Template == nil || !equality.Semantic.DeepEqual(crew.Spec.Pod, v1alpha1.Pod{}) {
		return fresh
	}
	template := applied.Spec.Template
	if template.Spec == nil || len(template.Spec.Containers) != 1 || !equality.Semantic.DeepDerivative(template, fresh) {
		return fresh
	}
	has, needs := template.Spec.Containers[0], fresh.Spec.Containers[0]
	if !equality.Semantic.DeepEqual([]any{has.Image, has.Args, has.Resources}, []any{needs.Image, needs.Args, needs.Resources}) {
		return fresh
	}
	return template
}
