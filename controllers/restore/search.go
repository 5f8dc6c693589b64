package restore

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/bucket"
	"crewmemory.dev/warm-operator/controllers/kube"
	"crewmemory.dev/warm-operator/controllers/podstatus"
	"crewmemory.dev/warm-operator/controllers/resources"
	"crewmemory.dev/warm-operator/controllers/state"
)

// The annotations of a search's Job. It carries the last attempt's failure, so that a stall lasts through the retry.
const (
	annotationAttempt     = "crewmemory.dev/attempt"
	annotationLastFailure = "crewmemory.dev/last-failure"
)

// A failed search is tried again after a delay that grows by this step, up to the maximum.
const (
	searchRetryStep = 15 * time.Second
	maxSearchRetry  = 5 * time.Minute
)

// A search lists the bucket for one loss, with one set of settings. It takes a Job for each attempt.
type search struct {
	jobs     Jobs
	crew     *v1alpha1.CrewMemory
	settings resources.JobSettings
	id       string
}

func newSearch(
	ctx context.Context, jobs Jobs, crew *v1alpha1.CrewMemory, loss string, engine state.Engine,
) (search, error) {
	credentials, err := jobs.ownCredentials(ctx, crew)
	if err != nil {
		return search{}, err
	}
	settings, err := jobs.settings(ctx, crew, engine)
	if err != nil {
		return search{}, err
	}
	id, err := searchID(crew, loss, settings, credentials)
	return search{jobs: jobs, crew: crew, settings: settings, id: id}, err
}

// searchID changes with whatever could change the answer, so that a correction is tried at once.
func searchID(
	crew *v1alpha1.CrewMemory, loss string, settings resources.JobSettings, credentials bucket.Credentials,
) (string, error) {
	job, err := resources.SearchJob(resources.SearchID(crew, "", 0), crew, settings)
	if err != nil {
		return "", err
	}
	inputs := []any{loss, job}
	if secret := credentials.Secret; secret != nil {
		inputs = append(inputs, secret.ResourceVersion)
	}
	if account := credentials.ServiceAccount; account != nil {
		inputs = append(inputs, account.ResourceVersion)
	}
	content, err := json.Marshal(inputs)
	return fmt.Sprintf("%.5x", sha256.Sum256(content)), err
}

// advance returns the report of a Job that has succeeded, or else why there is none.
func (s search) advance(ctx context.Context) (report, error) {
	job, err := s.lastJob(ctx)
	if err != nil {
		return report{}, err
	}
	if job == nil {
		return report{}, s.start(ctx, 1, "")
	}
	found, err := s.jobs.read(ctx, job)
	switch {
	case err != nil:
		return report{}, err
	case !found.isOver && found.stuck != "" && podstatus.IsLate(job):
		return report{}, searching(fmt.Sprintf("Job %s is stuck: %s", job.Name, found.stuck))
	case !found.isOver:
		return report{}, searching(job.Annotations[annotationLastFailure])
	case found.failure == "" && found.isComplete():
		return found, nil
	case found.failure == "" && found.logErr != nil:
		found.failure = found.logErr.Error()
	case found.failure == "":
		found.failure = fmt.Sprintf("the result of Job %s is gone with its pod", job.Name)
	}
	attempt := attemptOf(job)
	if time.Since(found.endedAt) < min(time.Duration(attempt)*searchRetryStep, maxSearchRetry) {
		return report{}, searching(found.failure)
	}
	return report{}, s.start(ctx, attempt+1, found.failure)
}

// lastJob returns the Job of the last attempt, or nil. It deletes the CrewMemory's other searches.
func (s search) lastJob(ctx context.Context) (last *batchv1.Job, _ error) {
	var list batchv1.JobList
	err := s.jobs.Objects.Client.List(ctx, &list, client.InNamespace(s.crew.Namespace),
		client.MatchingLabels(resources.RestoreSecretID(s.crew).Labels), client.HasLabels{resources.LabelSearch})
	if err != nil {
		return nil, fmt.Errorf("list the searches for backups: %w", err)
	}
	slices.SortFunc(list.Items, func(a, b batchv1.Job) int { return attemptOf(&b) - attemptOf(&a) })
	for _, job := range list.Items {
		if last == nil && job.Labels[resources.LabelSearch] == s.id {
			last = &job
		} else if err := s.jobs.Objects.Delete(ctx, &job); err != nil {
			return nil, err
		}
	}
	return last, nil
}

// start makes an attempt's Job, and returns what to say meanwhile.
func (s search) start(ctx context.Context, attempt int, lastFailure string) error {
	id := resources.SearchID(s.crew, s.id, attempt)
	var existing batchv1.Job
	if err := s.jobs.Objects.Get(ctx, id, &existing); err != nil {
		return err
	}
	if !kube.Exists(&existing) {
		job, err := resources.SearchJob(id, s.crew, s.settings)
		if err != nil {
			return err
		}
		job.WithAnnotations(map[string]string{
			annotationAttempt: strconv.Itoa(attempt), annotationLastFailure: lastFailure,
		})
		if _, err := s.jobs.Objects.Apply(ctx, id, &existing, job); err != nil {
			return err
		}
	}
	return searching(lastFailure)
}

func attemptOf(job *batchv1.Job) int {
	attempt, _ := strconv.Atoi(job.Annotations[annotationAttempt]) // without one, it counts as the oldest
	return attempt
}

// searching returns a stall if a search has failed, and otherwise a wait.
func searching(failure string) error {
	if failure != "" {
		return kube.Stalled(v1alpha1.ReasonAwaitingRestore, "%s", failure)
	}
	return kube.Waiting(v1alpha1.ReasonFindingBackups, "the storage is new; waiting to learn whether there are backups")
}
