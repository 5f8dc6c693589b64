package controllers_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/resources"
	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/kubetest"
	"crewmemory.dev/warm-operator/test/postgrestest"
)

const onVolume = "inputDim: 3"

// newDoomedTenancy has one record in acme, and one in the tenant that it returns, which has the policy Delete.
func newDoomedTenancy(t *testing.T, spec string) (*tenancy, *v1alpha1.MemoryTenant) {
	n := kubetest.NewNamespace(t, admin)
	s := &tenancy{Pod: &kubetest.Pod{Namespace: n, Root: t.TempDir()}, operator: startOperator(n)}
	if strings.Contains(spec, "postgres") {
		createLabelledSecret(n, "db", map[string][]byte{"uri": []byte(postgrestest.URL(t))})
	}
	doomed := s.applyAll(spec, "deletionPolicy: Delete")
	s.Must(s.put(s.keyIn("acme-memory"), "a", "text"))
	s.Must(s.put(s.keyIn("doomed-memory"), "a", "text"))
	return s, doomed
}

// applyAll makes the CrewMemory, acme and doomed, and runs the engine until they are Ready.
func (s *tenancy) applyAll(crew, doomedSpec string) (doomed *v1alpha1.MemoryTenant) {
	s.crew = s.CrewMemory("research", crewSpec(s.Namespace, "{"+crew+"}"))
	s.acme = s.Tenant("acme", "research")
	doomed = s.addTenant("doomed", doomedSpec)
	s.Pod = s.StartPodIn(s.crew, s.Root)
	s.settle(s.acme, doomed)
	s.AwaitReady(s.crew)
	return doomed
}

func (s *tenancy) erasureJobName() string { return resources.ErasureID(s.crew, s.crew.Schema()).Name }

func (s *tenancy) awaitErasureJob() *batchv1.Job {
	s.T.Helper()
	return kubetest.Get[batchv1.Job](s.Namespace, s.erasureJobName())
}

// runErasureJob runs the Job on the volume that a pod left in root.
func (s *tenancy) runErasureJob(job *batchv1.Job, root string) {
	s.T.Helper()
	s.Must(s.RunJobs(asAdmin).RunIn(job, root))
}

func (s *tenancy) expectNoErasureJob() {
	s.T.Helper()
	s.Must(s.isGone(&batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: s.erasureJobName()}}))
}

func (s *tenancy) awaitEventWith(reason, text string) {
	s.T.Helper()
	enginetest.Eventually(s.T, func() error {
		messages := s.eventMessages(reason)
		return holds(strings.Contains(strings.Join(messages, "\n"), text), "no %s has %q: %q", reason, text, messages)
	})
}

func TestAJobErasesWhenNoEngineIsLeft(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		spec         string
		isHibernated bool
	}{
		"deleted on a volume":      {onVolume, false},
		"deleted on PostgreSQL":    {onPostgres, false},
		"hibernated on PostgreSQL": {onPostgres, true},
	} {
		t.Run(name, func(t *testing.T) {
			spec := c.spec + ", pod: {securityContext: {runAsUser: 1234}}"
			s, doomed := newDoomedTenancy(t, spec)
			if c.isHibernated {
				s.edit(s.crew, "replicas: 0")
			} else {
				s.remove(s.crew)
			}
			s.remove(doomed)
			s.awaitPendingErasures(1)
			s.expectNoErasureJob() // the engine's pod is still there

			kill(s.Pod)
			job := s.awaitErasureJob()
			user := *job.Spec.Template.Spec.SecurityContext.RunAsUser
			s.Must(holds(user == 1234, "the Job runs as user %d", user))
			s.runErasureJob(job, s.Root)
			expectMessage(t, s.awaitEvent("TenantErased"), "doomed")
			s.awaitPendingErasures(0)
			s.awaitGone(job)
			s.Must(checkAbsent(s.Namespace, "Secret "+job.Name))
			s.expectDoomedIsNotRestored()

			// No erasure is left for the engine, so this is what the Job did.
			if c.isHibernated {
				s.edit(s.crew, "replicas: 1")
			} else {
				s.crew = s.CrewMemory("research", crewSpec(s.Namespace, "{"+spec+"}"))
			}
			s.startAgain()
			s.settle(s.acme, s.addTenant("doomed", ""))
			s.expectRecords(s.keyIn("doomed-memory"), 0)
			s.expectRecords(s.keyIn("acme-memory"), 1)
		})
	}
}

