package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/pki"
	"crewmemory.dev/warm-operator/engine/auth"
	engineclient "crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/internal/terminal"
	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/kubetest"
	"crewmemory.dev/warm-operator/test/s3test"
)

var (
	admin      client.Client
	kubeconfig []byte
)

func TestMain(m *testing.M) {
	run := func() int {
		code, err := runWithAPIServer(m)
		if err != nil {
			fmt.Fprintln(os.Stderr, err, "\n(make test provides kube-apiserver and etcd)")
			return 1
		}
		return code
	}
	os.Exit(s3test.Main(func() int { return enginetest.Main(run) }))
}

func runWithAPIServer(m *testing.M) (code int, err error) {
	log.SetLogger(logr.Discard())
	environment := kubetest.NewEnvironment("../../config/crd/bases")
	config, err := environment.Start()
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, environment.Stop()) }()
	kubeconfig = environment.KubeConfig
	admin, err = client.New(config, client.Options{})
	if err := errors.Join(err, v1alpha1.AddToScheme(scheme.Scheme)); err != nil {
		return 0, err
	}
	return m.Run(), nil
}

// fixture is the CrewMemory research and its tenant acme, as the operator would leave them.
type fixture struct {
	kubetest.Namespace
	crew       *v1alpha1.CrewMemory
	tenant     *v1alpha1.MemoryTenant
	kubeconfig string
	server     *enginetest.Engine
	address    string
	engine     *engineclient.Client
	// terminal, if set, is an interactive standard input.
	terminal io.Reader
	// piped is standard input if there is no terminal.
	piped io.Reader
	s3    *s3test.Folder
	// logs holds each pod's, by its name.
	logs sync.Map
}

