package resources

import (
	"fmt"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	batchapply "k8s.io/client-go/applyconfigurations/batch/v1"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/rotation"
)

// BackupContainerName is that of a backup's container.
const BackupContainerName = "warm-backup"

// The entries that the Secret of S3's credentials must have.
const (
	AccessKeyIDField     = "AWS_ACCESS_KEY_ID"
	SecretAccessKeyField = "AWS_SECRET_ACCESS_KEY" //nolint:gosec // the name of a field, not its value
)

const (
	backupPath = "/etc/warm/backup"
	// backupDeadline ends a Job that is stuck, which would otherwise hold up all later ones.
	backupDeadline = 6 * time.Hour
	// backupRetries is for a pod that is evicted, deleted or killed, which ends with another status than 1.
	backupRetries = 1
	jobsKept      = 3
)

// BackupSecret builds all that a backup needs: its own key, and a copy of S3's credentials. As
// with a database's URI, the pod never mounts the user's Secret.
func BackupSecret(
	crew *v1alpha1.CrewMemory, keys rotation.Keys, caCert []byte, credentials *corev1.Secret,
) *coreapply.SecretApplyConfiguration {
	data := map[string][]byte{urlField: []byte(URL(crew))}
	for _, name := range []string{AccessKeyIDField, SecretAccessKeyField, "AWS_SESSION_TOKEN", AuthorityField} {
		if value := credentials.Data[name]; len(value) > 0 {
			data[name] = value
		}
	}
	return KeySecret(BackupSecretID(crew), keys, caCert).WithData(data)
}

// CronJob builds the CronJob of the backups. It has no starting deadline, so a time that
// was missed, as in hibernation, is made up for once.
func CronJob(
	crew *v1alpha1.CrewMemory, engine Engine, schedule string, isSuspended bool,
) (*batchapply.CronJobApplyConfiguration, error) {
	id := BackupID(crew)
	template, err := backupTemplate(crew, engine)
	return batchapply.CronJob(id.Name, id.Namespace).
		WithLabels(id.Labels).
		WithOwnerReferences(id.ownerReference()).
		WithSpec(batchapply.CronJobSpec().
			WithSchedule(schedule).WithTimeZone("Etc/UTC").WithSuspend(isSuspended).
			WithConcurrencyPolicy(batchv1.ForbidConcurrent).
			WithSuccessfulJobsHistoryLimit(jobsKept).WithFailedJobsHistoryLimit(jobsKept).
			WithJobTemplate(batchapply.JobTemplateSpec().
				WithLabels(id.Labels).
				WithSpec(batchapply.JobSpec().
					WithBackoffLimit(backupRetries).WithPodFailurePolicy(backupFailurePolicy()).
					WithActiveDeadlineSeconds(int64(backupDeadline.Seconds())).
					WithTemplate(template)))), err
}

// backupFailurePolicy takes the program's own failure as final. It has retried already, and another attempt
// would back up the healthy tenants again, so one damaged store would halve the history of all the others.
func backupFailurePolicy() *batchapply.PodFailurePolicyApplyConfiguration {
	return batchapply.PodFailurePolicy().WithRules(
		batchapply.PodFailurePolicyRule().WithAction(batchv1.PodFailurePolicyActionFailJob).
			WithOnExitCodes(batchapply.PodFailurePolicyOnExitCodesRequirement().
				WithContainerName(BackupContainerName).
				WithOperator(batchv1.PodFailurePolicyOnExitCodesOpIn).WithValues(1)))
}

func backupTemplate(crew *v1alpha1.CrewMemory, engine Engine) (*templateConfig, error) {
	spec := restrictedPod(engine).WithRestartPolicy(corev1.RestartPolicyNever)
	backup := restrictedContainer(BackupContainerName, engine.Image).
		WithArgs(backupArgs(crew)...).
		WithResources(backupRequirements(crew))
	mountSecret(spec, backup, "backup", backupPath, BackupSecretID(crew))
	// The rules that keep replicas apart could leave a backup with no node.
	settings := *crew.Spec.Pod.DeepCopy()
	settings.TopologySpreadConstraints = nil
	if settings.Affinity != nil {
		settings.Affinity.PodAntiAffinity = nil
	}
	err := overlay(spec.WithContainers(backup), settings)
	return templateOf(spec, BackupID(crew), BackupContainerName, settings), err
}

func backupArgs(crew *v1alpha1.CrewMemory) []string {
	s3 := crew.Spec.Backup.S3
	args := []string{
		"backup",
		"--binding-dir=" + backupPath,
		"--s3-credentials-dir=" + backupPath,
		"--s3-endpoint=" + s3.Endpoint,
		"--s3-bucket=" + s3.Bucket,
		"--s3-prefix=" + s3.Prefix,
		"--namespace=" + crew.Namespace,
		"--name=" + crew.Name,
		fmt.Sprintf("--keep=%d", crew.Spec.Backup.Keep),
		"--termination-log=" + corev1.TerminationMessagePathDefault,
	}
	if s3.Region != "" {
		args = append(args, "--s3-region="+s3.Region)
	}
	return args
}

func backupRequirements(crew *v1alpha1.CrewMemory) *coreapply.ResourceRequirementsApplyConfiguration {
	limits := corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("256Mi")}
	// A namespace whose quota makes the engine have a limit on CPU asks for one here too.
	if engine := crew.Spec.Resources; engine != nil && !engine.Limits.Cpu().IsZero() {
		limits[corev1.ResourceCPU] = resource.MustParse("1")
	}
	return requirements(nil).WithLimits(limits)
}
