package cli

import (
	"context"
	"fmt"
	"io"
	"net"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/internal/terminal"
)

// cluster is the API server and the namespace that kubectl's flags chose.
type cluster struct {
	client.Client
	config    *rest.Config
	pods      PodAccess
	streams   *terminal.Streams
	namespace string
	// flags are those that chose the cluster, to repeat in hints.
	flags []string
}

func (c cluster) inNamespace(namespace string) cluster {
	c.namespace = namespace
	return c
}

// commandLine returns what the user must type to run a command on a resource in this cluster and namespace.
func (c cluster) commandLine(command, name string) string {
	words := slices.Concat([]string{"kubectl warm", command}, c.flags, []string{"-n", c.namespace, name})
	return strings.Join(words, " ")
}

func (c cluster) get(ctx context.Context, name string, object client.Object) error {
	if err := c.Get(ctx, client.ObjectKey{Namespace: c.namespace, Name: name}, object); err != nil {
		return fmt.Errorf("namespace %s: %w", c.namespace, err)
	}
	return nil
}

// refresh reads an object again, and leaves it as it was if that fails.
func (c cluster) refresh(ctx context.Context, object client.Object) error {
	// Decoding into the old object would keep the fields that have been removed since.
	latest := reflect.New(reflect.TypeOf(object).Elem())
	if err := c.get(ctx, object.GetName(), latest.Interface().(client.Object)); err != nil {
		return err
	}
	reflect.ValueOf(object).Elem().Set(latest.Elem())
	return nil
}

func (c cluster) annotate(ctx context.Context, object client.Object, name, value string) error {
	changed := object.DeepCopyObject().(client.Object)
	changed.SetAnnotations(labels.Merge(object.GetAnnotations(), labels.Set{name: value}))
	return c.Patch(ctx, changed, client.MergeFrom(object))
}

func (c cluster) getCrew(ctx context.Context, name string) (*v1alpha1.CrewMemory, error) {
	crew := &v1alpha1.CrewMemory{}
	return crew, c.get(ctx, name, crew)
}

// getActiveCrew returns a CrewMemory, and fails if it is hibernated.
func (c cluster) getActiveCrew(ctx context.Context, name string) (*v1alpha1.CrewMemory, error) {
	crew, err := c.getCrew(ctx, name)
	if err != nil {
		return nil, err
	}
	if crew.IsHibernated() {
		return nil, fmt.Errorf("CrewMemory %s is hibernated; "+
			"wake it with 'kubectl scale crewmemory %[1]s --replicas=1 -n %s'", crew.Name, crew.Namespace)
	}
	return crew, nil
}

func (c cluster) listPods(ctx context.Context, selector labels.Selector) ([]corev1.Pod, error) {
	var pods corev1.PodList
	err := c.List(ctx, &pods, client.InNamespace(c.namespace), client.MatchingLabelsSelector{Selector: selector})
	return pods.Items, err
}

// findReadyPod returns nil if none of the selected pods is ready. An empty selector selects none.
func (c cluster) findReadyPod(ctx context.Context, selector labels.Selector) (*corev1.Pod, error) {
	if selector.Empty() {
		return nil, nil
	}
	pods, err := c.listPods(ctx, selector)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(pods, isPodReady); i >= 0 {
		return &pods[i], nil
	}
	return nil, nil
}

func (c cluster) dialPod(pod *corev1.Pod, port int32) (net.Conn, error) {
	return c.pods.Dial(c.config, pod, port)
}

func (c cluster) followLog(ctx context.Context, pod *corev1.Pod, container string) (io.ReadCloser, error) {
	return c.pods.FollowLog(ctx, c.config, pod, container)
}

func isPodReady(pod corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}
