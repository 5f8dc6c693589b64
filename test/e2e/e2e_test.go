//go:build e2e

// Package e2e tests an installed operator with real pods. hack/e2e runs it in the cluster's network.
package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/clientcmd"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers"
	engineclient "crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/kubetest"
)

var spec = v1alpha1.CrewMemorySpec{InputDim: 3, MaxTopK: 250}

func newNamespace(t *testing.T) kubetest.Namespace {
	// Only hack/cluster sets this, so that the tests cannot run against someone's current context.
	kubeconfig := os.Getenv("WARM_E2E_KUBECONFIG")
	if kubeconfig == "" {
		t.Fatal("run these tests with make e2e")
	}
	ctrl.SetLogger(logr.Discard())
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	enginetest.Must(t, err)
	config.QPS = -1
	scheme, err := controllers.NewScheme()
	enginetest.Must(t, err)
	admin, err := client.New(config, client.Options{Scheme: scheme})
	enginetest.Must(t, err)
	return kubetest.NewNamespace(t, admin)
}

// connect reaches the Service that the binding names. It looks the address up in the API,
// because a kind node does not use the cluster's DNS. The operator and the demo's crews do.
func connect(n kubetest.Namespace, binding engineclient.Config) *engineclient.Client {
	binding.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		host, port, _ := net.SplitHostPort(address)
		var service corev1.Service
		if err := n.Client.Get(ctx, client.ObjectKey{Name: strings.TrimSuffix(host, "."+n.Name+".svc")}, &service); err != nil {
			return nil, err
		}
		return new(net.Dialer).DialContext(ctx, network, net.JoinHostPort(service.Spec.ClusterIP, port))
	}
	return n.Connect(binding)
}

func document(id string, vector ...float32) wire.Document {
	return wire.Document{ID: &id, Text: "text of " + id, Vector: vector}
}

func everything(n kubetest.Namespace, engine *engineclient.Client) ([]wire.Match, error) {
	return engine.Query(n.T.Context(), wire.Query{QueryVector: wire.Vector{1, 0, 0}, TopK: new(int(spec.MaxTopK))})
}

func expectStatus(t *testing.T, err error, status int, message string) {
	t.Helper()
	if engineclient.Status(err) != status || !strings.Contains(err.Error(), message) {
		t.Errorf("got %v, want %d with %q", err, status, message)
	}
}

func enginePods(n kubetest.Namespace) []corev1.Pod {
	var pods corev1.PodList
	n.Must(n.Client.List(n.T.Context(), &pods, client.MatchingLabels{"app.kubernetes.io/name": "warm-server"}))
	return pods.Items
}

func kubectl(n kubetest.Namespace, args ...string) *exec.Cmd {
	return exec.CommandContext(n.T.Context(), "kubectl",
		append([]string{"--kubeconfig", os.Getenv("WARM_E2E_KUBECONFIG"), "--namespace", n.Name}, args...)...)
}

func TestApplyToReady(t *testing.T) {
	n := newNamespace(t)
	crew, tenant := n.CrewMemory("research", spec), n.Tenant("acme", "research")
	n.AwaitReady(tenant)
	engine := connect(n, n.Binding(tenant))
	n.Must(engine.Put(t.Context(), document("a", 1, 0, 0)))
	n.AwaitReady(crew)

	secret := kubetest.Get[corev1.Secret](n, "acme-memory").Data
	args := kubetest.Get[appsv1.Deployment](n, "research-warm").Spec.Template.Spec.Containers[0].Args
	dimension, maxFetch := string(secret["WARM_INPUT_DIM"]), string(secret["WARM_MAX_FETCH"])
	if dimension != "3" || maxFetch != "250" || !slices.Contains(args, "--input-dim="+dimension) || !slices.Contains(args, "--max-top-k="+maxFetch) {
		t.Errorf("the Secret says %s and %s, and the args are %q", dimension, maxFetch, args)
	}
	expectStatus(t, engine.Put(t.Context(), document("b", 1, 0, 0, 0, 0)), http.StatusUnprocessableEntity,
		"vector has 5 dimensions, but this server takes 3")
}

