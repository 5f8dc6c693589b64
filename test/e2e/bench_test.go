//go:build e2e

package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	engineclient "crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/test/enginetest"
)

// Each benchmark is a whole scenario, to be run once: see "make bench-operator".

var (
	idleTime = flag.Duration("idle", 5*time.Minute, "how long to count the writes of an idle operator")
	rounds   = flag.Int("rounds", 9, "how often to measure what has a median")
)

// A bench is a benchmark in a namespace of its own.
type bench struct {
	*testing.B
	namespace string
}

func newBench(b *testing.B) bench {
	b.ReportMetric(0, "ns/op")
	return bench{b, createNamespace(b)}
}

func (b bench) named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: b.namespace, Name: name}
}

func (b bench) crew(name string) *v1alpha1.CrewMemory {
	return &v1alpha1.CrewMemory{ObjectMeta: b.named(name), Spec: spec}
}

func (b bench) tenant(name, crew string) *v1alpha1.MemoryTenant {
	return &v1alpha1.MemoryTenant{
		ObjectMeta: b.named(name),
		Spec:       v1alpha1.MemoryTenantSpec{CrewMemoryRef: v1alpha1.CrewMemoryRef{Name: crew}},
	}
}

func (b bench) create(objects ...client.Object) {
	for _, object := range objects {
		enginetest.Must(b, admin.Create(b.Context(), object))
	}
}

func (b bench) delete(objects ...client.Object) {
	for _, object := range objects {
		foreground := client.PropagationPolicy(metav1.DeletePropagationForeground)
		enginetest.Must(b, admin.Delete(b.Context(), object, foreground))
	}
	awaitGone(b, objects...)
}

func (b bench) awaitReady(resource client.Object, status *v1alpha1.Status) {
	enginetest.Eventually(b, func() error {
		err := admin.Get(b.Context(), client.ObjectKeyFromObject(resource), resource)
		if err != nil || !isReady(resource, *status) {
			return errors.Join(fmt.Errorf("%s has %+v", resource.GetName(), *status), err)
		}
		return nil
	})
}

func seconds(work func()) float64 {
	began := time.Now()
	work()
	return time.Since(began).Seconds()
}

// report returns the median.
func (b bench) report(name string, times []float64) float64 {
	slices.Sort(times)
	b.ReportMetric(times[len(times)/2], name+"-median-s")
	b.ReportMetric(times[len(times)-1], name+"-worst-s")
	return times[len(times)/2]
}

func BenchmarkApplyToFirstQuery(tb *testing.B) {
	b := newBench(tb)
	untilFirstQuery := func(binding func() (engineclient.Config, error), objects ...client.Object) float64 {
		defer b.delete(objects...)
		return seconds(func() {
			b.create(objects...)
			enginetest.Eventually(b, func() error {
				config, err := binding()
				if err != nil {
					return err
				}
				// A new Service can drop a packet, which TCP would send again only after a second.
				config.ConnectTimeout = 200 * time.Millisecond
				return queryOnce(b.Context(), config)
			})
		})
	}
	var managed, bare []float64
	for i := range *rounds {
		name := fmt.Sprint("crew-", i)
		tenant := b.tenant(name, name)
		fromSecret := func() (engineclient.Config, error) { return readBinding(b.Context(), tenant) }
		managed = append(managed, untilFirstQuery(fromSecret, b.crew(name), tenant))
		fixed := func() (engineclient.Config, error) {
			url := "http://" + name + "." + b.namespace + ".svc:8080"
			return engineclient.Config{URL: url, APIKey: "key", Tenant: "acme"}, nil
		}
		bare = append(bare, untilFirstQuery(fixed, b.bareEngine(name)...))
	}
	b.ReportMetric(b.report("operator", managed)/b.report("bare", bare), "ratio")
}

// bareEngine is the least that serves a query: no claim, no Secret and no TLS, and the operator's readiness probe.
func (b bench) bareEngine(name string) []client.Object {
	labels := map[string]string{"bare": name}
	pod := corev1.PodSpec{
		SecurityContext: &corev1.PodSecurityContext{
			RunAsNonRoot:   new(true),
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
		Volumes: []corev1.Volume{{Name: "data"}},
		Containers: []corev1.Container{{
			Name: "engine", Image: engineImage, Args: []string{"--input-dim=3", "--bind=:8080", "--data-dir=/data"},
			Env:          []corev1.EnvVar{{Name: "WARM_API_KEY", Value: "key"}},
			VolumeMounts: []corev1.VolumeMount{{Name: "data", MountPath: "/data"}},
			ReadinessProbe: &corev1.Probe{
				PeriodSeconds: 2,
				ProbeHandler: corev1.ProbeHandler{
					HTTPGet: &corev1.HTTPGetAction{Path: "/readyz", Port: intstr.FromInt32(8080)},
				},
			},
			SecurityContext: &corev1.SecurityContext{
				AllowPrivilegeEscalation: new(false),
				Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			},
		}},
	}
	return []client.Object{
		&corev1.Service{ObjectMeta: b.named(name), Spec: corev1.ServiceSpec{
			Selector: labels, Ports: []corev1.ServicePort{{Port: 8080}},
		}},
		&appsv1.Deployment{ObjectMeta: b.named(name), Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: pod},
		}},
	}
}

func BenchmarkFewTenants(tb *testing.B) {
	b := newBench(tb)
	crew := b.crew("research")
	b.create(crew)
	b.awaitReady(crew, &crew.Status.Status)
	b.addAndRevoke()
}

