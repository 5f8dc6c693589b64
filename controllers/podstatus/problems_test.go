package podstatus

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/kube"
)

func TestAContainersStatusGivesTheReason(t *testing.T) {
	for container, reason := range map[string]string{
		"{ready: true, lastState: {terminated: {exitCode: 1}}}": "",
		"{state: {waiting: {reason: ContainerCreating}}}":       "",
		"{state: {waiting: {reason: ErrImagePull}}}":            v1alpha1.ReasonImagePullFailed,
		"{state: {waiting: {message: no Secret}}}":              v1alpha1.ReasonPodBlocked,
		"{state: {terminated: {reason: OOMKilled}}}":            v1alpha1.ReasonEngineCrashing,
		"{lastState: {terminated: {exitCode: 1}}}":              v1alpha1.ReasonEngineCrashing,
	} {
		var pod corev1.Pod
		if err := yaml.UnmarshalStrict([]byte("["+container+"]"), &pod.Status.ContainerStatuses); err != nil {
			t.Fatal(err)
		}
		if got := kube.Cause(ContainerProblem(pod)).Reason; got != reason {
			t.Errorf("%s: got %q, want %q", container, got, reason)
		}
	}
}
