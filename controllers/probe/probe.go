// Package probe asks an engine's pods which keys file and certificate they have, makes the kubelet refresh those that
// are stale, and sums up whether the engine serves.
package probe

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"net/http"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/keys"
	"crewmemory.dev/warm-operator/controllers/kube"
	"crewmemory.dev/warm-operator/controllers/podstatus"
	"crewmemory.dev/warm-operator/controllers/resources"
	engineclient "crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/engine/wire"
)

const (
	// attemptsPerReplica has a load balancer that chooses at random miss a pod in fewer than 1 of 20,000 probes.
	attemptsPerReplica = 10
	// maxGeneratedPrefix is how much of a Deployment's name the API server keeps in a pod's.
	maxGeneratedPrefix = 58
)

// Target is an engine to probe.
type Target struct {
	Crew   *v1alpha1.CrewMemory
	Caller Caller
	// History has the keys file that the pods should have. Probe records in it which version each does have.
	History *keys.History
	// IsReplicated is true if several pods share one database.
	IsReplicated bool
	// IsHeldBack is true if the Deployment could not be given the present spec, so that its pods keep an older one.
	IsHeldBack bool
	// IsCAUnchanged is true if crews trust the same CA as at the last probe.
	IsCAUnchanged bool
}

// Probe asks each pod, and then the Service. The Service can lag behind its pods, and a crew that starts as soon as
// its tenant is Ready must work at once. The error says what the engine is still waited for.
func (t Target) Probe(ctx context.Context, writer client.Writer, pods []corev1.Pod) (Result, error) {
	if t.Crew.IsHibernated() && !t.IsHeldBack {
		t.History.SetLoaded(nil)
		result := NoAnswer(t.Crew)
		result.Last = t.LastUsage(ctx, pods)
		return result, nil
	}
	var unready, serving []corev1.Pod
	for _, pod := range pods {
		if podstatus.IsServing(pod) {
			serving = append(serving, pod)
		} else if t.IsReplicated && podstatus.IsRunning(pod) {
			unready = append(unready, pod)
		}
	}
	var all answers
	var err error
	all.unready, err = t.probePods(ctx, writer, unready)
	if err != nil {
		return NoAnswer(t.Crew), err
	}
	all.serving, err = t.probePods(ctx, writer, serving)
	if err != nil {
		return NoAnswer(t.Crew), err
	}
	if len(serving) > 0 {
		all.service = t.ask(ctx, serviceEndpoint, resources.Address(t.Crew))
	}

	t.History.SetLoaded(loadedVersions(t, all))
	result, err := summarize(t, all)
	if result.Outage != nil {
		return result, err
	}
	usage, usageErr := call(ctx, t.Caller, result.Address, (*engineclient.Client).Usage)
	if usageErr == nil {
		result.Usage = usage.Tenants
		result.StorageID = usage.StorageID
		result.Disk = usage.Disk
		result.IsThrashing = usage.IsThrashing
	} else if err == nil && !hasStaleMounts(usageErr) {
		err = t.explain(ctx, result.Address, usageErr)
	}
	return result, err
}

// LastUsage asks a pod that has yet to stop. It returns nil if none answers.
func (t Target) LastUsage(ctx context.Context, pods []corev1.Pod) *wire.Usage {
	i := slices.IndexFunc(pods, podstatus.IsRunning)
	if i < 0 {
		return nil
	}
	usage, err := call(ctx, t.Caller, podstatus.Address(pods[i]), (*engineclient.Client).Usage)
	if err != nil {
		return nil
	}
	return &usage
}

// IsAnotherThrashing asks the serving pods that a probe did not. One that gives no answer does not count.
func (t Target) IsAnotherThrashing(ctx context.Context, pods []corev1.Pod, probed Result) bool {
	return slices.ContainsFunc(pods, func(pod corev1.Pod) bool {
		address := podstatus.Address(pod)
		if probed.Usage == nil || address == probed.Address || !podstatus.IsServing(pod) {
			return false
		}
		usage, err := call(ctx, t.Caller, address, (*engineclient.Client).Usage)
		return err == nil && usage.IsThrashing
	})
}

