package controllers_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/pki"
	"crewmemory.dev/warm-operator/controllers/resources"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/kubetest"
	"crewmemory.dev/warm-operator/test/postgrestest"
)

const (
	withNamedCA = "inputDim: 3, storage: {postgres: {secretRef: {name: db}, caSecretRef: {name: db-ca}}}"
	copyOfCA    = "research-warm-postgres-ca"
)

func newAuthority(n kubetest.Namespace) pki.Pair {
	authority, err := pki.Authority(pki.Pair{}, "database", time.Now())
	n.Must(err)
	return authority
}

// certify restarts a database with a certificate from a CA, and returns a URI with the certificate's name.
func certify(n kubetest.Namespace, database *postgrestest.Server, authority pki.Pair) (uri []byte) {
	leaf, err := pki.Leaf(pki.Pair{}, authority, []string{"localhost"}, time.Now())
	n.Must(err)
	database.ServeTLS(n.T, leaf.Cert, leaf.Key)
	database.Restart(n.T)
	return []byte(strings.Replace(database.URL(), "127.0.0.1", "localhost", 1))
}

func (s *tenancy) setEntry(secret, entry string, value []byte) {
	s.Must(s.Patch(objectNamed("Secret "+secret), fmt.Sprintf(`{"stringData": {%q: %q}}`, entry, value)))
}

func (s *tenancy) awaitTrusted(want ...[]byte) {
	s.T.Helper()
	awaitObject(s.Namespace, copyOfCA, func(secret *corev1.Secret) bool {
		return bytes.Equal(secret.Data["ca.crt"], slices.Concat(want...))
	})
}

func (s *tenancy) awaitVerifying(want bool) {
	s.T.Helper()
	awaitObject(s.Namespace, "research-warm", func(d *appsv1.Deployment) bool {
		return resources.HasDatabaseCA(d.Spec.Template.Spec) == want
	})
}

func (s *tenancy) awaitMessage(conditionType, reason, text string) {
	s.T.Helper()
	enginetest.Eventually(s.T, func() error {
		message := s.Await(s.crew, conditionType, reason)
		return holds(strings.Contains(message, text), "%q lacks %q", message, text)
	})
}

// newIdleTenancy has a CrewMemory, and no pod.
func newIdleTenancy(n kubetest.Namespace, spec string) *tenancy {
	return &tenancy{Pod: &kubetest.Pod{Namespace: n}, crew: n.CrewMemory("research", crewSpec(n, "{"+spec+"}"))}
}

func TestTheCAOfACloudNativePGClusterIsFoundAndRotatedUnderRunningPods(t *testing.T) {
	n := kubetest.NewNamespace(t, admin)
	database, first, second := postgrestest.Start(t), newAuthority(n), newAuthority(n)
	n.Must(n.Patch(createLabelledSecret(n, "db", map[string][]byte{"uri": certify(n, database, first)}),
		`{"metadata": {"labels": {"cnpg.io/cluster": "pg"}}}`))
	s := replicasIn(n, 1)
	s.awaitMessage(v1alpha1.ConditionReady, v1alpha1.ReasonServing, "give Secret pg-ca the label")

	ofCluster := createLabelledSecret(n, "pg-ca", map[string][]byte{"ca.crt": first.Cert, "ca.key": first.Key})
	s.awaitVerifying(true)
	unverified := s.Pod
	s.addPod()
	kill(unverified)
	loadGuardedKeys(s.crew, s.Pod)
	s.AwaitReady(s.crew)
	template := podTemplateOf(n, s.crew)

	// The CA changes first, and then the database's certificate. Each restart makes the engine connect anew.
	s.setEntry("pg-ca", "ca.crt", slices.Concat(second.Key, second.Cert))
	s.awaitTrusted(second.Cert, first.Cert)
	s.RefreshMounts()
	for _, authority := range []pki.Pair{first, second} {
		certify(n, database, authority)
		enginetest.Eventually(t, func() error { return s.put(s.keyIn("acme-memory"), "a", "text") })
	}
	for _, volume := range template.Spec.Volumes {
		if volume.Secret != nil && volume.Secret.SecretName != "research-warm-tls" {
			held := fmt.Sprintf("%s", s.secret(volume.Secret.SecretName).Data)
			s.Must(holds(!strings.Contains(held, "PRIVATE KEY"), "the pod gets a key in %s", volume.Name))
		}
	}
	s.AwaitReady(s.crew)
	s.operator.awaitQuiet(n, s.crew, 3)

	s.Must(s.Patch(ofCluster, `{"metadata": {"labels": null}}`))
	s.awaitMessage(v1alpha1.ConditionStalled, v1alpha1.ReasonSecretNotUsable, "Secret pg-ca exists and has the label")
	s.Must(holds(cmp.Equal(podTemplateOf(n, s.crew), template), "the template changed"))
	s.awaitTrusted(second.Cert, first.Cert)
}

