package controllers_test

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/resources"
	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/kubetest"
	"crewmemory.dev/warm-operator/test/postgrestest"
)

const onPostgres = "inputDim: 3, storage: {postgres: {secretRef: {name: db}}}"

// replicas is a tenancy on PostgreSQL. Its Pod is the one that the Service leads to.
type replicas struct {
	*tenancy
	pods []*kubetest.Pod
}

func newReplicas(t *testing.T, count int) *replicas {
	n := kubetest.NewNamespace(t, admin)
	createLabelledSecret(n, "db", map[string][]byte{"uri": []byte(postgrestest.URL(t) + "\n")})
	return replicasIn(n, count)
}

func replicasIn(n kubetest.Namespace, count int) *replicas {
	s := &replicas{tenancy: &tenancy{Pod: &kubetest.Pod{Namespace: n}, operator: startOperator(n)}}
	s.crew = n.CrewMemory("research", crewSpec(n, fmt.Sprintf("{%s, replicas: %d}", onPostgres, count)))
	s.acme = n.Tenant("acme", "research")
	for range count {
		s.addPod()
	}
	s.settleAll(s.acme)
	s.AwaitReady(s.crew)
	return s
}

func (s *replicas) addPod() {
	s.Pod = s.StartPod(s.crew)
	s.pods = append(s.pods, s.Pod)
}

// kill does not wait out the delay with which a replica stops.
func kill(pod *kubetest.Pod) {
	_ = pod.Engine.Stop(syscall.SIGKILL)
	pod.Must(pod.Client.Delete(pod.T.Context(), pod.Object))
}

func markUnready(pod *kubetest.Pod) {
	patchStatusOf(pod.Namespace, pod.Object, "{conditions: [{type: Ready, status: 'False'}]}")
}

func (s *replicas) settleAll(tenant *v1alpha1.MemoryTenant) {
	s.T.Helper()
	s.RefreshUntil(func() error {
		for _, pod := range s.pods {
			pod.RefreshMounts()
		}
		return s.isReady(tenant)
	})
}

func (s *tenancy) awaitWaiting(reason, text string) {
	s.T.Helper()
	s.RefreshUntil(func() error {
		message := s.Await(s.crew, v1alpha1.ConditionReconciling, reason)
		return holds(strings.Contains(message, text), "%q lacks %q", message, text)
	})
}

func (s *replicas) setURI(uri string) {
	s.setEntry("db", "uri", []byte(uri))
}

// uriOf returns what the kubelet would give a pod now.
func (s *replicas) uriOf(pod corev1.PodSpec) string {
	source := pod.Containers[0].Env[0].ValueFrom.SecretKeyRef
	return string(s.secret(source.Name).Data[source.Key])
}

func (s *replicas) awaitTemplateOtherThan(old corev1.PodTemplateSpec) {
	awaitObject(s.Namespace, "research-warm", func(d *appsv1.Deployment) bool {
		return !cmp.Equal(d.Spec.Template, old)
	})
}

func TestReplicasRollAndHaveABudgetButNoVolume(t *testing.T) {
	s := newReplicas(t, 2)
	deployment := kubetest.Get[appsv1.Deployment](s.Namespace, "research-warm")
	pod, update := deployment.Spec.Template.Spec, deployment.Spec.Strategy.RollingUpdate
	s.Must(holds(update != nil && update.MaxUnavailable.IntValue() == 0,
		"the strategy is %+v", deployment.Spec.Strategy))
	s.Must(holds(slices.Contains(pod.Containers[0].Args, "--shutdown-delay-seconds=10") &&
		*pod.TerminationGracePeriodSeconds > 10+25, "the pod is %+v", pod))
	s.Must(checkAbsent(s.Namespace, "PersistentVolumeClaim research-warm"))
	status := kubetest.Get[v1alpha1.CrewMemory](s.Namespace, "research").Status
	s.Must(holds(status.Schema == resources.SchemaOf(pod) && strings.HasPrefix(status.Schema, "warm_test_") &&
		status.Replicas == 2, "the status is %+v", status))
	budget := kubetest.Get[policyv1.PodDisruptionBudget](s.Namespace, "research-warm").Spec
	s.Must(holds(budget.MaxUnavailable.IntValue() == 1 && *budget.UnhealthyPodEvictionPolicy == policyv1.AlwaysAllow &&
		cmp.Equal(budget.Selector, deployment.Spec.Selector), "the budget is %+v", budget))

	for _, pod := range s.pods {
		loadGuardedKeys(s.crew, pod)
	}
	s.operator.awaitQuiet(s.Namespace, s.crew, 3)
	s.operator.stop()
	s.operator = startOperator(s.Namespace)
	s.operator.reconcile(s.Namespace, s.crew, 3)
	writes := s.operator.takeWrites()
	s.Must(holds(len(writes) == 0, "after a restart: %q", writes))

	s.edit(s.crew, "replicas: 1")
	awaitAbsent(s.Namespace, "PodDisruptionBudget research-warm")
	s.Must(holds(cmp.Equal(podTemplateOf(s.Namespace, s.crew), deployment.Spec.Template),
		"scaling changed the template"))
}

