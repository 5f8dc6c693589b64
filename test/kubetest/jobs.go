package kubetest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/controllers/resources"
	"crewmemory.dev/warm-operator/test/enginetest"
)

// A JobRunner does for a namespace's Jobs what the Job controller and a kubelet would. Each pod is a real warm-server,
// and the API server gets its log from the runner as from a node.
//
// A pod reaches only this machine. An S3 endpoint that is not on loopback is replaced with an empty bucket.
type JobRunner struct {
	Namespace
	// paused is held while no pod may be made.
	paused sync.Mutex
	// logs maps a pod's name to the path of its log, and processes to its *os.Process.
	logs, processes sync.Map
	// addNode registers the node that the pods run on, and emptyBucket returns the URL of the stand-in for S3.
	addNode     func() error
	emptyBucket func() string
	root        string
	running     sync.WaitGroup
}

var jobRunners sync.Map

// RunJobs returns the namespace's JobRunner. The first call starts it, and from then on it runs each Job of a restore,
// and of a search for backups, by itself.
func (n Namespace) RunJobs(admin *rest.Config) *JobRunner {
	if started, found := jobRunners.Load(n.Name); found {
		return started.(*JobRunner)
	}
	r := &JobRunner{Namespace: n, root: n.T.TempDir()}
	jobRunners.Store(n.Name, r)
	r.addNode = sync.OnceValue(r.startNode)
	r.emptyBucket = sync.OnceValue(r.startEmptyBucket)
	clients, err := kubernetes.NewForConfig(admin)
	n.Must(err)
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(
			clients.BatchV1().RESTClient(),
			"jobs",
			n.Name,
			fields.Everything(),
		),
		ObjectType: &batchv1.Job{},
		Handler:    cache.ResourceEventHandlerFuncs{AddFunc: func(job any) { r.runIfRestore(job.(*batchv1.Job)) }},
	})
	r.running.Go(func() { informer.RunWithContext(n.T.Context()) })
	n.T.Cleanup(r.running.Wait)
	return r
}

func (r *JobRunner) runIfRestore(job *batchv1.Job) {
	if job.Labels[resources.LabelComponent] != resources.ComponentRestore {
		return
	}
	r.running.Go(func() {
		r.paused.Lock()
		r.paused.Unlock() //nolint:staticcheck // it only waits for the pause to end
		if err := r.Run(job.DeepCopy()); err != nil && r.T.Context().Err() == nil && !apierrors.IsNotFound(err) {
			r.T.Errorf("run Job %s: %v", job.Name, err)
		}
	})
}

// Pause leaves new Jobs without pods until resume is called.
func (r *JobRunner) Pause() (resume func()) {
	r.paused.Lock()
	resume = sync.OnceFunc(r.paused.Unlock)
	context.AfterFunc(r.T.Context(), resume)
	return resume
}

// Evict kills a pod's process.
func (r *JobRunner) Evict(pod string) {
	process, _ := r.processes.Load(pod)
	r.Must(process.(*os.Process).Signal(syscall.SIGKILL))
}

// Run runs any Job of warm-server to its end, and sets its status. Exit status 1 is final, as the operator's Jobs have
// it. A Job that fails is no error.
func (r *JobRunner) Run(job *batchv1.Job) error { return r.RunIn(job, "") }

// RunIn is Run on the volume that an engine's pod left in its Root.
func (r *JobRunner) RunIn(job *batchv1.Job, engineRoot string) error {
	began := time.Now().UTC().Format(time.RFC3339)
	for attempt := int32(0); ; attempt++ {
		if err := r.Client.Get(r.T.Context(), client.ObjectKeyFromObject(job), job); err != nil {
			return err
		}
		code, err := r.runPod(job, fmt.Sprintf("%s-%d", job.Name, attempt), engineRoot)
		now := time.Now().UTC().Format(time.RFC3339)
		switch {
		case err != nil:
			return err
		case code == 0:
			return r.patchStatus(job, `{"startTime": %q, "completionTime": %q, "conditions": [
				{"type": "SuccessCriteriaMet", "status": "True"},
				{"type": "Complete", "status": "True", "lastTransitionTime": %[2]q}]}`, began, now)
		case code == 1 || attempt >= *job.Spec.BackoffLimit:
			return r.patchStatus(job, `{"startTime": %q, "conditions": [{"type": "FailureTarget", "status": "True"},
				{"type": "Failed", "status": "True", "reason": "BackoffLimitExceeded", "lastTransitionTime": %q}]}`,
				began, now)
		}
	}
}

func (r *JobRunner) patchStatus(object client.Object, format string, args ...any) error {
	patch := fmt.Appendf(nil, `{"status": `+format+"}", args...)
	return r.Client.Status().Patch(r.T.Context(), object, client.RawPatch(client.Merge.Type(), patch))
}

