//go:build e2e

package e2e

import (
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/internal/crewlayout"
	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/kubetest"
)

//go:embed saving_crew.py
var savingCrew string

// inspection runs after the crew, in a container like its own.
const inspection = `
import os, pathlib
print("uid", os.getuid(), "read-only", bool(os.statvfs("/").f_flag & os.ST_RDONLY))
print(*pathlib.Path("/tmp").rglob("*"), sep="\n")
`

func applyQuickstart(n kubetest.Namespace) *v1alpha1.MemoryTenant {
	run(n.T, kubectl(n, "apply", "-f", "examples/quickstart.yaml"))
	tenant := kubetest.Get[v1alpha1.MemoryTenant](n, "acme")
	n.AwaitReady(tenant)
	return tenant
}

// exampleJob has the image that hack/cluster loaded.
func exampleJob(n kubetest.Namespace, name string) *batchv1.Job {
	manifest, err := os.ReadFile("examples/offline-crew/job.yaml")
	n.Must(err)
	var job batchv1.Job
	n.Must(yaml.UnmarshalStrict(manifest, &job))
	job.Name = name
	job.Spec.Template.Spec.Containers[0].Image = "localhost/offline-crew:dev"
	return &job
}

// startJob creates the example's Job, with one try.
func startJob(n kubetest.Namespace, name string, change func(pod *corev1.PodSpec)) {
	job := exampleJob(n, name)
	job.Spec.BackoffLimit = new(int32(0))
	change(&job.Spec.Template.Spec)
	n.Must(n.Client.Create(n.T.Context(), job))
}

// logs returns all that a Job has printed so far, or why that cannot be had.
func logs(n kubetest.Namespace, name string) string {
	output, _ := kubectl(n, "logs", "job/"+name, "--all-containers").CombinedOutput()
	return string(output)
}

// finish waits for a Job to succeed, and returns its logs.
func finish(n kubetest.Namespace, name string) string {
	n.T.Helper()
	enginetest.Eventually(n.T, func() error {
		status := kubetest.Get[batchv1.Job](n, name).Status
		if status.Failed > 0 {
			n.T.Fatalf("job %s failed:\n%s", name, logs(n, name))
		}
		if status.Succeeded == 0 {
			return fmt.Errorf("job %s has not finished: %+v", name, status)
		}
		return nil
	})
	return logs(n, name)
}

func TestTheExampleJobRunsWithAReadOnlyRoot(t *testing.T) {
	n := newNamespace(t)
	tenant := applyQuickstart(n)

	startJob(n, "learn", func(pod *corev1.PodSpec) {
		pod.InitContainers = slices.Clone(pod.Containers)
		inspector := &pod.Containers[0]
		inspector.Name, inspector.Command, inspector.Args = "inspect", []string{"python", "-c", inspection}, nil
	})
	output := finish(n, "learn")
	_, files, confined := strings.Cut(strings.ToLower(output), "uid 65532 read-only true\n")
	// The task outputs show that this is the directory that the crew wrote to.
	hasLocalStore := strings.Contains(files, "lance") || strings.Contains(files, "chroma")
	if !confined || !strings.Contains(files, "task_outputs") || hasLocalStore {
		t.Errorf("want a confined crew that leaves its task outputs, and no LanceDB or Chroma data:\n%s", output)
	}

	startJob(n, "ask", func(pod *corev1.PodSpec) { pod.Containers[0].Args = []string{"When do deploys go out?"} })
	prompt := finish(n, "ask")
	hasMemory := strings.Contains(prompt, "Deploys go out on Friday.")
	hasKnowledge := strings.Contains(prompt, "approval of the on-call engineer")
	if !hasMemory || !hasKnowledge {
		t.Errorf("the prompt lacks the memory or the knowledge:\n%s", prompt)
	}

	// What the crew has remembered expires, and its knowledge stays.
	pod := enginePod(n)
	n.Must(n.Patch(tenant, `{"spec": {"retention": {"unusedFor": "1s"}}}`))
	n.AwaitReady(tenant)
	engine := connect(n, n.Binding(tenant))
	count := func(kind crewlayout.Kind) int {
		selected, err := json.Marshal(crewlayout.OfKind(kind))
		n.Must(err)
		found, err := engine.Count(t.Context(), wire.Selection{Filter: selected})
		n.Must(err)
		return found
	}
	enginetest.Eventually(t, func() error {
		memories, knowledge := count(crewlayout.Memory), count(crewlayout.Knowledge)
		if memories > 0 || knowledge == 0 {
			return fmt.Errorf("there are %d memories, and %d pieces of knowledge", memories, knowledge)
		}
		return nil
	})
	expectNoRestart(n, pod)
}

func TestACrewThatIsSavingWhileTheEngineIsDeletedLosesNothing(t *testing.T) {
	n := newNamespace(t)
	tenant := applyQuickstart(n)
	engine := connect(n, n.Binding(tenant))
	facts := make([]string, 10)
	for i := range facts {
		facts[i] = fmt.Sprintf("Train %d leaves from platform %d.", i, 100+i)
	}
	expectStored := func(want []string) {
		t.Helper()
		query := wire.Query{QueryVector: slices.Repeat(wire.Vector{1}, 384), TopK: new(100)}
		matches, err := engine.Query(t.Context(), query)
		n.Must(err)
		var stored []string
		for _, match := range matches {
			stored = append(stored, match.Text)
		}
		slices.Sort(stored)
		if !slices.Equal(stored, want) {
			t.Errorf("the engine has %q, want %q", stored, want)
		}
	}

	startJob(n, "saving", func(pod *corev1.PodSpec) {
		pod.Containers[0].Command, pod.Containers[0].Args = []string{"python", "-c", savingCrew}, facts
	})
	enginetest.Eventually(t, func() error {
		time.Sleep(time.Second) // kubectl, run without a pause, would starve the crew
		if output := logs(n, "saving"); !strings.Contains(output, "A save is under way.") {
			return errors.New("the crew has not reached its middle save:\n" + output)
		}
		return nil
	})
	expectStored(facts[:len(facts)/2])
	n.Must(n.Client.Delete(t.Context(), &enginePods(n)[0]))

	// A failure event, a warning or an error would be among these lines.
	output := finish(n, "saving")
	if output != "A save is under way.\nThe engine is away.\nA request met the outage.\n" {
		t.Errorf("the crew printed:\n%s", output)
	}
	n.AwaitReady(tenant)
	expectStored(facts)
}
