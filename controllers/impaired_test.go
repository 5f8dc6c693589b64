package controllers_test

import (
	"strings"
	"testing"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/test/kubetest"
)

func TestAPodThatIsHeldBackFromItsSpecStillRevokesAndServes(t *testing.T) {
	s := newTenancy(t)
	old := s.keyIn("acme-memory")
	s.edit(s.crew, "maxTopK: 500, replicas: 0, pod: {imagePullSecrets: [{name: unlabelled}]}")
	s.Await(s.crew, v1alpha1.ConditionStalled, v1alpha1.ReasonSecretNotUsable)
	s.edit(s.acme, "key: {generation: 1, overlap: 0s}")
	s.FollowAnnotation(func() error { return s.isReady(s.acme) })
	s.Must(s.refuses(old))
	s.Must(s.opens("acme", s.keyIn("acme-memory")))
	if published := string(s.secret("acme-memory").Data["WARM_MAX_FETCH"]); published != "100" {
		t.Errorf("crews are told %s of an engine that allows 100", published)
	}
}

func TestTenantsAreNotReadyWhileTheCertificateIsExpired(t *testing.T) {
	s := newTenancy(t)
	own := createLabelledSecret(s.Namespace, "own", issueCertificate(s.Namespace, serviceHost(s.Namespace), 0))
	s.edit(s.crew, "tls: {secretRef: {name: own}}")
	awaitServed(s.Pod, own.Data["tls.crt"], own.Data["ca.crt"])
	s.AwaitReady(s.crew, s.acme)

	// Time cannot be made to pass, so both Secrets are given what they would then hold.
	s.operator.stop()
	expired, good := issueCertificate(s.Namespace, serviceHost(s.Namespace), 13), own.Data
	replaceSecretData(s.Namespace, "own", expired)
	replaceSecretData(s.Namespace, "research-warm-tls", expired)
	s.RefreshUntil(func() error {
		err := s.Try(s.Binding(s.acme))
		return holds(err != nil && strings.Contains(err.Error(), "expired"), "got %v", err)
	})
	startOperator(s.Namespace)
	s.Await(s.crew, v1alpha1.ConditionStalled, v1alpha1.ReasonCertificateInvalid)
	s.awaitReason(s.acme, v1alpha1.ReasonEngineStarting)

	replaceSecretData(s.Namespace, "own", good)
	s.FollowAnnotation(func() error { return s.isReady(s.acme) })
}

func TestADeletedCrewMemoryThatIsHeldStopsItsEngine(t *testing.T) {
	s := newTenancy(t)
	s.Must(s.Patch(s.crew, `{"metadata": {"finalizers": ["example.com/hold"]}}`))
	s.Must(s.Client.Delete(t.Context(), s.crew))
	awaitAbsent(s.Namespace, "Deployment research-warm")
	s.Await(kubetest.Get[v1alpha1.CrewMemory](s.Namespace, s.crew.Name), v1alpha1.ConditionReconciling,
		v1alpha1.ReasonEngineStopping)
	fetchNamed(s.Namespace, "PersistentVolumeClaim research-warm")
}

func TestSecretsThatGoBadHoldUpNoRepairAndHideNoOutage(t *testing.T) {
	n := newNamespace(t)
	own := createLabelledSecret(n, "own", issueCertificate(n, serviceHost(n), 0))
	registry := createLabelledSecret(n, "registry", nil)
	crew, _, pod := serve(n,
		crewSpec(n, "{inputDim: 3, tls: {secretRef: {name: own}}, pod: {imagePullSecrets: [{name: registry}]}}"))
	n.Must(n.Client.Delete(t.Context(), own))
	n.Must(n.Client.Delete(t.Context(), registry))
	awaitCause(n, crew, v1alpha1.ConditionStalled, v1alpha1.ReasonSecretNotUsable, "Secret own")
	awaitObject(n, crew.Name, func(c *v1alpha1.CrewMemory) bool { return c.Status.Serving })

	editAs(n, "kubectl-set", "Deployment research-warm",
		"spec: {template: {spec: {containers: [{name: warm-server, image: other}]}}}")
	awaitImage(n, crew, "warm-server:0.2.0")
	pod.Stop()
	awaitCause(n, crew, v1alpha1.ConditionStalled, v1alpha1.ReasonSecretNotUsable,
		"The engine is not serving: waiting for the pod")
	awaitObject(n, crew.Name, func(c *v1alpha1.CrewMemory) bool { return !c.Status.Serving })
}
