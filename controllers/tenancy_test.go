package controllers_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers"
	"crewmemory.dev/warm-operator/engine/auth"
	engineclient "crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/kubetest"
)

// A tenancy is CrewMemory research with its operator, its engine and tenant acme.
type tenancy struct {
	*kubetest.Pod
	operator *operator
	crew     *v1alpha1.CrewMemory
	acme     *v1alpha1.MemoryTenant
}

func newTenancy(t *testing.T, changes ...func(*controllers.Options)) *tenancy {
	n := kubetest.NewNamespace(t, admin)
	o := startOperator(n, changes...)
	s := tenancyIn(n, threeDimensions)
	s.operator = o
	return s
}

// tenancyIn also fails the test if the pod template has changed by its end, as that would restart the engine.
func tenancyIn(n kubetest.Namespace, spec v1alpha1.CrewMemorySpec) *tenancy {
	s := &tenancy{crew: n.CrewMemory("research", spec), acme: n.Tenant("acme", "research")}
	s.Pod = n.StartPod(s.crew)
	before := kubetest.Get[appsv1.Deployment](n, "research-warm")
	n.T.Cleanup(func() {
		var after appsv1.Deployment
		err := n.Client.Get(context.Background(), client.ObjectKeyFromObject(before), &after)
		n.Must(client.IgnoreNotFound(err))
		if diff := cmp.Diff(before.Spec.Template, after.Spec.Template); err == nil && diff != "" {
			n.T.Errorf("the pod template changed: %s", diff)
		}
	})
	s.settle(s.acme)
	return s
}

// addTenant takes the spec as YAML, less its crewMemoryRef.
func (s *tenancy) addTenant(name, spec string) *v1alpha1.MemoryTenant {
	s.T.Helper()
	tenant := &v1alpha1.MemoryTenant{ObjectMeta: metav1.ObjectMeta{Name: name}}
	tenant.Spec.CrewMemoryRef.Name = s.crew.Name
	s.Must(yaml.UnmarshalStrict([]byte(spec), &tenant.Spec))
	s.Must(s.Client.Create(s.T.Context(), tenant))
	return tenant
}

// edit merges YAML into a resource's spec.
func (s *tenancy) edit(resource client.Object, spec string) {
	s.T.Helper()
	patch, err := yaml.YAMLToJSON([]byte("spec: {" + spec + "}"))
	s.Must(err)
	s.Must(s.Patch(resource, string(patch)))
}

func (s *tenancy) remove(object client.Object) {
	s.T.Helper()
	s.Must(s.Client.Delete(s.T.Context(), object))
	s.awaitGone(object)
}

func (s *tenancy) awaitGone(object client.Object) {
	s.T.Helper()
	enginetest.Eventually(s.T, func() error { return s.isGone(object) })
}

func (s *tenancy) isGone(object client.Object) error {
	err := s.Client.Get(s.T.Context(), client.ObjectKeyFromObject(object), object.DeepCopyObject().(client.Object))
	return holds(apierrors.IsNotFound(err), "%s is not gone (%v)", object.GetName(), err)
}

func holds(condition bool, otherwise string, args ...any) error {
	if condition {
		return nil
	}
	return fmt.Errorf(otherwise, args...)
}

func (s *tenancy) secret(name string) *corev1.Secret {
	s.T.Helper()
	return kubetest.Get[corev1.Secret](s.Namespace, name)
}

func (s *tenancy) keyIn(secret string) string {
	s.T.Helper()
	return string(s.secret(secret).Data["WARM_API_KEY"])
}

// bringKey makes or changes a usable Secret.
func (s *tenancy) bringKey(secret, key string) {
	s.T.Helper()
	object := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: secret, Labels: map[string]string{v1alpha1.LabelUsable: "true"}},
		Data:       map[string][]byte{"WARM_API_KEY": []byte(key)},
	}
	err := s.Client.Create(s.T.Context(), object)
	if apierrors.IsAlreadyExists(err) {
		err = s.Client.Update(s.T.Context(), object)
	}
	s.Must(err)
}

func (s *tenancy) statusOf(tenant *v1alpha1.MemoryTenant) v1alpha1.MemoryTenantStatus {
	s.T.Helper()
	return kubetest.Get[v1alpha1.MemoryTenant](s.Namespace, tenant.Name).Status
}