func TestAFailedErasureJobIsReportedAndTriedAgain(t *testing.T) {
	s, doomed := newDoomedTenancy(t, onVolume)
	s.edit(s.crew, "replicas: 0")
	kill(s.Pod)
	s.remove(doomed)

	broken := t.TempDir()
	s.Must(os.WriteFile(filepath.Join(broken, "data"), nil, 0o600))
	first := s.awaitErasureJob()
	s.runErasureJob(first, broken)
	expectMessage(t, s.awaitEvent("ErasureFailed"), "not a directory")
	second := awaitObject(s.Namespace, first.Name, func(job *batchv1.Job) bool { return job.UID != first.UID })
	s.expectErased("doomed", false)
	s.awaitPendingErasures(1)

	s.runErasureJob(second, s.Root)
	s.awaitEvent("TenantErased")
	s.expectErased("doomed", true)
}

func TestAnErasureEndsThoughASidecarKeepsItsJobRunning(t *testing.T) {
	s, doomed := newDoomedTenancy(t, onVolume)
	s.edit(s.crew, "replicas: 0")
	kill(s.Pod)
	s.remove(doomed)
	job := s.awaitErasureJob()
	pod := &corev1.Pod{ObjectMeta: job.Spec.Template.ObjectMeta, Spec: job.Spec.Template.Spec}
	pod.Name = "meshed"
	pod.OwnerReferences = []metav1.OwnerReference{
		*metav1.NewControllerRef(job, batchv1.SchemeGroupVersion.WithKind("Job")),
	}
	s.Must(s.Client.Create(t.Context(), pod))
	patchStatusOf(s.Namespace, pod, `{phase: Running, containerStatuses: [
		{name: warm-erase, state: {terminated: {exitCode: 0}}}, {name: proxy, state: {running: {}}}]}`)
	s.awaitEvent("TenantErased")
	s.awaitGone(job)
}

func TestAnEngineStartsOnlyOnceTheErasureJobsPodIsGone(t *testing.T) {
	s, doomed := newDoomedTenancy(t, onVolume)
	oldKey := s.keyIn("doomed-memory")
	s.edit(s.crew, "replicas: 0")
	kill(s.Pod)
	s.remove(doomed)
	job := s.awaitErasureJob()
	slow := &corev1.Pod{ObjectMeta: job.Spec.Template.ObjectMeta, Spec: job.Spec.Template.Spec}
	slow.Name = "slow"
	s.Must(s.Client.Create(t.Context(), slow))

	recreated := s.addTenant("doomed", "")
	s.edit(s.crew, "replicas: 1")
	expectMessage(t, s.Await(s.crew, v1alpha1.ConditionReconciling, v1alpha1.ReasonErasing), "pod slow")
	s.awaitGone(job)
	replicas := *kubetest.Get[appsv1.Deployment](s.Namespace, "research-warm").Spec.Replicas
	s.Must(holds(replicas == 0, "the engine has %d replicas beside the Job's pod", replicas))

	s.remove(slow)
	s.startAgain()
	s.expectRecreatedEmpty(recreated, oldKey)
	s.expectNoErasureJob()
}

func TestAnErasureJobGetsOnlyAUsableURIOfTheDatabaseThatServed(t *testing.T) {
	s, doomed := newDoomedTenancy(t, onPostgres)
	database := s.secret("db")
	s.remove(s.crew)
	kill(s.Pod)
	s.remove(database)
	s.remove(doomed)
	s.awaitEventWith("ErasureFailed", "Secret db does not exist")

	createLabelledSecret(s.Namespace, "db", map[string][]byte{"uri": []byte("postgres://127.0.0.1:1/another")})
	s.awaitEventWith("ErasureFailed", "another host, port or database")
	s.expectNoErasureJob()
	s.awaitPendingErasures(1)

	(&replicas{tenancy: s}).setURI(string(database.Data["uri"]))
	s.runErasureJob(s.awaitErasureJob(), s.Root)
	s.awaitPendingErasures(0)
}