// ListStores returns the usage of serving pods, which may be of an older spec. If isFinal is set, it waits until they
// all have the very newest keys file, so that no tenant which that file holds can make a store afterwards.
func (t Target) ListStores(
	ctx context.Context, writer client.Writer, pods []corev1.Pod, isFinal bool,
) (map[string]wire.TenantUsage, error) {
	var pending error
	for _, pod := range pods {
		reply := t.askPod(ctx, pod)
		if reply.info != nil && (!isFinal || reply.info.KeysDigest == t.History.Digest()) {
			continue
		}
		if err := RefreshMounts(ctx, writer, &pod); err != nil {
			return nil, err
		}
		pending = cmp.Or(pending, reply.err, kube.Waiting(v1alpha1.ReasonLoadingKeys,
			"waiting for pod %s to load its keys, and show that it holds no records", pod.Name))
	}
	if pending != nil || len(pods) == 0 {
		return nil, pending
	}
	address := podstatus.Address(pods[0])
	usage, err := call(ctx, t.Caller, address, (*engineclient.Client).Usage)
	if err != nil {
		return nil, t.explain(ctx, address, err)
	}
	return usage.Tenants, nil
}

func (t Target) probePods(ctx context.Context, writer client.Writer, pods []corev1.Pod) ([]answer, error) {
	replies := make([]answer, len(pods))
	for i, pod := range pods {
		replies[i] = t.askPod(ctx, pod)
		replies[i].podName = pod.Name
		replies[i].isStopping = pod.DeletionTimestamp != nil
		if !needsRefresh(replies[i].state, t.History.ChangedAt()) {
			continue
		}
		if err := RefreshMounts(ctx, writer, &pod); err != nil {
			return nil, err
		}
	}
	return replies, nil
}

// askPod takes an answer only from the pod itself. A mesh such as Istio routes plain HTTP by its Host, which is the
// Service's, so any replica may answer a request that was dialled to this one.
func (t Target) askPod(ctx context.Context, pod corev1.Pod) answer {
	endpoint, address := string(pod.UID), podstatus.Address(pod)
	reply := t.ask(ctx, endpoint, address)
	if !t.isFromAnother(reply, pod) {
		return reply
	}
	// A mesh passes a request on if its Host is the pod's address, unless it insists on mutual TLS.
	if t.Crew.Spec.TLS.Disabled {
		direct := t
		direct.Caller.URL = "http://" + address
		if reply := direct.ask(ctx, endpoint, address); reply.info != nil && !t.isFromAnother(reply, pod) {
			return reply
		}
	}
	// Otherwise its load balancer gives each ready pod a turn.
	for range attemptsPerReplica * max(1, t.Crew.Status.Replicas) {
		if reply = t.ask(ctx, endpoint, address); !t.isFromAnother(reply, pod) {
			return reply
		}
	}
	err := kube.Waiting(v1alpha1.ReasonEngineUnreachable, "other pods answer in place of pod %s, so its keys are "+
		"not known; if this lasts, have the service mesh leave out the operator's requests to port %d, "+
		"or spread them over all pods", pod.Name, resources.Port)
	return answer{endpoint: endpoint, address: address, state: unreachable, err: err}
}

// isFromAnother reports whether an answer names another of the engine's pods. Version 0.2.0 names none,
// and a host name that a webhook has set tells nothing.
func (t Target) isFromAnother(reply answer, pod corev1.Pod) bool {
	prefix := resources.EngineID(t.Crew).Name + "-"
	prefix = prefix[:min(len(prefix), maxGeneratedPrefix)]
	return reply.info != nil && reply.info.Instance != pod.Name && strings.HasPrefix(reply.info.Instance, prefix)
}

func (t Target) ask(ctx context.Context, endpoint, address string) answer {
	reply := answer{endpoint: endpoint, address: address, state: stale}
	info, err := call(ctx, t.Caller, address, (*engineclient.Client).Info)
	invalid, _ := errors.AsType[x509.CertificateInvalidError](err)
	switch {
	case invalid.Reason == x509.Expired:
		reply.isUnusable = true
	case hasStaleMounts(err):
		// It will not tell the operator which keys it has. Under the same CA, it serves its tenants as before.
		if t.IsCAUnchanged {
			reply.version = t.History.LoadedBy(endpoint)
		}
	case err != nil:
		reply.state = unreachable
		reply.err = t.explain(ctx, address, err)
	default:
		reply.info = &info
		reply.isUnusable = info.InputDim != int(t.Crew.Spec.Dimension())
		reply.version = t.History.VersionOf(info.KeysDigest)
		if reply.version == t.History.Newest() {
			reply.state = current
		}
	}
	return reply
}

// explain turns the error of a call into a reason for the status.
func (t Target) explain(ctx context.Context, address string, err error) error {
	// A replica stays in the Service for some seconds after it has lost its database.
	if t.IsReplicated && engineclient.Status(err) == http.StatusServiceUnavailable {
		if cause := t.Caller.CheckDatabase(ctx, address); cause != nil {
			return cause
		}
		return databaseUnavailable(err.Error())
	}
	return kube.Waiting(v1alpha1.ReasonEngineUnreachable,
		"no answer from the engine at %s (%v); if this lasts, let the operator's pod reach that port",
		address, RootCause(err))
}