func TestAKeyIsAcceptedOnceEveryReplicaHasIt(t *testing.T) {
	s := newReplicas(t, 2)
	behind, late := s.pods[0], s.addTenant("late", "")
	s.RefreshUntil(func() error { return s.Try(s.Binding(late)) })
	s.awaitWaiting(v1alpha1.ReasonLoadingKeys, behind.Object.Name)
	s.Await(late, v1alpha1.ConditionReconciling, v1alpha1.ReasonLoadingKeys)

	// A replica that falls silent holds up the same tenant, and no other.
	kubetest.Routes.Delete(behind.Address())
	s.awaitWaiting(v1alpha1.ReasonEngineUnreachable, behind.Address())
	s.operator.reconcile(s.Namespace, s.crew, 2)
	s.Must(holds(s.isReady(s.acme) == nil && s.isReady(late) != nil,
		"acme: %v; late: %v", s.isReady(s.acme), s.isReady(late)))
	s.Must(holds(kubetest.Get[v1alpha1.CrewMemory](s.Namespace, "research").Status.Serving,
		"one silent replica counts as an outage"))

	// So does one that is stopping, and still answers.
	kubetest.Routes.Store(behind.Address(), behind.Engine.Address)
	s.Must(s.Patch(behind.Object, `{"metadata": {"finalizers": ["example.com/stopping"]}}`))
	s.Must(s.Client.Delete(t.Context(), behind.Object))
	s.operator.reconcile(s.Namespace, s.crew, 3)
	s.Await(late, v1alpha1.ConditionReconciling, v1alpha1.ReasonLoadingKeys)
	s.Must(s.Patch(behind.Object, `{"metadata": {"finalizers": null}}`))
	s.settle(late)
}

func TestAnErasureWaitsForAReplicaThatIsOutOfTheService(t *testing.T) {
	s := newReplicas(t, 2)
	doomed, unready := s.addTenant("doomed", "deletionPolicy: Delete"), s.pods[0]
	s.settleAll(doomed)
	oldKey := s.keyIn("doomed-memory")
	s.Must(s.put(oldKey, "old", "text"))
	markUnready(unready)
	s.edit(s.crew, "replicas: 1")
	s.Must(s.Client.Delete(t.Context(), doomed))
	s.RefreshUntil(func() error { return s.refuses(oldKey) })
	s.MarkRolledOut(awaitObject(s.Namespace, "research-warm", func(d *appsv1.Deployment) bool {
		return *d.Spec.Replicas == 1
	}))
	s.awaitWaiting(v1alpha1.ReasonErasing, unready.Object.Name)
	s.Must(holds(len(s.eventMessages("TenantErased")) == 0, "it was erased while a pod had its key"))

	unready.FollowAnnotation(func() error { return s.isGone(doomed) })
	s.expectRecreatedEmpty(s.addTenant("doomed", ""), oldKey)
}

func TestReplicasAreReadyOnlyOnceAllAreNewWhileTheirTenantsStayReady(t *testing.T) {
	s := newReplicas(t, 2)
	maxFetch := func() string { return string(s.secret("acme-memory").Data["WARM_MAX_FETCH"]) }
	old := podTemplateOf(s.Namespace, s.crew)
	s.edit(s.crew, "maxTopK: 500")
	s.awaitTemplateOtherThan(old)
	s.addPod()
	kill(s.pods[0])
	s.awaitWaiting(v1alpha1.ReasonEngineStarting, "1 of 2 pods")
	s.operator.reconcile(s.Namespace, s.crew, 2)
	s.Must(holds(s.isReady(s.acme) == nil && maxFetch() == "100",
		"midway, crews may fetch %s, and: %v", maxFetch(), s.isReady(s.acme)))

	s.addPod()
	kill(s.pods[1])
	s.AwaitReady(s.crew)
	enginetest.Eventually(t, func() error { return holds(maxFetch() == "500", "crews may fetch %s", maxFetch()) })
}

