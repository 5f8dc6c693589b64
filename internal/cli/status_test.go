package cli

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/resources"
	"crewmemory.dev/warm-operator/internal/terminal"
	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/kubetest"
)

func TestStatusShowsUsageAgainstQuota(t *testing.T) {
	f := newResources(t)
	f.Must(f.Patch(f.tenant, `{"spec": {"quota": {"records": 200, "bytes": "1Mi", "requestsPerSecond": 5}}}`))
	f.expect(f.succeed("status").out, "acme research Unknown")

	f.runEngine(f.crew, corev1.ConditionTrue)
	f.setStatus(f.tenant, "True", "KeyAccepted", `"records": 50, "bytes": 1536`)
	f.setStatus(f.crew, "False", "Hibernated", `"volumeSize": "5Gi"`)
	f.Tenant("orphan", "gone")
	f.expect(f.succeed("status").out, `
		CREWMEMORY READY DIM TENANTS RECORDS SIZE STORAGE PODS LAST-BACKUP STATUS
		research False 1 1 50 1.5Ki 5Gi 1/1 <none> Hibernated: see\x1b[2J
		TENANT CREWMEMORY READY RECORDS SIZE RATE-LIMIT STATUS
		acme research True 50/200 (25%) 1.5Ki/1Mi (0%) 5/s KeyAccepted
		orphan gone Unknown 0 0B <none> Pending`)
	f.expect(f.succeed("status", "-A", "-n=default").out, f.Name+" research False 1 1 50", f.Name+" orphan gone")

	one := decode[overview](f, "status", "research")
	wantQuota := quota{200, 1 << 20, 5}
	if len(one.Tenants) != 1 || one.Tenants[0].Quota != wantQuota || one.Crews[0].Reason != "Hibernated" {
		t.Errorf("got %+v", one)
	}
	f.fail(`"gone" not found`, "status", "gone")
	f.fail("across all namespaces", "status", "research", "-A")
}

func TestStatusShowsPostgreSQLAndTheLastBackup(t *testing.T) {
	f := newResources(t)
	crew := f.CrewMemory("shared", v1alpha1.CrewMemorySpec{
		InputDim: 1, Replicas: new(int32(3)), Backup: backupSpec("https://s3.test", ""),
		Storage: v1alpha1.Storage{Postgres: &v1alpha1.Postgres{
			SecretRef: v1alpha1.URIRef{SecretRef: v1alpha1.SecretRef{Name: "db"}}, Schema: "ours",
		}},
	})
	f.runEngine(crew, corev1.ConditionTrue, corev1.ConditionFalse, corev1.ConditionTrue)
	f.setStatus(crew, "True", "Serving", `"replicas": 3`)
	f.expect(f.succeed("status", "shared", "-o=wide").out, "postgres 2/3 never ours")

	earlier := terminal.FormatTime(time.Now().Add(-30 * time.Hour))
	f.setStatus(crew, "True", "Serving", fmt.Sprintf(`"backup": {"enabledAt": %q, "lastSuccessAt": %[1]q}`, earlier))
	f.expect(f.succeed("status", "shared").out, "postgres 2/3 30h ago Serving")
	f.failBackups(crew, v1alpha1.ReasonBackupFailed)
	f.expect(f.succeed("status", "shared").out, `30h ago (failing) Serving; BackupFailed: why\x1b[2J`)
	got := decode[overview](f, "status", "shared").Crews[0]
	if got.Schema != "ours" || got.Backup.LastSuccessAt == nil || got.Backup.Failure == "" {
		t.Errorf("got %+v", got)
	}
}

func TestStatusDoesNotRepeatReadyForAnEngineThatCannotBeReached(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		change     func(f *fixture, pod *corev1.Pod, service *corev1.Service) error
		pods, want string
	}{
		"the pods are gone": {func(f *fixture, pod *corev1.Pod, _ *corev1.Service) error {
			return f.Client.Delete(f.T.Context(), pod)
		}, "0/1", "NotServing: no pod"},
		"the pod is not ready": {func(f *fixture, pod *corev1.Pod, _ *corev1.Service) error {
			pod.Status.Conditions[0].Status = corev1.ConditionFalse
			return f.Client.Status().Update(f.T.Context(), pod)
		}, "0/1", "NotServing: no pod"},
		"the pod is ending": {func(f *fixture, pod *corev1.Pod, _ *corev1.Service) error {
			return f.deleteSlowly(pod)
		}, "0/1", "NotServing: no pod"},
		"the Service is gone": {func(f *fixture, _ *corev1.Pod, service *corev1.Service) error {
			return f.Client.Delete(f.T.Context(), service)
		}, "1/1", "NotServing: the engine has no Service"},
		"the resources are being deleted": {func(f *fixture, _ *corev1.Pod, _ *corev1.Service) error {
			return errors.Join(f.deleteSlowly(f.crew), f.deleteSlowly(f.tenant))
		}, "1/1", "Terminating"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newResources(t)
			f.setStatus(f.crew, "True", "Serving", `"replicas": 1`)
			pods, service := f.runEngine(f.crew, corev1.ConditionTrue)
			f.runEngine(f.CrewMemory("another", f.crew.Spec), corev1.ConditionTrue)
			f.expect(f.succeed("status", "research").out, "1/1 <none> Serving", "acme research True")

			f.Must(c.change(f, pods[0], service))
			f.expect(f.succeed("status", "research").out,
				"research False 1 1 0 0B <none> "+c.pods+" <none> "+c.want, "acme research False 0 0B <none> "+c.want)
			if got := decode[overview](f, "status", "research"); got.Crews[0].isReady() || got.Tenants[0].isReady() {
				t.Errorf("got %+v", got)
			}
		})
	}
}