func (s *tenancy) isReady(tenant *v1alpha1.MemoryTenant) error {
	status := s.statusOf(tenant)
	return holds(status.ObservedGeneration == tenant.Generation &&
		meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionReady),
		"%s is not Ready: %+v", tenant.Name, status)
}

// settle keeps the mounts fresh until the tenants are Ready.
func (s *tenancy) settle(tenants ...*v1alpha1.MemoryTenant) {
	s.T.Helper()
	for _, tenant := range tenants {
		s.RefreshUntil(func() error { return s.isReady(tenant) })
	}
}

func (s *tenancy) keysFile() auth.File {
	s.T.Helper()
	file, err := auth.Parse(s.secret("research-warm-keys").Data["keys.json"])
	s.Must(err)
	return file
}

func (s *tenancy) isInKeysFile(key string) bool {
	return slices.ContainsFunc(s.keysFile().Keys, func(entry auth.Key) bool { return entry.Hash == auth.Hash(key) })
}

// as connects with a key and no tenant id, so it reaches whichever tenant the engine has the key for.
func (s *tenancy) as(key string) *engineclient.Client {
	binding := s.Binding(s.acme)
	binding.APIKey, binding.Tenant, binding.Dial = key, "", kubetest.Dial
	return s.Connect(binding)
}

// opens checks that each key opens this tenant or, if that is "", that it gets 401.
func (s *tenancy) opens(tenant string, keys ...string) error {
	for i, key := range keys {
		engine := s.as(key)
		info, err := engine.Info(s.T.Context())
		engine.Close()
		if info.Tenant != tenant || (err != nil && engineclient.Status(err) != http.StatusUnauthorized) {
			return holds(false, "key %d opens %q, not %q (%v)", i, info.Tenant, tenant, err)
		}
	}
	return nil
}

func (s *tenancy) refuses(keys ...string) error { return s.opens("", keys...) }

func (s *tenancy) put(key, id, text string) error {
	engine := s.as(key)
	defer engine.Close()
	return engine.Put(s.T.Context(), wire.Document{ID: &id, Text: text, Vector: wire.Vector{1, 0, 0}})
}

func (s *tenancy) expectRecords(key string, want int) {
	s.T.Helper()
	if got, err := s.as(key).Count(s.T.Context(), wire.Selection{}); got != want || err != nil {
		s.T.Fatalf("got %d records (%v), want %d", got, err, want)
	}
}

// eventMessages returns the messages of the Events with this reason.
func (s *tenancy) eventMessages(reason string) (notes []string) {
	var events corev1.EventList
	s.Must(s.Client.List(s.T.Context(), &events, client.MatchingFields{"reason": reason}))
	for _, event := range events.Items {
		notes = append(notes, event.Message)
	}
	return notes
}

func (s *tenancy) awaitEvent(reason string) string {
	s.T.Helper()
	enginetest.Eventually(s.T, func() error {
		return holds(len(s.eventMessages(reason)) > 0, "there is no Event %s", reason)
	})
	return s.eventMessages(reason)[0]
}

// An absence is a way for the engine not to be running. Its end leaves the pod to be started.
type absence struct {
	begin, end func(*tenancy)
	// reason is that of a tenant's Ready condition meanwhile.
	reason string
}

var absences = map[string]absence{
	"hibernated": {
		func(s *tenancy) { s.edit(s.crew, "replicas: 0"); s.Stop() },
		func(s *tenancy) { s.edit(s.crew, "replicas: 1") },
		v1alpha1.ReasonHibernated,
	},
	"CrewMemory deleted": {
		func(s *tenancy) { s.remove(s.crew); s.Stop() },
		func(s *tenancy) { s.crew = s.CrewMemory(s.crew.Name, threeDimensions) },
		v1alpha1.ReasonCrewMemoryNotFound,
	},
}

func (s *tenancy) awaitReason(tenant *v1alpha1.MemoryTenant, reason string) {
	s.T.Helper()
	enginetest.Eventually(s.T, func() error {
		status := s.statusOf(tenant)
		ready := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady)
		return holds(status.ObservedGeneration == tenant.Generation && ready.Reason == reason,
			"the reason is not %s: %+v", reason, status)
	})
}

// startAgain runs a new pod on the last one's volume.
func (s *tenancy) startAgain() {
	s.T.Helper()
	s.Await(s.crew, v1alpha1.ConditionReconciling, v1alpha1.ReasonEngineStarting)
	s.Pod = s.StartPodIn(s.crew, s.Root)
}
