package chart

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/resources"
	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/kubetest"
)

const (
	leading    = `leader_election_master_status{name="warm-operator.crewmemory.dev"} 1`
	standingBy = `leader_election_master_status{name="warm-operator.crewmemory.dev"} 0`
)

var spec = v1alpha1.CrewMemorySpec{InputDim: 3}

// awaitWorkload waits until the operator has done all that it can for a CrewMemory with no pod.
func awaitWorkload(n kubetest.Namespace, crew *v1alpha1.CrewMemory) *appsv1.Deployment {
	n.T.Helper()
	n.Await(crew, v1alpha1.ConditionReconciling, v1alpha1.ReasonEngineStarting)
	return kubetest.Get[appsv1.Deployment](n, resources.EngineID(crew).Name)
}

// serve makes a CrewMemory and a tenant, and runs the engine until it accepts the tenant's key.
// It makes no Pod object, so the operator dials no address of a network that envtest lacks.
func serve(n kubetest.Namespace) (*v1alpha1.CrewMemory, *v1alpha1.MemoryTenant, *kubetest.Pod) {
	crew, tenant := n.CrewMemory("research", spec), n.Tenant("acme", "research")
	template := awaitWorkload(n, crew).Spec.Template
	pod := &kubetest.Pod{Namespace: n, Object: &corev1.Pod{Spec: template.Spec}, Root: n.T.TempDir()}
	pod.RefreshMounts()
	var args []string
	for _, arg := range pod.Object.Spec.Containers[0].Args {
		args = append(args, strings.Replace(arg, "=/", "="+pod.Root+"/", 1))
	}
	kubetest.Routes.Store(resources.Address(crew), enginetest.Start(n.T, nil, args...).Address)
	enginetest.Eventually(n.T, func() error {
		pod.RefreshMounts()
		return pod.Try(n.Binding(tenant))
	})
	return crew, tenant, pod
}

// snapshot holds what must not change: each object's identity, spec and data.
func (c cluster) snapshot(n kubetest.Namespace) string {
	c.T.Helper()
	return c.run("kubectl", "get", "--namespace="+n.Name, "crds,warm,deployments,services,pvc,secrets",
		`--output=jsonpath={range .items[*]}{.kind} {.metadata.name} {.metadata.uid} {.metadata.generation} `+
			`{.metadata.deletionTimestamp} {.data}{"\n"}{end}`)
}

// awaitReconcile has the running operator reconcile both resources, by removing the conditions that it then restores.
func awaitReconcile(n kubetest.Namespace, crew *v1alpha1.CrewMemory, tenant *v1alpha1.MemoryTenant) {
	n.T.Helper()
	noConditions := client.RawPatch(client.Merge.Type(), []byte(`{"status": {"conditions": null}}`))
	for _, resource := range []client.Object{crew, tenant} {
		n.Must(n.Client.Status().Patch(n.T.Context(), resource, noConditions))
		n.Await(resource, v1alpha1.ConditionReconciling, v1alpha1.ReasonEngineStarting)
	}
}

func TestRendersAreIdenticalAndKeysOutliveReapplyRestartAndUpgrade(t *testing.T) {
	c := newCluster(t)
	firstRender := run(t, "helm", "template", chart, monitoring)
	equal(t, "a second render", run(t, "helm", "template", chart, monitoring), firstRender)
	c.install(chart)
	operator, n := c.startOperator(), c.namespace("a")
	crew, tenant, pod := serve(n)
	binding, before := n.Binding(tenant), c.snapshot(n)

	c.run("kubectl", "apply", "--namespace="+n.Name, "--filename", write(t, t.TempDir(), "tenant.yaml", `
apiVersion: crewmemory.dev/v1alpha1
kind: MemoryTenant
metadata: {name: acme}
spec: {crewMemoryRef: {name: research}}`))
	for _, between := range []func(){func() {}, func() { c.install(chart, "--set=image.tag=0.4.0") }} {
		operator.stop()
		between()
		operator = c.startOperator()
		awaitReconcile(n, crew, tenant)
		equal(t, "the objects", c.snapshot(n), before)
		pod.RefreshMounts()
		must(t, pod.Try(binding))
	}
}

