package controllers_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers"
	"crewmemory.dev/warm-operator/controllers/resources"
	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/kubetest"
)

// fromYAML refuses unknown fields, so that a misspelt one cannot hollow out a test.
func fromYAML[T any](n kubetest.Namespace, text string) (value T) {
	n.T.Helper()
	n.Must(yaml.UnmarshalStrict([]byte(text), &value))
	return value
}

func crewSpec(n kubetest.Namespace, text string) v1alpha1.CrewMemorySpec {
	n.T.Helper()
	return fromYAML[v1alpha1.CrewMemorySpec](n, text)
}

// serialNamespace is for a test that must have the process or the API server to itself.
func serialNamespace(t *testing.T) kubetest.Namespace {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "serial-"}}
	enginetest.Must(t, admin.Create(t.Context(), namespace))
	return kubetest.Namespace{T: t, Name: namespace.Name, Client: client.NewNamespacedClient(admin, namespace.Name)}
}

func withDefaultImage(image string) func(*controllers.Options) {
	return func(o *controllers.Options) { o.EngineImage = image }
}

// objectNamed takes a kind and a name, as in "Service research-warm".
func objectNamed(kindAndName string) *unstructured.Unstructured {
	kind, name, _ := strings.Cut(kindAndName, " ")
	group := map[string]string{
		"Deployment": "apps/", "CronJob": "batch/", "PodDisruptionBudget": "policy/",
		"NetworkPolicy": "networking.k8s.io/", "ServiceMonitor": "monitoring.coreos.com/",
	}[kind]
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": group + "v1", "kind": kind, "metadata": map[string]any{"name": name},
	}}
}

func fetchNamed(n kubetest.Namespace, kindAndName string) *unstructured.Unstructured {
	n.T.Helper()
	object := objectNamed(kindAndName)
	enginetest.Eventually(n.T, func() error {
		return n.Client.Get(n.T.Context(), client.ObjectKeyFromObject(object), object)
	})
	return object
}

func checkAbsent(n kubetest.Namespace, kindAndName string) error {
	object := objectNamed(kindAndName)
	if err := n.Client.Get(n.T.Context(), client.ObjectKeyFromObject(object), object); !apierrors.IsNotFound(err) {
		return fmt.Errorf("%s is still there (error: %w)", kindAndName, err)
	}
	return nil
}

func awaitAbsent(n kubetest.Namespace, kindsAndNames ...string) {
	n.T.Helper()
	for _, each := range kindsAndNames {
		enginetest.Eventually(n.T, func() error { return checkAbsent(n, each) })
	}
}

// awaitObject returns an object once it passes a check.
func awaitObject[T any, P interface {
	*T
	client.Object
}](n kubetest.Namespace, name string, isAsWanted func(P) bool) (object P) {
	n.T.Helper()
	enginetest.Eventually(n.T, func() error {
		if object = kubetest.Get[T, P](n, name); !isAsWanted(object) {
			object.SetManagedFields(nil)
			return fmt.Errorf("not as wanted: %+v", object)
		}
		return nil
	})
	return object
}

func podTemplateOf(n kubetest.Namespace, crew *v1alpha1.CrewMemory) corev1.PodTemplateSpec {
	n.T.Helper()
	return kubetest.Get[appsv1.Deployment](n, crew.Name+"-warm").Spec.Template
}

// eventLines lists the namespace's Events, as in "Normal Serving: the engine is serving".
func eventLines(n kubetest.Namespace) (lines []string) {
	var events corev1.EventList
	n.Must(n.Client.List(n.T.Context(), &events))
	for _, event := range events.Items {
		lines = append(lines, fmt.Sprintf("%s %s: %s", event.Type, event.Reason, event.Message))
	}
	return lines
}

func awaitEventLine(n kubetest.Namespace, prefix string) {
	n.T.Helper()
	enginetest.Eventually(n.T, func() error {
		lines := eventLines(n)
		if !slices.ContainsFunc(lines, func(line string) bool { return strings.HasPrefix(line, prefix) }) {
			return fmt.Errorf("no Event begins with %q: %q", prefix, lines)
		}
		return nil
	})
}

// reconcile returns once the operator has made this many whole reconciles of a CrewMemory. No other may be busy.
func (o *operator) reconcile(n kubetest.Namespace, crew *v1alpha1.CrewMemory, times int32) {
	n.T.Helper()
	// A change of the CrewMemory itself would make the operator's write of its status fail.
	nudge := objectNamed("NetworkPolicy nudge")
	nudge.SetLabels(map[string]string{
		resources.LabelManagedBy: resources.Manager, resources.LabelCrewMemory: crew.Name,
	})
	n.Must(client.IgnoreAlreadyExists(n.Client.Create(n.T.Context(), nudge)))
	// A reconcile has ended when the next one has begun.
	for goal := o.reconciles.Load() + times + 1; o.reconciles.Load() < goal; {
		begun := o.reconciles.Load()
		n.Must(n.Patch(nudge, `{"metadata": {"annotations": {"nudge": "`+rand.Text()+`"}}}`))
		enginetest.Eventually(n.T, func() error {
			if o.reconciles.Load() == begun {
				return errors.New("no reconcile has begun")
			}
			return nil
		})
	}
}

// awaitQuiet waits for reconciles in a row with no write.
// Events are sent in the background, so the first ones may see some.
func (o *operator) awaitQuiet(n kubetest.Namespace, crew *v1alpha1.CrewMemory, times int32) {
	n.T.Helper()
	enginetest.Eventually(n.T, func() error {
		o.takeWrites()
		o.reconcile(n, crew, times)
		if writes := o.takeWrites(); len(writes) > 0 {
			return fmt.Errorf("the operator still writes: %q", writes)
		}
		return nil
	})
}

// replacePod does what the Deployment controller would after a change of template.
func replacePod(crew *v1alpha1.CrewMemory, old *kubetest.Pod) *kubetest.Pod {
	old.Stop()
	return old.StartPodIn(crew, old.Root)
}

func patchStatusOf(n kubetest.Namespace, object client.Object, status string) {
	n.T.Helper()
	patch, err := yaml.YAMLToJSON([]byte("status: " + status))
	n.Must(err)
	n.Must(n.Client.Status().Patch(n.T.Context(), object, client.RawPatch(client.Merge.Type(), patch)))
}