func TestANewURIRollsThePodsAndAWrongOneShowsItsCause(t *testing.T) {
	s := newReplicas(t, 1)
	first, old := s.Pod, podTemplateOf(s.Namespace, s.crew)
	const wrong = "not-the-password"
	s.setURI(strings.Replace(postgrestest.URL(t), postgrestest.Password, wrong, 1))
	s.awaitTemplateOtherThan(old)
	markUnready(s.StartPod(s.crew))
	kubetest.Routes.Store(resources.Address(s.crew), first.Engine.Address)
	s.awaitWaiting(v1alpha1.ReasonDatabaseUnavailable, "refused the user or the password")
	s.awaitEvent(v1alpha1.ReasonDatabaseUnavailable)
	s.Must(holds(s.uriOf(first.Object.Spec) == postgrestest.URL(t), "the old pod would restart with another URI"))
	s.settle(s.acme)
	shown := fmt.Sprint(fetchNamed(s.Namespace, "Deployment research-warm"),
		kubetest.Get[v1alpha1.CrewMemory](s.Namespace, "research").Status, eventLines(s.Namespace))
	s.Must(holds(!strings.Contains(shown, wrong) && !strings.Contains(shown, postgrestest.Password),
		"a password is in %s", shown))

	s.setURI(postgrestest.URL(t))
	awaitObject(s.Namespace, "research-warm", func(d *appsv1.Deployment) bool {
		return cmp.Equal(d.Spec.Template, old)
	})
}

func TestANewURIIsTheOnlyOneKeptOnceEveryPodHasIt(t *testing.T) {
	s := newReplicas(t, 1)
	first, old, renewed := s.Pod, podTemplateOf(s.Namespace, s.crew), postgrestest.URL(t)+"?application_name=renewed"
	s.setURI(renewed)
	s.awaitTemplateOtherThan(old)
	s.addPod()
	kill(first)
	s.AwaitReady(s.crew)
	awaitObject(s.Namespace, "research-warm-postgres", func(secret *corev1.Secret) bool {
		return len(secret.Data) == 3
	})
	s.Must(holds(s.uriOf(first.Object.Spec) == "" && s.uriOf(s.Object.Spec) == renewed, "the wrong URI was kept"))
}

func TestAnotherDatabaseTakesEffectOnlyThroughHibernationAndNeverBesideTheFirst(t *testing.T) {
	s := newReplicas(t, 1)
	old, other := podTemplateOf(s.Namespace, s.crew), postgrestest.URL(t)+"?dbname=other"
	s.setURI(other)
	expectMessage(t, s.Await(s.crew, v1alpha1.ConditionStalled, v1alpha1.ReasonDatabaseChanged), "set replicas to 0")
	s.Must(s.put(s.keyIn("acme-memory"), "a", "text"))
	markUnready(s.Pod)
	s.operator.reconcile(s.Namespace, s.crew, 3)
	s.Must(holds(cmp.Equal(podTemplateOf(s.Namespace, s.crew), old), "an outage changed the template"))

	s.edit(s.crew, "replicas: 0")
	s.Await(s.crew, v1alpha1.ConditionReconciling, v1alpha1.ReasonEngineStopping)
	s.edit(s.crew, "replicas: 1")
	s.awaitWaiting(v1alpha1.ReasonEngineStopping, "two databases")
	s.operator.reconcile(s.Namespace, s.crew, 2)
	deployment := kubetest.Get[appsv1.Deployment](s.Namespace, "research-warm").Spec
	s.Must(holds(*deployment.Replicas == 0 && s.uriOf(deployment.Template.Spec) == other,
		"beside the old pod, the Deployment is %+v", deployment))
	kill(s.Pod)
	awaitObject(s.Namespace, "research-warm", func(d *appsv1.Deployment) bool { return *d.Spec.Replicas == 1 })
}

func TestADatabaseThatIsLostShowsItsCause(t *testing.T) {
	n := kubetest.NewNamespace(t, admin)
	database := postgrestest.Start(t)
	createLabelledSecret(n, "db", map[string][]byte{"uri": []byte(database.URL())})
	s := replicasIn(n, 1)
	database.Stop()
	s.operator.reconcile(n, s.crew, 1)
	s.awaitWaiting(v1alpha1.ReasonDatabaseUnavailable, "refused the connection")
	markUnready(s.Pod)
	s.Await(s.acme, v1alpha1.ConditionReconciling, v1alpha1.ReasonEngineStarting)
	s.awaitWaiting(v1alpha1.ReasonDatabaseUnavailable, "refused the connection")

	database.Restart(t)
	patchStatusOf(n, s.Object, "{conditions: [{type: Ready, status: 'True'}]}")
	s.AwaitReady(s.crew, s.acme)
}

