package workload

import (
	"context"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/kube"
)

func TestWhatARolloutWaitsFor(t *testing.T) {
	const (
		ready         = "status: {conditions: [{type: Ready, status: 'True'}]}"
		oldReady      = "metadata: {annotations: {crewmemory.dev/revision: old}}, " + ready
		stopping      = "metadata: {deletionTimestamp: '2026-01-01T00:00:00Z'}, " + ready
		crashed       = "status: {containerStatuses: [{state: {terminated: {exitCode: 1}}}]}"
		running       = "status: {podIP: a, containerStatuses: [{name: warm-server, state: {running: {}}}]}"
		unschedulable = "status: {conditions: [{type: PodScheduled, status: 'False', message: no node}]}"
	)
	for name, c := range map[string]struct {
		replicas             int32
		isRolling, isOldSpec bool
		pods                 []string
		message              string
	}{
		"a pod that serves":       {replicas: 1, pods: []string{ready}},
		"a pod of the old spec":   {replicas: 1, isOldSpec: true, pods: []string{crashed}, message: "for the pod of"},
		"a pod that has crashed":  {replicas: 1, pods: []string{crashed}, message: "exited with code 1"},
		"a pod with no node":      {replicas: 1, pods: []string{unschedulable}, message: "not serving: no node"},
		"a pod that stops":        {replicas: 1, pods: []string{stopping}, message: "leave the volume"},
		"hibernation":             {message: "is hibernated"},
		"hibernation with a pod":  {pods: []string{ready}, message: "to stop"},
		"replicas that all serve": {replicas: 2, isRolling: true, pods: []string{ready, ready}},
		"an old replica":          {replicas: 2, isRolling: true, pods: []string{ready, oldReady}, message: "1 of 2"},
		"an unready replica":      {replicas: 1, isRolling: true, pods: []string{running}, message: "no database"},
	} {
		rollout := Rollout{
			Crew:          &v1alpha1.CrewMemory{Spec: v1alpha1.CrewMemorySpec{Replicas: &c.replicas}},
			Applied:       Applied{IsRolledOut: !c.isOldSpec},
			IsRolling:     c.isRolling,
			CheckDatabase: func(context.Context, string) error { return kube.Waiting("Reason", "no database") },
		}
		rollout.Applied.Deployment.Status.AvailableReplicas = c.replicas
		for _, text := range c.pods {
			var pod corev1.Pod
			if err := yaml.UnmarshalStrict([]byte("{"+text+"}"), &pod); err != nil {
				t.Fatal(err)
			}
			pod.CreationTimestamp = metav1.Now()
			rollout.Pods = append(rollout.Pods, pod)
		}
		err := rollout.Check(t.Context())
		if (err == nil) != (c.message == "") || !strings.Contains(kube.Cause(err).Message, c.message) {
			t.Errorf("%s: got %v, want %q", name, err, c.message)
		}
	}
}