func TestAnUpgradeBringsANewFieldOfACRD(t *testing.T) {
	c, older := newCluster(t), t.TempDir()
	must(t, os.CopyFS(older, os.DirFS(chart)))
	const crd = "generated/crewmemory.dev_crewmemories.yaml"
	field := regexp.MustCompile(`(?m)^ {14}networkPolicy:\n( {15,}.*\n|\n)+`)
	write(t, older, crd, field.ReplaceAllString(read(t, filepath.Join(older, crd)), ""))
	// The older release also has the first values, and the upgrade reuses them.
	write(t, older, "values.yaml", read(t, "testdata/first-values.yaml"))
	c.install(older, "--set=image.repository=registry.test/operator")
	n := c.namespace("a")
	crew := n.CrewMemory("research", v1alpha1.CrewMemorySpec{InputDim: 3, NetworkPolicy: &v1alpha1.NetworkPolicy{}})
	if kubetest.Get[v1alpha1.CrewMemory](n, crew.Name).Spec.NetworkPolicy != nil {
		t.Fatal("the older CRD has the field")
	}

	c.install(chart, "--reuse-values")
	equal(t, "the image", c.startOperator().container.Image, "registry.test/operator:0.3.0")
	// The API server takes up a changed CRD a moment after storing it.
	enginetest.Eventually(t, func() error {
		n.Must(n.Patch(crew, `{"spec": {"networkPolicy": {}}}`))
		if kubetest.Get[v1alpha1.CrewMemory](n, crew.Name).Spec.NetworkPolicy == nil {
			return errors.New("the field is not stored")
		}
		return nil
	})
	admitsTheOperator(c, n)
}

// admitsTheOperator checks that the NetworkPolicy of "research" selects the installed operator's pod.
func admitsTheOperator(c cluster, n kubetest.Namespace) {
	c.T.Helper()
	namespace := kubetest.Get[corev1.Namespace](c.Namespace, c.Name)
	pod := kubetest.Get[appsv1.Deployment](c.Namespace, "warm-operator").Spec.Template
	peers := kubetest.Get[networkingv1.NetworkPolicy](n, "research-warm").Spec.Ingress[0].From
	if !slices.ContainsFunc(peers, func(peer networkingv1.NetworkPolicyPeer) bool {
		return selects(c.T, peer.NamespaceSelector, namespace.Labels) && selects(c.T, peer.PodSelector, pod.Labels)
	}) {
		c.T.Errorf("the operator is not among %v", peers)
	}
}

func selects(t *testing.T, selector *metav1.LabelSelector, set labels.Set) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	must(t, err)
	return parsed.Matches(set)
}

func TestUninstallKeepsEverythingAndReinstallRestartsNothing(t *testing.T) {
	c := newCluster(t)
	c.install(chart)
	operator, n := c.startOperator(), c.namespace("a")
	crew, tenant, pod := serve(n)
	binding, before := n.Binding(tenant), c.snapshot(n)

	operator.stop()
	c.run("helm", "uninstall", "warm-operator")
	left := c.run("kubectl", "get", "deployments,clusterroles",
		"--selector=app.kubernetes.io/name=warm-operator", "--output=name")
	equal(t, "what is left of the operator", left, "")
	equal(t, "after the uninstall", c.snapshot(n), before)
	must(t, pod.Try(binding))

	c.install(chart)
	c.startOperator()
	awaitReconcile(n, crew, tenant)
	equal(t, "after the reinstall", c.snapshot(n), before)
	pod.RefreshMounts()
	must(t, pod.Try(binding))

	c.install(chart, "--set=crds.install=false")
	equal(t, "after giving up the CRDs", c.snapshot(n), before)
}

