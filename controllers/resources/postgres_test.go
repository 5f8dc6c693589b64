package resources

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/engine/auth"
)

const (
	postgresField = "storage: {postgres: {secretRef: {name: db, key: uri}}}"
	backupField   = "backup: {schedule: '@daily', keep: 7, s3: {endpoint: 'http://s3', bucket: memory, " +
		"secretRef: {name: s3}}}"
)

func crewWith(t *testing.T, fields ...string) *v1alpha1.CrewMemory {
	crew := &v1alpha1.CrewMemory{}
	manifest := "{metadata: {namespace: a, name: b}, spec: {inputDim: 3, maxTopK: 100, " + strings.Join(fields,
		", ") + "}}"
	if err := yaml.UnmarshalStrict([]byte(manifest), crew); err != nil {
		t.Fatal(err)
	}
	return crew
}

func deploymentOf(
	t *testing.T, crew *v1alpha1.CrewMemory, storage Storage, existing *appsv1.Deployment,
) appsv1.Deployment {
	var built appsv1.Deployment
	template, err := BuildTemplate(crew, storage, Engine{Image: "image"}, TemplateOf(existing))
	if err != nil {
		t.Fatal(err)
	}
	wanted, err := Deployment(crew, storage, template)
	if err != nil || overlay(&built, wanted) != nil {
		t.Fatal(err)
	}
	return built
}

func TestATemplateThatAnEarlierOperatorRecordedIsKept(t *testing.T) {
	const inputs, record = `{"image":"image","dimension":3,"maxTopK":100}`, `{"metadata":{"labels":{"from":"earlier"}}}`
	existing := &appsv1.Deployment{}
	existing.Annotations = map[string]string{
		annotationTemplate: record, annotationTemplateDigest: auth.Hash(inputs + record),
	}
	template := deploymentOf(t, crewWith(t, backupField), Volume{}, existing).Spec.Template
	if template.Labels["from"] != "earlier" {
		t.Errorf("it is now %+v", template)
	}
}

func TestAReplicaHasATemporaryDirectoryThatDoesNotPinItToItsNode(t *testing.T) {
	crew := crewWith(t, postgresField, "pod: {annotations: {team: a}}")
	template := deploymentOf(t, crew, Postgres{}, &appsv1.Deployment{}).Spec.Template
	volume, mount := template.Spec.Volumes[0], template.Spec.Containers[0].VolumeMounts[0]
	if volume.EmptyDir == nil || volume.EmptyDir.Medium != "" || mount.MountPath != "/tmp" || mount.ReadOnly ||
		template.Annotations["cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"] != volume.Name ||
		template.Annotations["team"] != "a" {
		t.Errorf("the template is %+v", template)
	}
}