func TestStatusWarnsWhenItMayBeOutOfDate(t *testing.T) {
	f := newResources(t)
	viewer := f.userWith(rbacv1.PolicyRule{
		APIGroups: []string{"crewmemory.dev", "apps"}, Verbs: []string{"get", "list"},
		Resources: []string{"crewmemories", "memorytenants", "deployments"},
	})
	deployment := f.installOperator("warm-operator:1")
	result := f.succeed("status", viewer)
	f.expect(result.out, "?/1 <none> Serving")
	f.expect(result.err, "you may not list pods", "no operator is running")

	deployment.Status.Replicas, deployment.Status.ReadyReplicas = 1, 1
	f.Must(f.Client.Status().Update(t.Context(), deployment))
	if warnings := decode[overview](f, "status", viewer).Warnings; len(warnings) != 1 {
		t.Errorf("with the operator running, got %q", warnings)
	}
}

func TestStatusShowsWhatIsMissingRetainedOrShortOfRoom(t *testing.T) {
	f := newResources(t)
	f.runEngine(f.crew, corev1.ConditionTrue)
	f.setStatus(f.crew, "False", v1alpha1.ReasonDataLost, `
		"missingData": {"id": "x1", "count": 3, "tenants": ["a", "b"]},
		"retained": {"count": 101, "stores": [{"tenant": "former", "records": 7, "bytes": 2048},
			{"tenant": "later", "records": 0, "bytes": 0, "uncounted": true}]}`)
	f.addCondition(f.crew, v1alpha1.ConditionNearlyFull, "True", v1alpha1.ReasonVolumeNearlyFull)
	f.addCondition(f.crew, v1alpha1.ConditionThrashing, "True", v1alpha1.ReasonMemoryTooSmall)
	f.addCondition(f.tenant, v1alpha1.ConditionNearlyFull, "True", v1alpha1.ReasonWritesRefused)

	result := f.succeed("status")
	f.expect(result.out, `DataLost: see\x1b[2J; VolumeNearlyFull: why\x1b[2J; MemoryTooSmall: why`,
		"KeyAccepted; WritesRefused: why",
		"RETAINED-STORE CREWMEMORY RECORDS SIZE former research 7 2Ki later research ? ?")
	f.expect(result.err, "research lacks the records of a, b and 1 more", "kubectl warm start-empty",
		"101 retained stores, of which 2 are shown")
	got := decode[overview](f, "status")
	crew := got.Crews[0]
	if crew.MissingData.ID != "x1" || crew.Retained.Count != 101 || crew.NearlyFull == "" ||
		crew.Thrashing == "" || got.Tenants[0].NearlyFull == "" {
		t.Errorf("got %+v", got)
	}
}

// runEngine makes the Service and the pods as the operator labels them.
func (f *fixture) runEngine(
	crew *v1alpha1.CrewMemory, ready ...corev1.ConditionStatus,
) (pods []*corev1.Pod, service *corev1.Service) {
	id := resources.EngineID(crew)
	for i, status := range ready {
		name := fmt.Sprint(id.Name, "-", i)
		f.addPod(name, status)
		pod := kubetest.Get[corev1.Pod](f.Namespace, name)
		pod.Labels = id.Labels
		f.Must(f.Client.Update(f.T.Context(), pod))
		pods = append(pods, pod)
	}
	service = &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: id.Name, Labels: id.Labels},
		Spec:       corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone},
	}
	f.Must(f.Client.Create(f.T.Context(), service))
	return pods, service
}

// deleteSlowly leaves the object waiting for a finalizer.
func (f *fixture) deleteSlowly(object client.Object) error {
	f.Must(f.Patch(object, `{"metadata": {"finalizers": ["example.com/slow"]}}`))
	return f.Client.Delete(f.T.Context(), object)
}

// userWith returns the flag to act as a user who has only this rule, in this namespace. It must allow listing tenants.
func (f *fixture) userWith(rule rbacv1.PolicyRule) string {
	name := metav1.ObjectMeta{Name: f.Name}
	f.Must(f.Client.Create(f.T.Context(), &rbacv1.Role{ObjectMeta: name, Rules: []rbacv1.PolicyRule{rule}}))
	f.Must(f.Client.Create(f.T.Context(), &rbacv1.RoleBinding{
		ObjectMeta: name, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: f.Name},
		Subjects: []rbacv1.Subject{{Kind: "User", Name: f.Name}},
	}))
	flag := "--as=" + f.Name
	enginetest.Eventually(f.T, func() error {
		if result := f.run("status", flag); strings.Contains(result.err, "forbidden") {
			return errors.New(result.err)
		}
		return nil
	})
	return flag
}

func (f *fixture) failBackups(crew *v1alpha1.CrewMemory, reason string) {
	f.addCondition(crew, v1alpha1.ConditionBackedUp, "False", reason)
}

func (f *fixture) addCondition(resource client.Object, conditionType, status, reason string) {
	patch := fmt.Appendf(nil, `[{"op": "add", "path": "/status/conditions/-", "value": {"type": %q,
		"status": %q, "reason": %q, "message": "why\u001b[2J", "lastTransitionTime": "2026-01-01T00:00:00Z"}}]`,
		conditionType, status, reason)
	f.Must(f.Client.Status().Patch(f.T.Context(), resource, client.RawPatch("application/json-patch+json", patch)))
}