// exercise has the operator make, change and delete every kind of object that it manages.
func exercise(c cluster, n kubetest.Namespace) {
	t := c.T
	await := func(kinds, want string) {
		t.Helper()
		enginetest.Eventually(t, func() error {
			listed := c.run("kubectl", "get", "--namespace="+n.Name, kinds, "--output=jsonpath={.items[*].kind}")
			if got := strings.Fields(listed); strings.Join(got, " ") != want {
				return fmt.Errorf("there are %q, not %q", got, want)
			}
			return nil
		})
	}
	crew := n.CrewMemory("research", v1alpha1.CrewMemorySpec{
		InputDim:       3,
		DeletionPolicy: v1alpha1.Delete,
		NetworkPolicy:  &v1alpha1.NetworkPolicy{},
		Monitoring:     &v1alpha1.Monitoring{},
	})
	tenant := n.Tenant("acme", "research")
	n.Must(n.Patch(tenant, `{"spec": {"deletionPolicy": "Delete", "readOnlySecretName": "acme-reader"}}`))
	kubetest.Get[corev1.Secret](n, "acme-reader")
	await("deployments,services,pvc,networkpolicies,servicemonitors",
		"Deployment Service PersistentVolumeClaim NetworkPolicy ServiceMonitor")
	admitsTheOperator(c, n)

	n.Must(n.Patch(crew, `{"spec": {"maxTopK": 7, "networkPolicy": null, "monitoring": null}}`))
	if args := awaitWorkload(n, crew).Spec.Template.Spec.Containers[0].Args; !slices.Contains(args, "--max-top-k=7") {
		t.Errorf("the engine has %v", args)
	}
	await("networkpolicies,servicemonitors", "")

	n.Must(errors.Join(n.Client.Delete(t.Context(), tenant), n.Client.Delete(t.Context(), crew)))
	enginetest.Eventually(t, func() error {
		// Nothing here removes the finalizer that protects a claim.
		claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: "research-warm"}}
		if err := n.Patch(claim, `{"metadata": {"finalizers": null}}`); !apierrors.IsNotFound(err) {
			return fmt.Errorf("the claim stays: %w", err)
		}
		return nil
	})
	await("warm", "")
	enginetest.Eventually(t, func() error {
		var events corev1.EventList
		n.Must(n.Client.List(t.Context(), &events))
		if len(events.Items) == 0 {
			return errors.New("no event")
		}
		return nil
	})
}

// can asks the API server's authoriser. A request is like "update crewmemories --subresource=scale".
func (c cluster) can(user, namespace, request string) bool {
	c.T.Helper()
	args := []string{"--kubeconfig=" + c.kubeconfig, "auth", "can-i", "--as=" + user, "--namespace=" + namespace}
	answer, err := command(c.T, "kubectl", append(args, strings.Fields(request)...)...).Output()
	if string(answer) != "no\n" {
		c.Must(err)
	}
	return err == nil
}

const operatorUser = "system:serviceaccount:" + operatorNamespace + ":warm-operator"

func TestTheClusterWideRoleIsEnoughAndNoMore(t *testing.T) {
	c := newCluster(t)
	c.addMonitoringKinds()
	c.install(chart, "--set=engine.autoUpgrade=true")
	c.startOperator()
	exercise(c, c.namespace("a"))
	for request, want := range map[string]bool{
		"patch pods": true, "create pods": false, "create pods --subresource=exec": false, "get configmaps": false,
		"delete crewmemories": false, "create rolebindings": false, "create leases": false, "list nodes": false,
	} {
		equal(t, request, c.can(operatorUser, "a", request), want)
	}
}

func TestAScopedInstallNeedsNothingClusterWide(t *testing.T) {
	c := newCluster(t)
	c.addMonitoringKinds()
	c.run("kubectl", "apply", "--server-side", "--kustomize=../../config/crd")
	a, b, other := c.namespace("a"), c.namespace("b"), c.namespace("other")
	for _, namespace := range []string{operatorNamespace, "a", "b"} {
		c.run("kubectl", "create", "rolebinding", "installer",
			"--namespace="+namespace, "--clusterrole=cluster-admin", "--user=installer")
	}
	c.install(chart, "--kube-as-user=installer", "--set=watchNamespaces={a,b},crds.install=false", monitoring)
	ignored := other.CrewMemory("research", spec)
	operator := c.startOperator()
	exercise(c, a)
	awaitWorkload(b, b.CrewMemory("research", spec))

	if page := operator.awaitMetric(`namespace="b"`); strings.Contains(page, `namespace="other"`) {
		t.Error("the operator sees another namespace")
	}
	conditions := kubetest.Get[v1alpha1.CrewMemory](other, ignored.Name).Status.Conditions
	equal(t, "the conditions in another namespace", len(conditions), 0)
	for namespace, want := range map[string]bool{"a": true, "other": false, operatorNamespace: false} {
		equal(t, "reading Secrets in "+namespace, c.can(operatorUser, namespace, "get secrets"), want)
	}
}