func TestReplicasAreSpreadUnlessTheUserSaysHow(t *testing.T) {
	for pod, want := range map[string][]string{
		"{}":                                {corev1.LabelHostname, corev1.LabelTopologyZone},
		"{affinity: {nodeAffinity: {}}}":    {corev1.LabelHostname, corev1.LabelTopologyZone},
		"{affinity: {podAntiAffinity: {}}}": nil,
		"{topologySpreadConstraints: [{maxSkew: 2, topologyKey: rack, whenUnsatisfiable: ScheduleAnyway}]}": {"rack"},
	} {
		template := deploymentOf(t, crewWith(t, postgresField, "pod: "+pod), Postgres{},
			&appsv1.Deployment{}).Spec.Template
		var got []string
		for _, constraint := range template.Spec.TopologySpreadConstraints {
			if constraint.WhenUnsatisfiable == corev1.ScheduleAnyway {
				got = append(got, constraint.TopologyKey)
			}
		}
		if affinity := template.Spec.Affinity; affinity != nil && affinity.PodAntiAffinity != nil {
			for _, term := range affinity.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution {
				got = append(got, term.PodAffinityTerm.TopologyKey)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: spread over %q, not %q", pod, got, want)
		}
	}
}

func TestAFingerprintCannotBeMadeFromTheURIAlone(t *testing.T) {
	secret := &corev1.Secret{Data: map[string][]byte{uriField: []byte("postgres://warm:guessable@db")}}
	if first, second := DatabaseIn(secret), DatabaseIn(secret); first.Fingerprint() == second.Fingerprint() {
		t.Error("it has no salt")
	}
}

func TestOnlyAHostAPortOrADatabaseMakesAnotherLocation(t *testing.T) {
	for _, test := range []struct {
		a, b   string
		isSame bool
	}{
		{"postgresql://app:old@db:5432/memory", "postgres://other:n%40w@db:5432/memory?sslmode=require", true},
		{"postgres://app:a@one:1,two:2/memory", "postgres://app:b@one:1,two:2/memory", true},
		{"host=db dbname=memory user=a password=x", "user=b password='it\\'s host=x' dbname = memory host=db", true},
		{"postgres://app:x@db:5432/memory", "postgres://app:x@DB/memory", true},
		{"postgres://app:x@one,[::1]:2/memory", "host=::1,one port=2,5432 dbname='memory'", true},
		{"postgres://app:x@db/memory", "postgres://app:x@db:5432/memory?port=5433", false},
		{"postgres://app:x@db/memory", "postgres://app:x@restored/memory", false},
		{"postgres://app:x@db:5432/memory", "postgres://app:x@db:5433/memory", false},
		{"postgres://app:x@db/memory", "postgres://app:x@db/staging", false},
		{"postgres://app:x@db/memory", "postgres://app:x@db/memory?sslmode=require&dbname=staging", false},
		{"postgres://app:x@db", "postgres://other:x@db", false},
		{"postgres:///memory?host=a", "postgres:///memory?host=b", false},
		{"host=a dbname=memory", "host=b dbname=memory", false},
	} {
		if a, b := locationOf(test.a), locationOf(test.b); (a == b) != test.isSame {
			t.Errorf("%s is %s, and %s is %s", test.a, a, test.b, b)
		}
	}
}

func TestABackupRunsLikeTheEngineButIsNotTakenForIt(t *testing.T) {
	crew := crewWith(t, postgresField, backupField, "networkPolicy: {clients: [{ipBlock: {cidr: 10.0.0.0/8}}]}", `pod: {
		labels: {team: a}, nodeSelector: {disk: ssd}, tolerations: [{operator: Exists}],
		imagePullSecrets: [{name: registry}],
		affinity: {nodeAffinity: {}, podAntiAffinity: {}},
		topologySpreadConstraints: [{maxSkew: 1, topologyKey: a, whenUnsatisfiable: DoNotSchedule}]}`)
	var cronJob batchv1.CronJob
	wanted, err := CronJob(crew, BackupPlan{Engine: Engine{Image: "image", OpenShift: true}, Schedule: "@daily"})
	if err != nil || overlay(&cronJob, wanted) != nil {
		t.Fatal(err)
	}
	template := cronJob.Spec.JobTemplate.Spec.Template
	pod, security := template.Spec, template.Spec.SecurityContext
	policy, err := NetworkPolicy(crew, "warm-system")
	if err != nil {
		t.Fatal(err)
	}
	selects := func(selector map[string]string) bool {
		return labels.SelectorFromSet(selector).Matches(labels.Set(template.Labels))
	}
	deployment := deploymentOf(t, crew, Postgres{}, &appsv1.Deployment{})
	peers := policy.Spec.Ingress[0].From
	for claim, holds := range map[string]bool{
		"is outside the Service":    !selects(Service(crew).Spec.Selector),
		"is outside the budget":     !selects(DisruptionBudget(crew).Spec.Selector.MatchLabels),
		"is outside the Deployment": !selects(deployment.Spec.Selector.MatchLabels),
		"is admitted": selects(peers[len(peers)-1].PodSelector.MatchLabels) &&
			peers[len(peers)-1].NamespaceSelector == nil,
		"has the user's settings": template.Labels["team"] == "a" &&
			len(pod.NodeSelector)+len(pod.Tolerations)+len(pod.ImagePullSecrets) == 3,
		"may share a replica's node": pod.Affinity.NodeAffinity != nil && pod.Affinity.PodAntiAffinity == nil &&
			pod.TopologySpreadConstraints == nil,
		"leaves its user to OpenShift": security.RunAsUser == nil && security.FSGroup == nil && *security.RunAsNonRoot,
		"leaves the spec as it was":    crew.Spec.Pod.Affinity.PodAntiAffinity != nil,
	} {
		if !holds {
			content, _ := json.Marshal(template)
			t.Errorf("it is untrue that the pod %s: %s", claim, content)
		}
	}
}