func TestADatabaseThatFailsVerificationShowsWhyAndAnErasureJobVerifiesToo(t *testing.T) {
	n := kubetest.NewNamespace(t, admin)
	database, right := postgrestest.Start(t), newAuthority(n)
	// With this mode, a pod that lacks the CA cannot connect.
	uri := append(certify(n, database, right), "?sslmode=verify-full"...)
	createLabelledSecret(n, "db", map[string][]byte{"uri": uri})
	named := createLabelledSecret(n, "db-ca", map[string][]byte{"ca.crt": newAuthority(n).Cert})
	s := newIdleTenancy(n, withNamedCA)
	s.operator, s.acme = startOperator(n), n.Tenant("acme", "research")
	doomed := s.addTenant("doomed", "deletionPolicy: Delete")
	s.Pod = n.StartPod(s.crew)
	markUnready(s.Pod)
	s.awaitWaiting(v1alpha1.ReasonDatabaseUnavailable, "unknown authority")

	s.setEntry("db-ca", "ca.crt", right.Cert)
	patchStatusOf(n, s.Object, "{conditions: [{type: Ready, status: 'True'}]}")
	s.settle(s.acme, doomed)
	s.Must(s.put(s.keyIn("doomed-memory"), "a", "text"))
	s.operator.reconcile(n, s.crew, 1)

	s.remove(s.crew)
	kill(s.Pod)
	s.remove(named)
	s.remove(s.secret(copyOfCA))
	s.remove(doomed)
	s.runErasureJob(s.awaitErasureJob(), s.Root)
	s.awaitEvent("TenantErased")
}

func TestANamedCAThatCannotBeUsedStartsNoPodAndStopsNoVerification(t *testing.T) {
	n := newNamespace(t)
	createLabelledSecret(n, "db", map[string][]byte{"uri": []byte("postgres://db.invalid/app")})
	s, authority := newIdleTenancy(n, withNamedCA), newAuthority(n)
	s.awaitMessage(v1alpha1.ConditionStalled, v1alpha1.ReasonSecretNotUsable, "Secret db-ca does not exist, or lacks")
	named := createLabelledSecret(n, "db-ca", map[string][]byte{"root.pem": authority.Cert})
	s.awaitMessage(v1alpha1.ConditionStalled, v1alpha1.ReasonSecretNotUsable, "no entry ca.crt")
	s.setEntry("db-ca", "ca.crt", authority.Key)
	s.awaitMessage(v1alpha1.ConditionStalled, v1alpha1.ReasonCertificateInvalid, "no certificate in PEM")
	s.Must(checkAbsent(n, "Deployment research-warm"))

	s.edit(s.crew, "storage: {postgres: {caSecretRef: {key: root.pem}}}")
	s.awaitVerifying(true)
	s.remove(named)
	s.edit(s.crew, "image: another")
	s.awaitMessage(v1alpha1.ConditionStalled, v1alpha1.ReasonSecretNotUsable, "Secret db-ca")
	awaitImage(n, s.crew, "another")
	s.awaitVerifying(true)
	s.awaitTrusted(authority.Cert)

	s.edit(s.crew, "storage: {postgres: {caSecretRef: null}}")
	s.awaitVerifying(false)
	awaitAbsent(n, "Secret "+copyOfCA)
}

func TestACABesideTheURIIsUsedUntilTheURIDeclinesIt(t *testing.T) {
	n := newNamespace(t)
	const uri = "postgres://db.invalid/app"
	authority := newAuthority(n)
	secret := createLabelledSecret(n, "db", map[string][]byte{"uri": []byte(uri), "ca.crt": authority.Cert})
	s := newIdleTenancy(n, onPostgres)
	s.awaitVerifying(true)
	s.awaitTrusted(authority.Cert)

	s.Must(s.Patch(secret, `{"data": {"ca.crt": null}}`))
	s.awaitMessage(v1alpha1.ConditionStalled, v1alpha1.ReasonSecretNotUsable, "entry ca.crt of Secret db")
	s.remove(s.secret(copyOfCA))
	s.edit(s.crew, "replicas: 2")
	s.awaitMessage(v1alpha1.ConditionStalled, v1alpha1.ReasonSecretNotUsable, "sslmode=prefer")
	s.awaitVerifying(true)

	s.setEntry("db", "uri", []byte(uri+"?sslmode=prefer"))
	s.awaitVerifying(false)
}

