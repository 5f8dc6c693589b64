package controllers_test

import (
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"crewmemory.dev/warm-operator/api/v1alpha1"
)

// A podWatchGate holds up an operator's watch of pods while it is locked.
type podWatchGate struct {
	mu   *sync.RWMutex
	next http.RoundTripper
}

func (g podWatchGate) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := g.next.RoundTrip(request)
	if err == nil && strings.HasSuffix(request.URL.Path, "/pods") && request.URL.Query().Has("watch") {
		response.Body = gatedBody{response.Body, g.mu}
	}
	return response, err
}

type gatedBody struct {
	io.ReadCloser
	mu *sync.RWMutex
}

func (b gatedBody) Read(into []byte) (int, error) {
	count, err := b.ReadCloser.Read(into)
	b.mu.RLock()
	defer b.mu.RUnlock()
	return count, err
}

// freezePodCache restarts the operator, whose cache then learns nothing more about pods.
func (s *tenancy) freezePodCache() {
	var gate sync.RWMutex
	user := rest.CopyConfig(asOperator)
	user.Wrap(func(next http.RoundTripper) http.RoundTripper { return podWatchGate{&gate, next} })
	s.operator.stop()
	s.operator = startOperatorAs(s.Namespace, user)
	s.operator.reconcile(s.Namespace, s.crew, 1)
	gate.Lock()
	s.T.Cleanup(gate.Unlock)
}

func TestAFailedRestoreGivesItsPodsCauseThoughTheCacheLags(t *testing.T) {
	s := newRestoring(t)
	s.enableBackups()
	s.addBackup(s.Name, "acme", 1, s.save("a"))
	resume := s.RunJobs(asAdmin).Pause()
	refused := s.restore("refused", "tenant: acme")
	s.awaitRestore(refused, v1alpha1.ReasonRestoring, "has begun")
	s.freezePodCache()
	resume()
	s.awaitRestore(refused, v1alpha1.ReasonRestoreFailed, "set ifNotEmpty to Replace or Merge")
}

func TestAFailedBackupGivesItsPodsCauseThoughTheCacheLags(t *testing.T) {
	s := newBackedUp(t)
	s.freezePodCache()
	job := s.awaitTrial()
	s.failPod(s.startPodOf(job), "NoSuchBucket")
	s.failJob(job, time.Now(), "Job has reached the specified backoff limit")
	s.awaitBackups(v1alpha1.ReasonBackupFailed, "NoSuchBucket")
}
