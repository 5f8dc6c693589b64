package resources

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"

	"crewmemory.dev/warm-operator/api/v1alpha1"
)

// ErasureContainerName is that of the container that erases tenants when no engine runs.
const ErasureContainerName = "warm-erase"

// erasureDeadline ends a Job that is stuck, so that it is reported and tried again.
const erasureDeadline = 30 * time.Minute

// ErasureID identifies the Job that erases from a schema, or from the volume if that is "", and the Job's Secret.
// Its labels select all such Jobs of the CrewMemory, and their pods.
func ErasureID(crew *v1alpha1.CrewMemory, schema string) Identity {
	id := crewChild(crew, "", ComponentErasure)
	// A Job's name has at most 63 characters.
	digest := sha256.Sum256([]byte(crew.Name + "/" + schema))
	id.Name = fmt.Sprintf("%.40s-warm-erase-%x", crew.Name, digest[:5])
	return id
}

// ErasureSecret builds the Job's copy of the database's URI, and of its CA, which may be empty. Like an engine, the Job
// never reads the user's Secrets.
func ErasureSecret(crew *v1alpha1.CrewMemory, uri, caCert []byte) *corev1.Secret {
	id := ErasureID(crew, crew.Schema())
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: id.Namespace, Name: id.Name, Labels: id.Labels},
		Data:       map[string][]byte{uriField: uri, AuthorityField: caCert},
	}
}

// ErasureJob builds the Job that erases tenants from a CrewMemory's storage. It has no owner, because it must run when
// the CrewMemory is gone. It makes one attempt, and the operator decides on the next.
func ErasureJob(
	crew *v1alpha1.CrewMemory, engine Engine, limitRanges []corev1.LimitRange, tenants []string,
) (*batchv1.Job, error) {
	id := ErasureID(crew, crew.Schema())
	spec := restrictedPod(engine).WithRestartPolicy(corev1.RestartPolicyNever)
	erase := restrictedContainer(ErasureContainerName, engine.Image).
		WithArgs("erase").
		WithResources(JobRequirements(crew, limitRanges))
	if crew.IsOnPostgres() {
		uri := coreapply.SecretKeySelector().WithName(id.Name).WithKey(uriField)
		erase.WithArgs(Postgres{}.flag(crew)).WithEnv(
			coreapply.EnvVar().WithName(uriVariable).WithValueFrom(coreapply.EnvVarSource().WithSecretKeyRef(uri)),
			ownerVariable(crew))
		if engine.HasDatabaseCA {
			mountDatabaseCA(spec, erase, id, engine)
		}
	} else {
		erase.WithArgs(Volume{}.flag(crew))
		Volume{}.attach(crew, engine, spec, erase)
	}
	erase.WithArgs("--").WithArgs(tenants...)
	if err := overlay(spec.WithContainers(erase), crew.Spec.Pod); err != nil {
		return nil, err
	}
	job := &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Namespace: id.Namespace, Name: id.Name, Labels: id.Labels},
		Spec: batchv1.JobSpec{
			BackoffLimit: new(int32(0)), ActiveDeadlineSeconds: new(int64(erasureDeadline.Seconds())),
		},
	}
	return job, overlay(&job.Spec.Template, templateOf(spec, id, ErasureContainerName, crew.Spec.Pod))
}

// TenantsErasedBy returns the tenants that an ErasureJob was given.
func TenantsErasedBy(job *batchv1.Job) []string {
	for _, container := range job.Spec.Template.Spec.Containers {
		if end := slices.Index(container.Args, "--"); container.Name == ErasureContainerName && end >= 0 {
			return slices.Clone(container.Args[end+1:])
		}
	}
	return nil
}