func (r *JobRunner) runPod(job *batchv1.Job, name, engineRoot string) (exitCode int, _ error) {
	pod := &corev1.Pod{ObjectMeta: job.Spec.Template.ObjectMeta, Spec: job.Spec.Template.Spec}
	pod.Name = name
	pod.Spec.NodeName = r.Name
	pod.OwnerReferences = []metav1.OwnerReference{
		*metav1.NewControllerRef(job, batchv1.SchemeGroupVersion.WithKind("Job")),
	}
	root := filepath.Join(r.root, string(job.UID), name)
	// The garbage collector would have removed the pod of an earlier Job of the name.
	err := errors.Join(r.addNode(), os.MkdirAll(filepath.Join(root, "dev"), 0o700),
		client.IgnoreNotFound(r.Client.Delete(r.T.Context(), pod.DeepCopy(), client.GracePeriodSeconds(0))))
	if err != nil {
		return 0, err
	}
	if err := r.Client.Create(r.T.Context(), pod); err != nil { // under Pod Security "restricted"
		return 0, err
	}
	args, isBucketReplaced := r.args(pod, root)
	if err := r.mount(pod, root, engineRoot, isBucketReplaced); err != nil {
		return 0, err
	}
	log, err := os.Create(filepath.Join(root, "log"))
	if err != nil {
		return 0, err
	}
	defer log.Close()
	variables, err := r.variablesOf(pod, root)
	if err != nil {
		return 0, err
	}
	cmd := enginetest.Program(r.T, variables, args...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	r.logs.Store(name, log.Name())
	r.processes.Store(name, cmd.Process)
	runningErr := r.setState(pod, corev1.PodRunning, corev1.ContainerState{Running: &corev1.ContainerStateRunning{}})
	_ = cmd.Wait() // its exit status tells
	message, _ := os.ReadFile(filepath.Join(root, corev1.TerminationMessagePathDefault))
	exitCode = cmd.ProcessState.ExitCode()
	if len(message) == 0 && exitCode > 0 {
		message, _ = os.ReadFile(log.Name())
	}
	phase := corev1.PodFailed
	if exitCode == 0 {
		phase = corev1.PodSucceeded
	} else if exitCode < 0 {
		exitCode = 128 + int(syscall.SIGKILL)
	}
	end := &corev1.ContainerStateTerminated{
		ExitCode:   int32(exitCode),
		Message:    string(message),
		FinishedAt: metav1.Now(),
	}
	return exitCode, errors.Join(runningErr, r.setState(pod, phase, corev1.ContainerState{Terminated: end}))
}

func (r *JobRunner) setState(pod *corev1.Pod, phase corev1.PodPhase, state corev1.ContainerState) error {
	patch := client.MergeFrom(pod.DeepCopy())
	pod.Status.Phase = phase
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: pod.Spec.Containers[0].Name, State: state}}
	return r.Client.Status().Patch(r.T.Context(), pod, patch)
}

// args moves the pod's paths under root.
func (r *JobRunner) args(pod *corev1.Pod, root string) (args []string, isBucketReplaced bool) {
	for _, arg := range pod.Spec.Containers[0].Args {
		flag, value, _ := strings.Cut(arg, "=")
		switch {
		case strings.HasSuffix(flag, "s3-endpoint") && !strings.Contains(value, "://127.0.0.1:"):
			arg = flag + "=" + r.emptyBucket()
			isBucketReplaced = true
		case strings.HasPrefix(value, "/") && !strings.HasSuffix(flag, "s3-prefix"):
			arg = flag + "=" + root + value
		}
		args = append(args, arg)
	}
	return args, isBucketReplaced
}

// mount writes the pod's Secrets under root, with the engine's URL on loopback, and links its claim.
func (r *JobRunner) mount(pod *corev1.Pod, root, engineRoot string, isBucketReplaced bool) error {
	for i, volume := range pod.Spec.Volumes {
		path := pod.Spec.Containers[0].VolumeMounts[i].MountPath
		if volume.PersistentVolumeClaim != nil {
			return os.Symlink(filepath.Join(engineRoot, path), filepath.Join(root, path)) // such a pod has no other
		}
		var secret corev1.Secret
		if err := r.Client.Get(r.T.Context(), client.ObjectKey{Name: volume.Secret.SecretName}, &secret); err != nil {
			return err
		}
		if address, err := url.Parse(string(secret.Data["WARM_URL"])); err == nil && address.Host != "" {
			if address.Host, err = r.forward(address.Host); err != nil {
				return err
			}
			secret.Data["WARM_URL"] = []byte(address.String())
		}
		if isBucketReplaced {
			delete(secret.Data, resources.AuthorityField)
			secret.Data[resources.AccessKeyIDField] = []byte("any")
			secret.Data[resources.SecretAccessKeyField] = []byte("any")
		}
		directory := filepath.Join(root, path)
		err := os.MkdirAll(directory, 0o700)
		for name, content := range secret.Data {
			err = errors.Join(err, os.WriteFile(filepath.Join(directory, name), content, 0o600))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// forward returns an address on loopback that follows Routes to a Service, so that it outlasts a restart.
func (r *JobRunner) forward(service string) (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	context.AfterFunc(r.T.Context(), func() { _ = listener.Close() })
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			go relay(r.T.Context(), near, service)
		}
	}()
	return listener.Addr().String(), nil
}

func relay(ctx context.Context, near net.Conn, service string) {
	defer near.Close()
	far, err := Dial(ctx, "tcp", service)
	if err != nil {
		return
	}
	go func() {
		defer far.Close()
		_, _ = io.Copy(far, near)
	}()
	_, _ = io.Copy(near, far)
}

func (r *JobRunner) startNode() error {
	kubelet := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		// The path is /containerLogs/NAMESPACE/POD/CONTAINER.
		path, found := r.logs.Load(filepath.Base(filepath.Dir(request.URL.Path)))
		if !found {
			http.NotFound(w, request)
			return
		}
		log, _ := os.ReadFile(path.(string))
		_, _ = w.Write(log)
	}))
	context.AfterFunc(r.T.Context(), kubelet.Close)
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: r.Name}}
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "127.0.0.1"}}
	node.Status.DaemonEndpoints.KubeletEndpoint.Port = int32(kubelet.Listener.Addr().(*net.TCPAddr).Port)
	return r.Client.Create(r.T.Context(), node)
}

func (r *JobRunner) startEmptyBucket() string {
	bucket := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.URL.Query().Has("location") {
			_, _ = io.WriteString(w, "<LocationConstraint/>")
		} else {
			_, _ = io.WriteString(w, "<ListBucketResult/>")
		}
	}))
	context.AfterFunc(r.T.Context(), bucket.Close)
	return bucket.URL
}