func TestKeysWorkTheMomentTheyAreReadyAndOnlyForTheirTenant(t *testing.T) {
	n := newNamespace(t)
	n.AwaitReady(n.CrewMemory("research", spec))
	pod := enginePods(n)[0]
	var tenants []*v1alpha1.MemoryTenant
	for _, name := range []string{"a", "b", "c"} {
		tenant := n.Tenant(name, "research")
		n.AwaitReady(tenant)
		engine := connect(n, n.Binding(tenant))
		n.Must(engine.Put(t.Context(), document(name, 1, 0, 0)))
		if matches, err := everything(n, engine); err != nil || len(matches) != 1 || matches[0].ID != name {
			t.Errorf("tenant %s sees %v, %v", name, matches, err)
		}
		tenants = append(tenants, tenant)
	}

	a := n.Binding(tenants[0])
	aOnB := a
	aOnB.Tenant = "b"
	_, err := everything(n, connect(n, aOnB))
	expectStatus(t, err, http.StatusForbidden, "tenant_forbidden")

	n.Must(n.Client.Delete(t.Context(), tenants[0]))
	revoked := connect(n, a)
	enginetest.Eventually(t, func() error {
		if _, err := everything(n, revoked); engineclient.Status(err) != http.StatusUnauthorized {
			return fmt.Errorf("the deleted tenant's key gets %w", err)
		}
		return nil
	})
	if now := enginePods(n)[0]; now.UID != pod.UID || now.Status.ContainerStatuses[0].RestartCount > 0 {
		t.Error("changing the keys restarted the engine")
	}
}

func TestC15RecordsOutliveThePodAndTheCrewMemory(t *testing.T) {
	n := newNamespace(t)
	crew, tenant := n.CrewMemory("research", spec), n.Tenant("acme", "research")
	n.AwaitReady(crew, tenant)
	// One binding for as long as the tenant exists, like a crew whose variables never refresh.
	engine := connect(n, n.Binding(tenant))
	documents := make([]wire.Document, 100)
	for i := range documents {
		documents[i] = document(fmt.Sprint(i), 1, float32(i), 0)
		n.Must(engine.Put(t.Context(), documents[i]))
	}
	expectAll := func() {
		t.Helper()
		n.AwaitReady(crew, tenant)
		matches, err := everything(n, engine)
		if err != nil || !slices.EqualFunc(matches, documents, func(m wire.Match, d wire.Document) bool { return m.Text == d.Text }) {
			t.Fatalf("got %d records, %v; want the 100 in order", len(matches), err)
		}
	}
	awaitGone := func(object client.Object) {
		t.Helper()
		enginetest.Eventually(t, func() error {
			if err := n.Client.Get(t.Context(), client.ObjectKeyFromObject(object), object); !apierrors.IsNotFound(err) {
				return errors.Join(fmt.Errorf("%s is still there", object.GetName()), err)
			}
			return nil
		})
	}

	pod := &enginePods(n)[0]
	n.Must(n.Client.Delete(t.Context(), pod))
	awaitGone(pod)
	expectAll()

	const nextImage = "localhost/warm-server:next"
	pod = &enginePods(n)[0]
	n.Must(n.Patch(crew, `{"spec": {"image": "`+nextImage+`"}}`))
	awaitGone(pod)
	expectAll()
	if pod = &enginePods(n)[0]; pod.Spec.Containers[0].Image != nextImage {
		t.Errorf("the engine runs %s", pod.Spec.Containers[0].Image)
	}

	n.Must(n.Client.Delete(t.Context(), crew))
	awaitGone(pod)
	n.Await(tenant, v1alpha1.ConditionReconciling, v1alpha1.ReasonCrewMemoryNotFound)
	crew = n.CrewMemory("research", spec)
	expectAll()

	pod, secret := &enginePods(n)[0], kubetest.Get[corev1.Secret](n, tenant.SecretName())
	n.Must(n.Client.Delete(t.Context(), tenant))
	n.Must(n.Client.Delete(t.Context(), crew))
	for _, object := range []client.Object{tenant, crew, secret, pod} {
		awaitGone(object)
	}
	crew, tenant = n.CrewMemory("research", spec), n.Tenant("acme", "research")
	engine = connect(n, n.Binding(tenant))
	expectAll()
}

func TestATenantBecomesReadyWhenItsCrewMemoryAppears(t *testing.T) {
	n := newNamespace(t)
	tenant := n.Tenant("acme", "research")
	if message := n.Await(tenant, v1alpha1.ConditionReconciling, v1alpha1.ReasonCrewMemoryNotFound); !strings.Contains(message, "research") {
		t.Errorf("the message is %q", message)
	}
	n.CrewMemory("research", spec)
	n.AwaitReady(tenant)
	n.Must(connect(n, n.Binding(tenant)).Put(t.Context(), document("a", 1, 0, 0)))
}

func TestKubectlApplyRefusesACrewMemoryWithNoDimension(t *testing.T) {
	n := newNamespace(t)
	apply := kubectl(n, "apply", "-f", "-")
	apply.Stdin = strings.NewReader("apiVersion: crewmemory.dev/v1alpha1\nkind: CrewMemory\nmetadata: {name: a}\nspec: {maxTopK: 10}")
	if output, err := apply.CombinedOutput(); err == nil || !strings.Contains(string(output), "set inputDim") {
		t.Errorf("got %v: %s", err, output)
	}
}
