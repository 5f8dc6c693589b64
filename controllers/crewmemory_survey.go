package controllers

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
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
	// kubeletSync is the time within which a kubelet refreshes a mount unasked.
	kubeletSync = 2 * time.Minute

	annotationRefresh = "crewmemory.dev/refresh-requested-at"
)

// What an engine can do, beyond serving keys that the operator has made.
const (
	levelBasic = 1
	// levelManaged adds quotas, users' own keys, the metrics scope, usage and erasure.
	levelManaged = 2
)

func podAddress(pod corev1.Pod) string {
	return net.JoinHostPort(pod.Status.PodIP, strconv.Itoa(resources.Port))
}

// call runs work against the engine at address. The operator's key is sent only after the peer has
// shown the CrewMemory's certificate, so a pod cannot collect it by wearing the engine's labels.
func (p *crewPass) call(ctx context.Context, address string, work func(context.Context, *engineclient.Client) error) error {
	engine, err := engineclient.New(engineclient.Config{
		URL: resources.URL(p.crew), APIKey: p.operatorToken, CACert: p.servingCert,
		Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, dialTimeout)
			defer cancel()
			return p.options.Dial(ctx, network, address)
		},
	})
	if err != nil {
		return err
	}
	defer engine.Close()
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	return work(ctx, engine)
}

// surveyEngines has every serving pod load the present keys file and certificate, and asks what the tenants
// hold. It asks the Service too, which can lag behind its pods, so that a crew started on Ready works at once.
func (p *crewPass) surveyEngines(ctx context.Context) error {
	pods := p.servingPods()
	s := survey{held: map[string]int{}}
	defer func() { p.history.setHeld(s.held) }()
	if len(pods) == 0 || (p.crew.IsHibernated() && !p.isHeldBack) {
		return nil
	}
	for _, pod := range pods {
		answer := p.ask(ctx, &s, string(pod.UID), podAddress(pod))
		if answer != current {
			s.pending = waiting(v1alpha1.ReasonLoadingKeys, "waiting for pod %s to load its keys and certificate", pod.Name)
		}
		// Even a pod that the operator cannot reach must drop a revoked key.
		if answer == behind || (answer == silent && time.Since(p.history.changedAt) < kubeletSync) {
			if err := p.refreshSecrets(ctx, &pod); err != nil {
				return err
			}
		}
	}
	if p.ask(ctx, &s, "service", resources.Address(p.crew)) != current && s.pending == nil {
		s.pending = waiting(v1alpha1.ReasonLoadingKeys, "waiting for the Service to lead to the new keys")
	}
	if s.pending != nil {
		p.passAgainIn(backOff(p.history.changedAt, soonestRetry))
	}
	if p.outage = s.outage; s.outage != nil {
		return s.outage
	}
	return gravest(s.pending, p.askUsage(ctx, podAddress(pods[0])))
}

type survey struct {
	held            map[string]int
	outage, pending error
}

// An answer says whether an engine has the present keys file and certificate.
type answer int

const (
	current answer = iota
	behind
	silent
)

func (p *crewPass) ask(ctx context.Context, s *survey, name, address string) answer {
	var info wire.Info
	err := p.call(ctx, address, func(ctx context.Context, engine *engineclient.Client) (err error) {
		info, err = engine.Info(ctx)
		return err
	})
	s.held[name] = 0
	invalid, _ := errors.AsType[x509.CertificateInvalidError](err)
	switch {
	case invalid.Reason == x509.Expired:
		s.outage = notServing(p.crew)
		return behind
	case hasStaleSecrets(err):
		// It will not tell the operator what it holds, but under the same CA it serves its tenants as before.
		if p.previous.caCert == string(p.caCert) {
			s.held[name] = p.history.held[name]
		}
		return behind
	case err != nil:
		s.outage = cmp.Or(s.outage, unreachable(address, err))
		return silent
	case p.isHeldBack:
		p.maxTopK = int32(info.MaxTopK) //nolint:gosec // the engine allows 10,000
	}
	if info.InputDim != int(p.crew.Spec.Dimension()) || info.MaxTopK != int(p.maxTopK) {
		s.outage = notServing(p.crew)
	}
	if s.held[name] = p.history.versions[info.KeysDigest]; s.held[name] != p.history.newest {
		return behind
	}
	return current
}

func (p *crewPass) askUsage(ctx context.Context, address string) error {
	var usage wire.Usage
	err := p.call(ctx, address, func(ctx context.Context, engine *engineclient.Client) (err error) {
		usage, err = engine.Usage(ctx)
		return err
	})
	switch {
	case err == nil:
		p.usage, p.engineLevel = usage.Tenants, levelManaged
	case engineclient.Status(err) == http.StatusNotFound:
		p.engineLevel = levelBasic
	case !hasStaleSecrets(err):
		return unreachable(address, err)
	}
	return nil
}

// hasStaleSecrets reports whether a call failed because the engine has old keys or another certificate.
func hasStaleSecrets(err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return untrusted || engineclient.Status(err) == http.StatusUnauthorized
}

func unreachable(address string, err error) error {
	return waiting(v1alpha1.ReasonEngineUnreachable,
		"no answer from the engine at %s (%v); if this lasts, let the operator's pod reach that port", address, rootCause(err))
}

// rootCause drops the outer errors of a call. They hold ephemeral ports, which would make every attempt rewrite the status.
func rootCause(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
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