func TestNoErasureJobRunsOnASchemaThatIsNotTheCrewMemorys(t *testing.T) {
	schema := postgrestest.Schema(t)
	inSchema := func(more string) string {
		return fmt.Sprintf("inputDim: 3, storage: {postgres: {secretRef: {name: db}, schema: %s, %s}}", schema, more)
	}
	s, doomed := newDoomedTenancy(t, inSchema(""))
	s.remove(s.crew)
	kill(s.Pod)

	idle := &tenancy{Pod: s.Pod, crew: s.CrewMemory("idle", crewSpec(s.Namespace, "{replicas: 0, "+inSchema("")+"}"))}
	unserved := idle.addTenant("unserved", "deletionPolicy: Delete")
	s.secret(unserved.SecretName())
	s.remove(unserved)
	s.awaitEventWith("ErasureFailed", "is not known")
	idle.expectNoErasureJob()
	s.remove(idle.crew)

	heir := s.CrewMemory("heir", crewSpec(s.Namespace, "{"+inSchema("takeOverFrom: "+s.Name+"/research")+"}"))
	s.StartPod(heir)
	s.AwaitReady(heir)
	s.operator.takeWrites()
	s.remove(doomed)
	s.awaitEventWith("ErasureSkipped", "handed over")
	s.awaitPendingErasures(0)
	isOfJob := func(write string) bool { return strings.Contains(write, "/jobs") }
	s.Must(holds(!slices.ContainsFunc(s.operator.takeWrites(), isOfJob), "a Job was started"))
	awaitObject(s.Namespace, "heir", func(crew *v1alpha1.CrewMemory) bool {
		return crew.Status.Retained != nil && crew.Status.Retained.Count == 2
	})
}

func TestAnErasureJobThatFindsAnotherOwnerErasesNothing(t *testing.T) {
	s, doomed := newDoomedTenancy(t, onPostgres)
	s.remove(s.crew)
	kill(s.Pod)
	// An engine that the operator cannot see, as in another cluster, takes the schema over.
	database := []string{"WARM_POSTGRES_URL=" + string(s.secret("db").Data["uri"]), "WARM_POSTGRES_OWNER=far/away"}
	schema := "--postgres-schema=" + s.crew.Schema()
	heir := enginetest.Start(t, append(database, "WARM_POSTGRES_TAKE_OVER_FROM="+s.Name+"/research"), schema,
		"--input-dim=3", "--keys-file="+filepath.Join(s.Root, "etc/warm/keys/keys.json"))
	enginetest.Eventually(t, func() error {
		reply, err := heir.Send("GET /readyz", nil)
		return holds(err == nil && reply.Status == http.StatusOK, "the heir is not ready: %v %v", reply, err)
	})

	s.remove(doomed)
	s.runErasureJob(s.awaitErasureJob(), s.Root)
	s.awaitEventWith("ErasureSkipped", "handed over")
	s.awaitPendingErasures(0)
	output, err := enginetest.Program(t, database, "erase", schema, "doomed").Output()
	s.Must(holds(err == nil && strings.Contains(string(output), "erased doomed"),
		"the heir did not find the store: %s %v", output, err))
}

func TestAPurgeErasesARetainedStoreAndNoOther(t *testing.T) {
	s, doomed := newDoomedTenancy(t, onVolume)
	s.edit(doomed, "deletionPolicy: Retain")
	s.settle(doomed)
	s.remove(doomed)
	s.Tenant("doomed", "another") // as after a move, the name is in use elsewhere
	prefix := v1alpha1.AnnotationPurgePrefix
	s.Must(s.Patch(s.crew, fmt.Sprintf(`{"metadata": {"annotations": {%q: %[4]q, %[2]q: %[4]q, %[3]q: %[4]q}}}`,
		prefix+"doomed", prefix+"acme", prefix+"No.Tenant", v1alpha1.PurgeRequested)))

	var crew v1alpha1.CrewMemory
	s.RefreshUntil(func() error {
		crew = v1alpha1.CrewMemory{}
		s.Must(s.Client.Get(t.Context(), client.ObjectKeyFromObject(s.crew), &crew))
		return holds(crew.Annotations[prefix+"doomed"] == "", "the annotations are %v", crew.Annotations)
	})
	s.expectErased("doomed", true)
	s.expectDoomedIsNotRestored()
	for _, refused := range []string{"acme", "No.Tenant"} {
		s.Must(holds(crew.Annotations[prefix+refused] == v1alpha1.PurgeRefused,
			"the annotations are %v", crew.Annotations))
	}
	s.awaitEventWith("PurgeRefused", "MemoryTenant acme uses it")
	s.expectRecords(s.keyIn("acme-memory"), 1)
}