func TestTheDatabasesSecretIsUsedOnlyWhileItIsUsable(t *testing.T) {
	n := newNamespace(t)
	s := &replicas{tenancy: newIdleTenancy(n, onPostgres)}
	expectMessage(t, n.Await(s.crew, v1alpha1.ConditionStalled, v1alpha1.ReasonSecretNotUsable), v1alpha1.LabelUsable)
	secret := createLabelledSecret(n, "db", map[string][]byte{"url": []byte("postgres://other")})
	enginetest.Eventually(t, func() error {
		message := n.Await(s.crew, v1alpha1.ConditionStalled, v1alpha1.ReasonSecretNotUsable)
		return holds(strings.Contains(message, "no entry uri"), "the message is %q", message)
	})
	n.Must(checkAbsent(n, "Deployment research-warm"))
	s.setURI("postgres://first")
	template := podTemplateOf(n, s.crew)

	n.Must(n.Patch(secret, `{"metadata": {"labels": null}, "stringData": {"uri": "postgres://second"}}`))
	n.Await(s.crew, v1alpha1.ConditionStalled, v1alpha1.ReasonSecretNotUsable)
	s.edit(s.crew, "replicas: 3")
	awaitObject(n, "research-warm", func(d *appsv1.Deployment) bool { return *d.Spec.Replicas == 3 })
	s.edit(s.crew, "image: another")
	n.Await(s.crew, v1alpha1.ConditionStalled, v1alpha1.ReasonSecretNotUsable)
	s.edit(s.crew, "replicas: 2")
	awaitObject(n, "research-warm", func(d *appsv1.Deployment) bool { return *d.Spec.Replicas == 2 })
	given := s.uriOf(template.Spec)
	n.Must(holds(cmp.Equal(podTemplateOf(n, s.crew), template) && given == "postgres://first",
		"the template changed, or the pods get %s", given))

	n.Must(n.Patch(secret, `{"metadata": {"labels": {"`+v1alpha1.LabelUsable+`": "true"}}}`))
	awaitImage(n, s.crew, "another")
}

func TestARecreatedCrewMemoryOnOtherStorageLeavesTheFirstOnesAlone(t *testing.T) {
	n := kubetest.NewNamespace(t, admin)
	createLabelledSecret(n, "db", map[string][]byte{"uri": []byte(postgrestest.URL(t))})
	s := &tenancy{operator: startOperator(n)}
	s.crew, s.acme, s.Pod = serve(n, crewSpec(n, "{inputDim: 3, image: only-for-volumes}"))
	remake := func(spec, root string) {
		s.crew = n.CrewMemory("research", crewSpec(n, spec))
		awaitObject(n, "research-warm", func(d *appsv1.Deployment) bool {
			return d.OwnerReferences[0].UID == s.crew.UID
		})
		s.Pod = n.StartPodIn(s.crew, root)
	}
	onVolume, _ := s.addDoomed()
	s.Must(s.put(s.keyIn("acme-memory"), "a", "text"))
	volume, first := s.Root, kubetest.Get[appsv1.Deployment](n, "research-warm")
	s.remove(s.crew)
	s.Stop()
	s.remove(onVolume)

	remake("{deletionPolicy: Delete, "+onPostgres+"}", t.TempDir())
	deployment := kubetest.Get[appsv1.Deployment](n, "research-warm")
	s.Must(holds(deployment.UID != first.UID &&
		deployment.Spec.Template.Spec.Containers[0].Image == "warm-server:0.2.0", "it took up %+v", deployment))
	s.awaitLoss(s.acme, "the storage is not the one that they were on")
	s.startEmpty(s.crew)
	s.settle(s.acme)
	s.expectRecords(s.keyIn("acme-memory"), 0)
	s.Must(s.put(s.keyIn("acme-memory"), "a", "text"))
	s.Must(s.put(s.keyIn("acme-memory"), "b", "text"))
	inSchema := s.addTenant("transient", "deletionPolicy: Delete")
	s.settle(inSchema)
	s.Must(s.put(s.keyIn("transient-memory"), "a", "text"))
	s.remove(s.crew)
	kill(s.Pod)
	s.remove(inSchema)
	for _, kept := range []client.Object{
		kubetest.Get[corev1.PersistentVolumeClaim](n, "research-warm"), s.secret("research-warm-ca"),
	} {
		s.Must(holds(kept.GetDeletionTimestamp() == nil, "%s is being deleted", kept.GetName()))
	}
	s.Must(holds(len(s.eventMessages("TenantErased")) == 0, "an erasure was carried out on the other storage"))

	remake("{deletionPolicy: Delete, inputDim: 3}", volume)
	s.settle(s.acme)
	s.expectRecords(s.keyIn("acme-memory"), 1)
	expectMessage(t, s.awaitEvent("TenantErased"), "doomed")
	s.expectErased("doomed", true)
	s.remove(s.acme)
	s.remove(s.crew)
	s.Stop()

	remake("{"+onPostgres+"}", t.TempDir())
	s.acme = s.Tenant("acme", "research")
	s.settle(s.acme)
	s.expectRecords(s.keyIn("acme-memory"), 2)
	s.settle(s.addTenant("transient", ""))
	s.expectRecords(s.keyIn("transient-memory"), 0)
}
