// Package chart tests the chart and the kustomization: as rendered, and installed in a real API
// server, with the real operator holding only the rights that they grant.
package chart

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/test/enginetest"
)

const (
	chart = "../../charts/warm-operator"
	// operatorNamespace differs from the one in the docs, so that a hard-coded namespace fails a test.
	operatorNamespace = "platform"
	monitoring        = "--set=monitoring.serviceMonitor.enabled=true," +
		"monitoring.alerts.enabled=true,monitoring.dashboard.enabled=true"
)

var (
	must = enginetest.Must
	// programs holds paths by name.
	programs = map[string]string{}
)

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	os.Exit(enginetest.Main(func() int {
		directory, err := os.MkdirTemp("", "chart")
		defer os.RemoveAll(directory)
		if err == nil {
			err = errors.Join(v1alpha1.AddToScheme(scheme.Scheme), findPrograms(directory))
		}
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			return 1
		}
		return m.Run()
	}))
}

func findPrograms(directory string) error {
	for _, name := range []string{"helm", "kubectl", "promtool", "envtest-assets"} {
		path, err := output(exec.Command("../../hack/tool", name))
		if err != nil {
			return err
		}
		programs[name] = strings.TrimSpace(path)
	}
	programs["operator"] = filepath.Join(directory, "warm-operator")
	build := exec.Command("go", "build", "-o", programs["operator"], "../../cmd/warm-operator")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	_, err := output(build)
	return err
}

func output(cmd *exec.Cmd) (string, error) {
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", cmd, err, &stdout, &stderr)
	}
	return stdout.String(), nil
}

// command has none of the user's variables, so it cannot find the user's cluster.
func command(t *testing.T, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), programs[program], args...)
	cmd.Env = []string{"HOME=" + t.TempDir()}
	return cmd
}

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	out, err := output(command(t, program, args...))
	must(t, err)
	return out
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func write(t *testing.T, directory, name, content string) string {
	t.Helper()
	path := filepath.Join(directory, name)
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return string(content)
}

// A manifest holds objects by kind.
type manifest map[string][]unstructured.Unstructured

func parse(t *testing.T, text string) manifest {
	t.Helper()
	objects := manifest{}
	for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(text)); ; {
		var object unstructured.Unstructured
		err := decoder.Decode(&object.Object)
		if errors.Is(err, io.EOF) {
			return objects
		}
		must(t, err)
		if object.Object != nil {
			objects[object.GetKind()] = append(objects[object.GetKind()], object)
		}
	}
}

func render(t *testing.T, path string, flags ...string) manifest {
	t.Helper()
	args := []string{"template", "warm-operator", path, "--namespace=" + operatorNamespace}
	return parse(t, run(t, "helm", append(args, flags...)...))
}

// only returns the one object of a kind.
func only[T any](t *testing.T, objects manifest, kind string) (object T) {
	t.Helper()
	if len(objects[kind]) != 1 {
		t.Fatalf("there are %d of kind %s", len(objects[kind]), kind)
	}
	content, err := objects[kind][0].MarshalJSON()
	must(t, errors.Join(err, json.Unmarshal(content, &object)))
	return object
}