// addAndRevoke leaves no pause between changes. That is the hard case, since the operator
// asks the kubelet to refresh a pod's mounts at most once a second.
func (b bench) addAndRevoke() {
	defer b.keepBusy()()
	revoke := client.RawPatch(client.Merge.Type(), []byte(`{"spec": {"key": {"generation": 1, "overlap": "0s"}}}`))
	var additions, revocations []float64
	for i := range *rounds {
		tenant := b.tenant(fmt.Sprint("added-", i), "research")
		additions = append(additions, seconds(func() {
			b.create(tenant)
			b.awaitReady(tenant, &tenant.Status.Status)
		}))
		binding, err := readBinding(b.Context(), tenant)
		enginetest.Must(b, errors.Join(err, queryOnce(b.Context(), binding)))
		revocations = append(revocations, seconds(func() {
			enginetest.Must(b, admin.Patch(b.Context(), tenant, revoke))
			enginetest.Eventually(b, func() error { return isRefused(b.Context(), binding) })
		}))
		b.awaitReady(tenant, &tenant.Status.Status)
	}
	b.report("add", additions)
	b.report("revoke", revocations)
}

// keepBusy has a tenant query without a failure until stop is called.
func (b bench) keepBusy() (stop func()) {
	tenant := b.tenant("busy", "research")
	b.create(tenant)
	b.awaitReady(tenant, &tenant.Status.Status)
	binding, err := readBinding(b.Context(), tenant)
	enginetest.Must(b, err)
	var traffic sync.WaitGroup
	busy, cancel := context.WithCancel(b.Context())
	traffic.Go(func() {
		for ; busy.Err() == nil; time.Sleep(10 * time.Millisecond) {
			if err := queryOnce(b.Context(), binding); err != nil {
				b.Error(err)
			}
		}
	})
	return func() {
		cancel()
		traffic.Wait()
	}
}

func BenchmarkThousandTenants(tb *testing.B) {
	const tenants, creators = 1000, 8
	b := newBench(tb)
	leaseWrites, otherWrites := b.countWrites(1, "coordination.k8s.io", "leases"), b.countWrites(2, "*", "*")
	crew := b.crew("research")
	b.create(crew)
	b.awaitReady(crew, &crew.Status.Status)
	nth := func(i int) *v1alpha1.MemoryTenant { return b.tenant(fmt.Sprint("tenant-", i), "research") }

	updates, before := changes[*v1alpha1.MemoryTenant](b, b.namespace, &v1alpha1.MemoryTenantList{}), otherWrites()
	var creating sync.WaitGroup
	defer creating.Wait()
	b.ReportMetric(seconds(func() {
		for first := range creators {
			creating.Go(func() {
				for i := first; i < tenants; i += creators {
					if err := admin.Create(b.Context(), nth(i)); err != nil {
						b.Error(err)
					}
				}
			})
		}
		ready := map[string]bool{}
		for tenant := range updates {
			delete(ready, tenant.Name)
			if isReady(tenant, tenant.Status.Status) {
				ready[tenant.Name] = true
			}
			if len(ready) == tenants {
				break
			}
		}
	}), "all-ready-s")
	b.awaitReady(crew, &crew.Status.Status)

	leases, others := leaseWrites(), otherWrites()
	b.ReportMetric(float64(others-before)/tenants, "writes/tenant")
	time.Sleep(*idleTime)
	b.ReportMetric(float64(otherWrites()-others), "idle-writes")
	b.ReportMetric(float64(leaseWrites()-leases), "idle-lease-writes")

	// A CrewMemory holds no more, so some must make room.
	for i := range *rounds + 1 {
		b.delete(nth(i))
	}
	b.addAndRevoke()
	b.ReportMetric(b.operatorPeakMiB(), "peak-MiB")
}

// countWrites has the API server count the operator's writes to a resource, refused ones too. Its metrics do not
// name users, but they do name FlowSchemas. A write counts for the matching one of the lowest precedence.
func (b bench) countWrites(precedence int32, group, resource string) func() int {
	schema := &flowcontrolv1.FlowSchema{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "operator-writes-"},
		Spec: flowcontrolv1.FlowSchemaSpec{
			MatchingPrecedence: 100 + precedence,
			// Service accounts have this level anyway.
			PriorityLevelConfiguration: flowcontrolv1.PriorityLevelConfigurationReference{Name: "workload-low"},
			Rules: []flowcontrolv1.PolicyRulesWithSubjects{{
				Subjects: []flowcontrolv1.Subject{{
					Kind:           flowcontrolv1.SubjectKindServiceAccount,
					ServiceAccount: &flowcontrolv1.ServiceAccountSubject{Namespace: operatorNamespace, Name: "*"},
				}},
				ResourceRules: []flowcontrolv1.ResourcePolicyRule{{
					Verbs:        []string{"create", "update", "patch", "delete", "deletecollection"},
					APIGroups:    []string{group},
					Resources:    []string{resource},
					Namespaces:   []string{"*"},
					ClusterScope: true,
				}},
			}},
		},
	}
	b.create(schema)
	b.Cleanup(func() { enginetest.Must(b, admin.Delete(context.Background(), schema)) })
	return func() int {
		return sumOf(b, "/metrics", "apiserver_flowcontrol_dispatched_requests_total", `flow_schema="`+schema.Name+`"`)
	}
}

// operatorPeakMiB is the most that its process has ever had resident. This runs on the node, which sees those of pods.
func (b bench) operatorPeakMiB() float64 {
	paths, _ := filepath.Glob("/proc/*/status")
	for _, path := range paths {
		if status, _ := os.ReadFile(path); strings.HasPrefix(string(status), "Name:\twarm-operator\n") {
			var kiB float64
			_, peak, _ := strings.Cut(string(status), "VmHWM:")
			_, err := fmt.Sscan(peak, &kiB)
			enginetest.Must(b, err)
			return kiB / 1024
		}
	}
	b.Fatal("the node has no operator")
	return 0
}