func TestKustomizeInstallsAnOperatorInAnyNamespace(t *testing.T) {
	c, overlay := newCluster(t), t.TempDir()
	must(t, os.CopyFS(filepath.Join(overlay, "path/to/config"), os.DirFS("../../config")))
	guide := read(t, "../../docs/guides/install.md")
	documented := regexp.MustCompile("(?s)```yaml\n(resources:.*?)```").FindStringSubmatch(guide)[1]
	write(t, overlay, "kustomization.yaml", documented+"namespace: "+operatorNamespace)
	c.run("kubectl", "apply", "--server-side", "--kustomize="+overlay)
	c.awaitKinds()
	c.startOperator()
	n := c.namespace("a")
	crew := n.CrewMemory("research", v1alpha1.CrewMemorySpec{InputDim: 3, NetworkPolicy: &v1alpha1.NetworkPolicy{}})
	container := awaitWorkload(n, crew).Spec.Template.Spec.Containers[0]
	equal(t, "the image", container.Image, "registry.example.com/platform/warm-server:0.3.0")
	admitsTheOperator(c, n)
}

func TestOneOfTwoOperatorsLeadsAndTheOtherTakesOver(t *testing.T) {
	c := newCluster(t)
	c.install(chart, "--set=replicas=2")
	first, n := c.startOperator(), c.namespace("a")
	first.awaitMetric(leading)
	second := c.startOperator() // whose probes pass while it stands by
	crew := n.CrewMemory("research", spec)
	awaitWorkload(n, crew)
	first.awaitMetric("warm_operator_resource_status")
	page := second.awaitMetric(standingBy)
	if strings.Contains(page, "warm_operator_") || strings.Contains(page, "controller_runtime_reconcile_total{") {
		t.Errorf("both operators are at work:\n%s", page)
	}

	first.stop()
	n.Must(n.Patch(crew, `{"spec": {"maxTopK": 7}}`))
	awaitWorkload(n, crew)
	second.awaitMetric(leading)
	second.awaitMetric("warm_operator_resource_status")
}

func TestTheOpenShiftSwitchLeavesIdentitiesToThePlatform(t *testing.T) {
	c := newCluster(t)
	n := c.namespace("a")
	for _, isOpenShift := range []bool{false, true} {
		c.install(chart, fmt.Sprint("--set=openshift=", isOpenShift))
		operator := c.startOperator()
		engine := awaitWorkload(n, n.CrewMemory(fmt.Sprint("crew-", isOpenShift), spec))
		operator.stop()
		own := kubetest.Get[appsv1.Deployment](c.Namespace, "warm-operator")
		for deployment, want := range map[*appsv1.Deployment]bool{engine: !isOpenShift, own: false} {
			pod, err := json.Marshal(deployment.Spec.Template.Spec)
			must(t, err)
			for _, field := range []string{`"runAsUser"`, `"runAsGroup"`, `"fsGroup"`} {
				equal(t, deployment.Name+" has "+field, strings.Contains(string(pod), field), want)
			}
		}
	}
}

func TestViewAndEditAggregate(t *testing.T) {
	c := newCluster(t)
	c.install(chart)
	var roles rbacv1.ClusterRoleList
	c.Must(c.admin.List(t.Context(), &roles, client.MatchingLabels{resources.LabelName: resources.Manager}))
	for builtIn, mayWrite := range map[string]bool{"view": false, "edit": true, "admin": true} {
		// envtest has no controller to gather the rules, so bind what the built-in role selects.
		selector := kubetest.Get[rbacv1.ClusterRole](c.Namespace, builtIn).AggregationRule.ClusterRoleSelectors[0]
		for _, role := range roles.Items {
			if selects(t, &selector, role.Labels) {
				c.run("kubectl", "create", "rolebinding", builtIn+"-"+role.Name,
					"--clusterrole="+role.Name, "--user="+builtIn)
			}
		}
		want := map[string]bool{
			"watch crewmemories":                        true,
			"list memorytenants":                        true,
			"get crewmemories --subresource=status":     true,
			"create crewmemories":                       mayWrite,
			"delete memorytenants":                      mayWrite,
			"patch crewmemories --subresource=scale":    mayWrite,
			"patch crewmemories --subresource=status":   false,
			"update memorytenants --subresource=status": false,
			"get secrets":                               false,
		}
		// The authoriser learns of a binding a moment after it is made.
		enginetest.Eventually(t, func() error {
			for request, isAllowed := range want {
				if c.can(builtIn, operatorNamespace, request) != isAllowed {
					return fmt.Errorf("%s: %s is not %v", builtIn, request, isAllowed)
				}
			}
			return nil
		})
	}
}
