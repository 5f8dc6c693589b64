package cli

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	engineclient "crewmemory.dev/warm-operator/engine/client"
)

// serviceDialer returns a port-forward if the address is a Service's, and otherwise nil.
func serviceDialer(ctx context.Context, c cluster, address *url.URL) (engineclient.DialFunc, error) {
	key, isCertain := serviceNamedBy(address.Hostname(), c.namespace)
	if key.Name == "" {
		return nil, nil
	}
	service := &corev1.Service{}
	err := c.Get(ctx, key, service)
	switch {
	case !isCertain && isNotFoundOrForbidden(err):
		return nil, nil
	case err != nil:
		return nil, err
	case len(service.Spec.Selector) == 0:
		return nil, fmt.Errorf("no pods are selected by Service %s", key)
	}
	pod, err := c.inNamespace(key.Namespace).findReadyPod(ctx, labels.SelectorFromSet(service.Spec.Selector))
	if err != nil {
		return nil, err
	}
	if pod == nil {
		return nil, fmt.Errorf("no pod of Service %s is ready", key)
	}
	port, err := targetPort(service, pod, portOf(address))
	if err != nil {
		return nil, err
	}
	return func(context.Context, string, string) (net.Conn, error) { return c.dialPod(pod, port) }, nil
}

// serviceNamedBy returns the Service that a pod in the namespace might reach by a host name, if any.
// isCertain is true if the name can mean nothing outside a cluster.
func serviceNamedBy(host, namespace string) (service client.ObjectKey, isCertain bool) {
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	parts := strings.Split(host, ".")
	svc := slices.Index(parts, "svc")
	switch {
	case host == "localhost" || net.ParseIP(host) != nil:
		return client.ObjectKey{}, false
	case len(parts) == 1:
		return client.ObjectKey{Name: host, Namespace: namespace}, false
	case len(parts) == 2:
		return client.ObjectKey{Name: parts[0], Namespace: parts[1]}, false
	case svc == 2 || svc == 3: // a StatefulSet's pod has its own name in front
		isCertain = svc == len(parts)-1 || strings.HasSuffix(host, ".svc.cluster.local")
		return client.ObjectKey{Name: parts[svc-2], Namespace: parts[svc-1]}, isCertain
	}
	return client.ObjectKey{}, false
}

func portOf(address *url.URL) int32 {
	if port, err := strconv.ParseInt(address.Port(), 10, 32); err == nil {
		return int32(port)
	}
	if address.Scheme == "https" {
		return 443
	}
	return 80
}

// targetPort returns the port of the pod that a Service's port leads to.
func targetPort(service *corev1.Service, pod *corev1.Pod, port int32) (int32, error) {
	if service.Spec.ClusterIP == corev1.ClusterIPNone {
		return port, nil
	}
	found := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool {
		return p.Port == port && p.Protocol == corev1.ProtocolTCP
	})
	if found < 0 {
		return 0, fmt.Errorf("there is no port %d in Service %s", port, service.Name)
	}
	target := service.Spec.Ports[found].TargetPort
	if target.Type == intstr.Int {
		return target.IntVal, nil
	}
	for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		for _, exposed := range container.Ports {
			if exposed.Name == target.StrVal {
				return exposed.ContainerPort, nil
			}
		}
	}
	return 0, fmt.Errorf("pod %s has no port named %s", pod.Name, target.StrVal)
}