func TestAnEngineThatCannotVerifyIsNotRestartedForACAUntilItIsUpgraded(t *testing.T) {
	n := kubetest.NewNamespace(t, admin)
	o := startOperator(n, withoutCapabilities(t, new(atomic.Bool), wire.CapabilityPostgresCA))
	createLabelledSecret(n, "db", map[string][]byte{"uri": []byte(postgrestest.URL(t))})
	s := newIdleTenancy(n, "tls: {disabled: true}, "+onPostgres)
	s.Pod = n.StartPod(s.crew)
	loadGuardedKeys(s.crew, s.Pod)
	s.AwaitReady(s.crew)
	template := podTemplateOf(n, s.crew)

	s.setEntry("db", "ca.crt", []byte("not a certificate"))
	o.reconcile(n, s.crew, 2)
	s.AwaitReady(s.crew)
	s.setEntry("db", "ca.crt", newAuthority(n).Cert)
	s.awaitMessage(v1alpha1.ConditionReady, v1alpha1.ReasonServing, "too old to verify")
	s.edit(s.crew, "storage: {postgres: {caSecretRef: {name: db}}}")
	s.awaitMessage(v1alpha1.ConditionStalled, v1alpha1.ReasonEngineOutdated, "too old for storage.postgres.caSecretRef")
	s.Must(holds(cmp.Equal(podTemplateOf(n, s.crew), template), "the template changed"))

	s.edit(s.crew, "image: newer")
	s.awaitVerifying(true)
}

func TestAnImageThatWouldIgnoreANamedCADoesNotStart(t *testing.T) {
	n := newNamespace(t)
	const flag = "--postgres-ca"
	createLabelledSecret(n, "db",
		map[string][]byte{"uri": []byte("postgres://db.invalid/app"), "ca.crt": newAuthority(n).Cert})
	s := newIdleTenancy(n, "image: warm-server:0.2.0, "+onPostgres)
	awaitFlag := func(want bool) {
		awaitObject(n, "research-warm", func(d *appsv1.Deployment) bool {
			pod := d.Spec.Template.Spec
			return resources.HasDatabaseCA(pod) && strings.Contains(fmt.Sprint(pod.Containers[0].Args), flag) == want
		})
	}
	awaitFlag(false)
	s.edit(s.crew, "storage: {postgres: {caSecretRef: {name: db}}}")
	awaitFlag(true)

	_, pod := createIdlePod(n, s.crew)
	patchStatusOf(n, pod, fmt.Sprintf(
		"{containerStatuses: [{name: warm-server, state: {terminated: {exitCode: 2, message: %q}}}]}",
		"warm-server: unknown flag: "+flag))
	s.awaitMessage(v1alpha1.ConditionStalled, v1alpha1.ReasonEngineCrashing, "too old for storage.postgres.caSecretRef")
}

func TestAnOptionThatTheEngineCannotTakeIsNamedInTheCondition(t *testing.T) {
	n := newNamespace(t)
	uri := postgrestest.URL(t) + "?gssencmode=require"
	createLabelledSecret(n, "db", map[string][]byte{"uri": []byte(uri)})
	s := newIdleTenancy(n, onPostgres)
	_, pod := createIdlePod(n, s.crew)

	log, err := enginetest.Program(t, []string{"WARM_POSTGRES_URL=" + uri},
		"--input-dim=3", "--no-auth", "--bind=127.0.0.1:0").CombinedOutput()
	n.Must(holds(err != nil, "the engine took the option"))
	patchStatusOf(n, pod, fmt.Sprintf(
		"{containerStatuses: [{name: warm-server, state: {terminated: {exitCode: 1, message: %q}}}]}", log))
	s.awaitMessage(v1alpha1.ConditionStalled, v1alpha1.ReasonEngineCrashing, "the option gssencmode")
}

func TestASettingThatTheDatabaseRefusesIsNamedInTheCondition(t *testing.T) {
	n := newNamespace(t)
	createLabelledSecret(n, "db", map[string][]byte{"uri": []byte(postgrestest.URL(t) + "?no_such_option=1")})
	s := newIdleTenancy(n, onPostgres)
	s.Pod = n.StartPod(s.crew)
	markUnready(s.Pod)
	s.awaitWaiting(v1alpha1.ReasonDatabaseUnavailable, "no_such_option")
}
