//go:build e2e

package e2e

import (
	_ "embed"
	"fmt"
	"slices"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	engineclient "crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/kubetest"
)

//go:embed steady_crew.py
var steadyCrew string

func bothPods(n kubetest.Namespace) []corev1.Pod {
	n.T.Helper()
	pods := enginePods(n)
	if len(pods) != 2 || !isPodReady(&pods[0]) || !isPodReady(&pods[1]) {
		n.T.Fatalf("want two ready pods, got %+v", pods)
	}
	return pods
}

// awaitMoreSaves returns the number of records once the crew has added to it.
func awaitMoreSaves(n kubetest.Namespace, engine *engineclient.Client) (count int) {
	n.T.Helper()
	before := -1
	enginetest.Eventually(n.T, func() (err error) {
		time.Sleep(100 * time.Millisecond)
		count, err = engine.Count(n.T.Context(), wire.Selection{})
		if err != nil {
			return err
		}
		if before < 0 {
			before = count
		}
		if kubetest.Get[batchv1.Job](n, "steady").Status.Failed > 0 {
			n.T.Fatalf("the crew failed:\n%s", logs(n, "steady"))
		} else if count == before {
			return fmt.Errorf("the crew stays at %d saves", count)
		}
		return nil
	})
	return count
}

func TestARollingUpdateUnderARunningCrewFailsNoCall(t *testing.T) {
	n := newNamespace(t)
	crew := n.CrewMemory("research", onPostgres(n, v1alpha1.CrewMemorySpec{InputDim: 384}))
	tenant := n.Tenant("acme", "research")
	n.AwaitReady(crew, tenant)
	engine, old := connect(n, n.Binding(tenant)), bothPods(n)
	startJob(n, "steady", func(pod *corev1.PodSpec) {
		pod.Containers[0].Command, pod.Containers[0].Args = []string{"python", "-c", steadyCrew}, nil
	})

	before := awaitMoreSaves(n, engine)
	n.Must(n.Patch(crew, `{"spec": {"image": "`+nextImage+`"}}`))
	awaitGone(t, &old[0], &old[1])
	n.AwaitReady(crew, tenant)
	for _, pod := range bothPods(n) {
		if pod.Spec.Containers[0].Image != nextImage {
			t.Errorf("pod %s runs %s", pod.Name, pod.Spec.Containers[0].Image)
		}
	}
	// The one process saved before either old pod was told to go, and saves now that both are gone.
	after := awaitMoreSaves(n, engine)
	run(t, kubectl(n, "exec", "job/steady", "--", "python", "-c", "open('/tmp/stop', 'x')"))

	// A failure event, a warning or an error would be another line.
	const summary = "%d facts, %d calls, %d retries\n"
	var facts, calls, retries int
	output := finish(n, "steady")
	_, err := fmt.Sscanf(output, summary, &facts, &calls, &retries)
	if err != nil || output != fmt.Sprintf(summary, facts, calls, retries) || calls < facts {
		t.Fatalf("the crew printed:\n%s", output)
	}
	t.Logf("the update ran from save %d to save %d; %s", before, after, output)

	var stored, want []string
	withText := wire.Listing{Projection: wire.Projection{Include: []string{"text"}}}
	for page, err := range engine.Pages(t.Context(), withText) {
		n.Must(err)
		for _, document := range page.Documents {
			stored = append(stored, *document.Text)
		}
	}
	for i := range facts {
		want = append(want, fmt.Sprintf("Train %d has left.", i))
	}
	slices.Sort(want)
	slices.Sort(stored)
	if !slices.Equal(stored, want) {
		t.Errorf("the engine has %q, want each of %d facts once", stored, facts)
	}
}

func TestADrainLeavesOneReplicaServingAndTheDatabaseOutlivesTheCrewMemory(t *testing.T) {
	n := newNamespace(t)
	var nodes corev1.NodeList
	n.Must(admin.List(t.Context(), &nodes))
	// Taking the label away is a cordon for this test alone.
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: nodes.Items[0].Name}}
	label := func(value string) { n.Must(n.Patch(node, `{"metadata": {"labels": {"`+n.Name+`": `+value+`}}}`)) }
	label(`"welcome"`)
	replicated := onPostgres(n, spec)
	offerDatabaseCA(n)
	replicated.Pod.NodeSelector, replicated.DeletionPolicy = map[string]string{n.Name: "welcome"}, v1alpha1.Delete
	m := newMemory(n, replicated)

	var claims corev1.PersistentVolumeClaimList
	n.Must(n.Client.List(t.Context(), &claims))
	if len(claims.Items) > 0 {
		t.Errorf("there is a claim %s", claims.Items[0].Name)
	}
	pods := bothPods(n)
	for _, pod := range pods {
		direct := *m
		direct.binding.Dial = dialPod(pod)
		direct.expectRecords()
	}

	evict := func(pod corev1.Pod) error {
		return n.Client.SubResource("eviction").Create(t.Context(), &pod, &policyv1.Eviction{})
	}
	m.underTraffic(func() {
		label("null")
		enginetest.Eventually(t, func() error { return evict(pods[0]) })
		awaitGone(t, &pods[0])
		if err := evict(pods[1]); !apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause) {
			t.Errorf("evicting the last replica gave %v", err)
		}
		label(`"welcome"`)
		enginetest.Eventually(t, func() error { return evict(pods[1]) })
		awaitGone(t, &pods[1])
	})
	m.expectReadyWithRecords()

	pods = bothPods(n)
	budget := kubetest.Get[policyv1.PodDisruptionBudget](n, "research-warm")
	n.Must(n.Client.Delete(t.Context(), m.crew))
	awaitGone(t, m.crew, budget, &pods[0], &pods[1])
	m.crew = n.CrewMemory("research", replicated)
	n.AwaitReady(m.crew, m.tenant)
	m.binding = n.Binding(m.tenant)
	m.expectRecords()
}
