package controllers

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/resources"
	engineclient "crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/engine/wire"
)

const (
	askTimeout = 5 * time.Second
	// dialTimeout is short because a new Service can drop packets for its first second.
	dialTimeout = time.Second

	annotationRefresh = "crewmemory.dev/refresh-requested-at"
)

// credentials are what a caller needs to trust an engine and be trusted by it.
type credentials struct {
	token  string
	caCert []byte
}

// enginePods lists the engine's pods that are not being deleted, in name order.
func (c cluster) enginePods(ctx context.Context, crew *v1alpha1.CrewMemory) ([]corev1.Pod, error) {
	var pods corev1.PodList
	if err := c.List(ctx, &pods, client.InNamespace(crew.Namespace), client.MatchingLabels(resources.EngineID(crew).Labels)); err != nil {
		return nil, fmt.Errorf("list the engine's pods: %w", err)
	}
	slices.SortFunc(pods.Items, func(a, b corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil }), nil
}

func serving(pods []corev1.Pod) []corev1.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool {
		return !slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		})
	})
}

// obstacle returns what Kubernetes says keeps a pod from running, or "".
func obstacle(pod corev1.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			return condition.Message
		}
	}
	for _, container := range pod.Status.ContainerStatuses {
		if state := container.State.Waiting; state != nil && state.Message != "" {
			return state.Reason + ": " + state.Message
		}
	}
	return ""
}

func podAddress(pod corev1.Pod) string {
	return net.JoinHostPort(pod.Status.PodIP, strconv.Itoa(resources.Port))
}

// ask calls the engine at address. The token is sent only after the peer has shown the
// CrewMemory's certificate, so a pod cannot collect keys by wearing the engine's labels.
func (c cluster) ask(ctx context.Context, crew *v1alpha1.CrewMemory, address string, as credentials) (wire.Info, error) {
	engine, err := engineclient.New(engineclient.Config{
		URL: resources.URL(crew), APIKey: as.token, CACert: as.caCert,
		Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, dialTimeout)
			defer cancel()
			return c.options.Dial(ctx, network, address)
		},
	})
	if err != nil {
		return wire.Info{}, err
	}
	defer engine.Close()
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	return engine.Info(ctx)
}

// hasStaleSecrets reports whether ask failed because the engine has old keys or an old certificate.
func hasStaleSecrets(err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return untrusted || engineclient.Status(err) == http.StatusUnauthorized
}

func unreachable(address string, err error) error {
	// The outer errors hold ephemeral ports, which would make every attempt rewrite the status.
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return waiting(v1alpha1.ReasonEngineUnreachable,
		"no answer from the engine at %s (%v); if this lasts, let the operator's pod reach that port", address, err)
}

// refreshSecrets changes a pod's annotation, upon which the kubelet refreshes its mounted Secrets
// at once, not in a minute. The value is the time, not a digest, because the kubelet's own
// cache may be behind at the first attempt. That also limits it to one write a second.
func (c cluster) refreshSecrets(ctx context.Context, pod *corev1.Pod) error {
	now := time.Now().UTC().Format(time.RFC3339)
	if pod.Annotations[annotationRefresh] == now {
		return nil
	}
	patch := client.MergeFrom(pod.DeepCopy())
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, annotationRefresh, now)
	if err := c.Patch(ctx, pod, patch); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("annotate pod %s: %w", pod.Name, err)
	}
	return nil
}