// The first key needs quoting in a shell.
const writeKey, readKey = `a-key-of-one's-own-$(false)-"\` + "`false`", "a-key-that-can-only-read-records"

const (
	backupKey   = "a-key-that-can-read-every-tenant"
	serviceHost = "research-warm.test.svc"
	maxTopK     = 5
)

func newResources(t *testing.T) *fixture {
	f := &fixture{Namespace: kubetest.NewNamespace(t, admin)}
	f.kubeconfig = f.writeFile(kubeconfig)
	f.crew = f.CrewMemory("research", v1alpha1.CrewMemorySpec{InputDim: 1})
	f.tenant = f.Tenant("acme", "research")
	f.Must(f.Patch(f.tenant, `{"spec": {"readOnlySecretName": "acme-reader"}}`))
	f.setStatus(f.crew, "True", v1alpha1.ReasonServing, `"selector": "app=engine"`)
	f.setStatus(f.tenant, "True", v1alpha1.ReasonKeyAccepted, `"records": 0`)
	return f
}

// newFixture adds an engine with a certificate for these hosts, or with no TLS if there are none.
func newFixture(t *testing.T, hosts []string, flags ...string) *fixture {
	f := newResources(t)
	keys, err := json.Marshal(auth.File{Keys: []auth.Key{
		{ID: "w", Hash: auth.Hash(writeKey), Tenants: []string{"acme"}, Scopes: []auth.Scope{auth.Read, auth.Write}},
		{ID: "r", Hash: auth.Hash(readKey), Tenants: []string{"acme"}, Scopes: []auth.Scope{auth.Read}},
		{ID: "b", Hash: auth.Hash(backupKey), Tenants: []string{auth.AllTenants}, Scopes: []auth.Scope{auth.Read}},
	}})
	f.Must(err)
	flags = append(flags, "--input-dim=1", fmt.Sprint("--max-top-k=", maxTopK), "--keys-file="+f.writeFile(keys))
	settings := map[string]string{
		"WARM_URL": "http://" + serviceHost + ":8443", "WARM_TENANT_ID": "acme", "PATH": "/nowhere",
	}
	if hosts != nil {
		authority, err := pki.Authority(pki.Pair{}, "test", time.Now())
		f.Must(err)
		leaf, err := pki.Leaf(pki.Pair{}, authority, hosts, time.Now())
		f.Must(err)
		flags = append(flags, "--tls-cert="+f.writeFile(leaf.Cert), "--tls-key="+f.writeFile(leaf.Key))
		settings["WARM_URL"] = "https://" + serviceHost + ":8443"
		settings["WARM_CA_CERT"] = string(authority.Cert)
	}
	f.server = enginetest.Start(t, nil, flags...)
	f.address = f.server.Address
	for name, key := range map[string]string{"acme-memory": writeKey, "acme-reader": readKey} {
		settings["WARM_API_KEY"] = key
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, StringData: settings}
		f.Must(f.Client.Create(t.Context(), secret))
	}
	f.addPod("engine-starting", corev1.ConditionFalse)
	f.addPod("engine-working", corev1.ConditionTrue)
	binding := f.Binding(f.tenant)
	binding.Dial = func(context.Context, string, string) (net.Conn, error) { return net.Dial("tcp", f.address) }
	f.engine = f.Connect(binding)
	return f
}

func (f *fixture) writeFile(content []byte) string {
	path := filepath.Join(f.T.TempDir(), "file")
	f.Must(os.WriteFile(path, content, 0o600))
	return path
}

// addPod labels the pod with the first word of its name.
func (f *fixture) addPod(name string, ready corev1.ConditionStatus) {
	app, _, _ := strings.Cut(name, "-")
	container := corev1.Container{
		Name: app, Image: "none", Ports: []corev1.ContainerPort{{Name: "s3", ContainerPort: 8333}},
		SecurityContext: &corev1.SecurityContext{
			RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false),
			Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
	}
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": app}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{container}},
	}
	f.Must(f.Client.Create(f.T.Context(), pod))
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}}
	f.Must(f.Client.Status().Update(f.T.Context(), pod))
}

// setStatus reports on the generation that resource has. The message holds an escape sequence.
func (f *fixture) setStatus(resource client.Object, ready, reason, fields string) {
	f.T.Helper()
	patch := fmt.Appendf(nil, `{"status": {%s, "observedGeneration": %d, "conditions": [{"type": "Ready",
		"status": %q, "reason": %q, "message": "see\u001b[2J", "lastTransitionTime": "2026-01-01T00:00:00Z"}]}}`,
		fields, resource.GetGeneration(), ready, reason)
	f.Must(f.Client.Status().Patch(f.T.Context(), resource, client.RawPatch(client.Merge.Type(), patch)))
}

// grant returns the flag to act as a user who may find the engine, and get only this Secret.
func (f *fixture) grant(secret string) string {
	name := metav1.ObjectMeta{Name: secret}
	kinds := []string{"crewmemories", "memorytenants"}
	get := []string{"get"}
	f.Must(f.Client.Create(f.T.Context(), &rbacv1.Role{ObjectMeta: name, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{v1alpha1.GroupVersion.Group}, Resources: kinds, Verbs: get},
		{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"list"}},
		{APIGroups: []string{""}, Resources: []string{"secrets"}, ResourceNames: []string{secret}, Verbs: get},
	}}))
	f.Must(f.Client.Create(f.T.Context(), &rbacv1.RoleBinding{
		ObjectMeta: name, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: secret},
		Subjects: []rbacv1.Subject{{Kind: "User", Name: secret}},
	}))
	enginetest.Eventually(f.T, func() error {
		if result := f.run("list", "acme", "--as="+secret); result.code != 0 {
			return errors.New(result.err)
		}
		return nil
	})
	return "--as=" + secret
}

// put stores a document. Its metadata is the members of a JSON object.
func (f *fixture) put(id, text, metadata string) {
	f.T.Helper()
	f.Must(f.engine.Put(f.T.Context(), document(id, text, metadata)))
}

func document(id, text, metadata string) wire.Document {
	return wire.Document{ID: &id, Text: text, Metadata: wire.Metadata("{" + metadata + "}"), Vector: wire.Vector{1}}
}

func memoryIn(scope string) string { return `"_warm_collection": "", "crew_scope": "` + scope + `"` }

type result struct {
	out, err string
	code     int
}

func (f *fixture) streams(out, err io.Writer) *terminal.Streams {
	return &terminal.Streams{In: cmp.Or(f.terminal, f.piped), Out: out, Err: err, IsInteractive: f.terminal != nil}
}

func (f *fixture) pods() PodAccess {
	return PodAccess{
		Dial: func(_ *rest.Config, pod *corev1.Pod, port int32) (net.Conn, error) {
			switch fmt.Sprint(pod.Name, ":", port) {
			case "engine-working:8443":
				return net.Dial("tcp", f.address)
			case "s3-working:8333":
				return net.Dial("tcp", f.s3.Address)
			}
			return nil, errors.New("that pod does not serve")
		},
		FollowLog: func(_ context.Context, _ *rest.Config, pod *corev1.Pod, container string) (io.ReadCloser, error) {
			if log, found := f.logs.Load(pod.Name); found && container == pod.Spec.Containers[0].Name {
				return io.NopCloser(strings.NewReader(log.(string))), nil
			}
			return nil, errors.New("that pod has no log")
		},
	}
}

func (f *fixture) commandLine(args ...string) []string {
	return append([]string{"--kubeconfig", f.kubeconfig, "-n", f.Name}, args...)
}

func (f *fixture) run(args ...string) result {
	var out, err bytes.Buffer
	code := Run(f.T.Context(), f.commandLine(args...), f.streams(&out, &err), f.pods())
	return result{out.String(), err.String(), code}
}

func (f *fixture) succeed(args ...string) result {
	f.T.Helper()
	result := f.run(args...)
	if result.code != 0 {
		f.T.Fatalf("%q: %+v", args, result)
	}
	return result
}

func (f *fixture) fail(message string, args ...string) {
	f.T.Helper()
	if result := f.run(args...); result.code != 1 || result.out != "" || !strings.Contains(result.err, message) {
		f.T.Errorf("%q: got %+v, want a failure with %q", args, result, message)
	}
}

func decode[T any](f *fixture, args ...string) (value T) {
	f.T.Helper()
	f.Must(json.Unmarshal([]byte(f.succeed(append(args, "-o", "json")...).out), &value))
	return value
}

func (f *fixture) expectIDs(want string, args ...string) {
	f.T.Helper()
	var ids []string
	for _, r := range decode[listResult](f, args...).Items {
		ids = append(ids, r.ID)
	}
	if got := strings.Join(ids, " "); got != want {
		f.T.Errorf("%q: got %q, want %q", args, got, want)
	}
}

// expect takes any run of white space for any other.
func (f *fixture) expect(got string, wanted ...string) {
	f.T.Helper()
	for _, want := range wanted {
		if !strings.Contains(strings.Join(strings.Fields(got), " "), strings.Join(strings.Fields(want), " ")) {
			f.T.Errorf("want %s in:\n%s", want, got)
		}
	}
}

func (f *fixture) expectNone(got string, unwanted ...string) {
	f.T.Helper()
	for _, text := range unwanted {
		if strings.Contains(got, text) {
			f.T.Errorf("want no %q in:\n%s", text, got)
		}
	}
}

// proxyEngine puts a server before the engine. It passes on each request for which answer returns false.
func (f *fixture) proxyEngine(answer func(w http.ResponseWriter, r *http.Request) bool) {
	engine := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: f.address})
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !answer(w, r) {
			engine.ServeHTTP(w, r)
		}
	}))
	f.T.Cleanup(proxy.Close)
	f.address = proxy.Listener.Addr().String()
}
