package chart

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/kubetest"
)

// A cluster is one test's own API server, since CRDs are cluster-wide. Its Namespace is the operator's.
type cluster struct {
	kubetest.Namespace
	admin      client.Client
	kubeconfig string
}

func newCluster(t *testing.T) cluster {
	t.Parallel()
	environment := kubetest.NewEnvironment()
	environment.BinaryAssetsDirectory = programs["envtest-assets"]
	// The defaults of 20 seconds would fail a test on a busy machine.
	environment.ControlPlaneStartTimeout, environment.ControlPlaneStopTimeout = 2*time.Minute, 2*time.Minute
	config, err := environment.Start()
	must(t, err)
	t.Cleanup(func() { must(t, environment.Stop()) })
	kubeconfig := write(t, t.TempDir(), "kubeconfig", string(environment.KubeConfig))
	c := cluster{Namespace: kubetest.Namespace{T: t}, kubeconfig: kubeconfig}
	c.admin, err = client.New(config, client.Options{})
	must(t, err)
	c.Namespace = c.namespace(operatorNamespace)
	return c
}

func (c cluster) namespace(name string) kubetest.Namespace {
	c.Must(c.admin.Create(c.T.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name: name, Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"},
	}}))
	return kubetest.Namespace{T: c.T, Name: name, Client: client.NewNamespacedClient(c.admin, name)}
}

func (c cluster) run(program string, args ...string) string {
	c.T.Helper()
	return run(c.T, program, append([]string{"--kubeconfig=" + c.kubeconfig, "--namespace=" + c.Name}, args...)...)
}

// install installs or upgrades the release, and waits until the API server offers both kinds.
func (c cluster) install(path string, flags ...string) {
	c.T.Helper()
	c.run("helm", append([]string{"upgrade", "--install", "warm-operator", path}, flags...)...)
	c.awaitKinds()
}

func (c cluster) awaitKinds() {
	enginetest.Eventually(c.T, func() error {
		_, err := output(command(c.T, "kubectl", "--kubeconfig="+c.kubeconfig, "get", "crewmemories,memorytenants"))
		return err
	})
}

// addMonitoringKinds stands in for the Prometheus Operator.
func (c cluster) addMonitoringKinds() {
	c.run("kubectl", "apply", "--filename=testdata/monitoring-crds.yaml")
	c.run("kubectl", "wait", "--for=condition=Established", "--timeout=2m", "--filename=testdata/monitoring-crds.yaml")
}

// An operator is the real program, run as the installed Deployment says and as its service account.
type operator struct {
	t         *testing.T
	container corev1.Container
	// addresses holds where it listens, by the name of the container's port.
	addresses map[string]string
	logPath   string
	stop      func()
}

func (c cluster) startOperator() *operator {
	t := c.T
	t.Helper()
	template := kubetest.Get[appsv1.Deployment](c.Namespace, "warm-operator").Spec.Template
	template.Name = "admitted"
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	c.Must(c.Client.Create(t.Context(), pod, client.DryRunAll))

	o := &operator{t: t, container: template.Spec.Containers[0], logPath: filepath.Join(t.TempDir(), "log")}
	o.addresses = map[string]string{"health": freeAddress(t), "metrics": freeAddress(t)}
	args := []string{
		"--kubeconfig=" + c.kubeconfigOf(template.Spec.ServiceAccountName),
		"--health-probe-bind-address=" + o.addresses["health"], "--metrics-bind-address=" + o.addresses["metrics"],
	}
	for _, arg := range o.container.Args {
		for _, variable := range o.container.Env {
			if from := variable.ValueFrom; from != nil && from.FieldRef.FieldPath == "metadata.namespace" {
				arg = strings.ReplaceAll(arg, "$("+variable.Name+")", c.Name)
			}
		}
		args = append(args, arg)
	}
	log, err := os.Create(o.logPath)
	must(t, err)
	defer log.Close()
	cmd := exec.Command(programs["operator"], args...)
	cmd.Env, cmd.Stderr = []string{}, log
	must(t, cmd.Start())
	o.stop = sync.OnceFunc(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM) // Wait tells if it had ended already
		err, log := cmd.Wait(), read(t, o.logPath)
		if err != nil || strings.Contains(log, "forbidden") || t.Failed() {
			t.Errorf("the operator must be refused nothing, and end cleanly; it ended with %v:\n%s", err, log)
		}
	})
	t.Cleanup(o.stop)
	o.awaitProbes()
	return o
}

func (c cluster) kubeconfigOf(serviceAccount string) string {
	account := kubetest.Get[corev1.ServiceAccount](c.Namespace, serviceAccount)
	request := &authenticationv1.TokenRequest{}
	c.Must(c.Client.SubResource("token").Create(c.T.Context(), account, request))
	config, err := clientcmd.LoadFromFile(c.kubeconfig)
	c.Must(err)
	for user := range config.AuthInfos {
		config.AuthInfos[user] = &clientcmdapi.AuthInfo{Token: request.Status.Token}
	}
	path := filepath.Join(c.T.TempDir(), "kubeconfig")
	c.Must(clientcmd.WriteToFile(*config, path))
	return path
}

func freeAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

// await waits for a page that holds this text, and returns the page.
func (o *operator) await(port, path, text string) (page string) {
	o.t.Helper()
	enginetest.Eventually(o.t, func() error {
		response, err := http.Get("http://" + o.addresses[port] + path)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		page = string(body)
		if response.StatusCode != http.StatusOK || !strings.Contains(page, text) {
			return fmt.Errorf("%s lacks %q: %s\n%s", path, text, response.Status, page)
		}
		return err
	})
	return page
}

func (o *operator) awaitProbes() {
	o.t.Helper()
	for _, probe := range []*corev1.Probe{o.container.LivenessProbe, o.container.ReadinessProbe} {
		o.await(probe.HTTPGet.Port.StrVal, probe.HTTPGet.Path, "ok")
	}
}

func (o *operator) awaitMetric(text string) string {
	o.t.Helper()
	return o.await("metrics", "/metrics", text)
}
