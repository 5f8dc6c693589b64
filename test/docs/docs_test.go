// Package docs checks the manual and the examples against the product.
package docs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/kubetest"
)

const root = "../../"

// read returns, by path, the files with this extension in or below these places.
func read(t *testing.T, extension string, places ...string) map[string]string {
	files := map[string]string{}
	for _, place := range places {
		enginetest.Must(t, fs.WalkDir(os.DirFS(root), place, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || filepath.Ext(path) != extension {
				return err
			}
			content, err := os.ReadFile(root + path)
			files[path] = string(content)
			return err
		}))
	}
	return files
}

func pages(t *testing.T) map[string]string {
	return read(t, ".md", "README.md", "CHANGELOG.md", "docs")
}

func TestEveryManifestIsAdmitted(t *testing.T) {
	environment := kubetest.NewEnvironment(root + "config/crd/bases")
	config, err := environment.Start()
	enginetest.Must(t, err)
	t.Cleanup(func() { enginetest.Must(t, environment.Stop()) })
	admin, err := client.New(config, client.Options{})
	enginetest.Must(t, err)
	n := kubetest.NewNamespace(t, admin)

	sources := read(t, ".yaml", "examples", "config/samples")
	for path, page := range pages(t) {
		for _, block := range regexp.MustCompile("(?s)```ya?ml\n(.*?)```").FindAllStringSubmatch(page, -1) {
			sources[path] += "\n---\n" + block[1]
		}
	}
	admitted := map[string]int{}
	for path, source := range sources {
		for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(source)); ; {
			var object unstructured.Unstructured
			if err := decoder.Decode(&object.Object); errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				t.Fatalf("%s: %v", path, err)
			}
			// The chart's values and kustomize's overlays are not for the API server.
			_, hasSpec := object.Object["spec"]
			if (object.GetKind() == "" && !hasSpec) || object.GetKind() == "Kustomization" {
				continue
			}
			err := n.Client.Create(t.Context(), &object, client.DryRunAll, client.FieldValidation("Strict"))
			if err != nil {
				t.Errorf("%s: %v", path, err)
			}
			admitted[object.GetKind()]++
		}
	}
	for _, kind := range []string{"CrewMemory", "MemoryTenant", "Secret", "Job"} {
		if admitted[kind] == 0 {
			t.Errorf("no %s was found among %v", kind, admitted)
		}
	}
}

func TestEveryReasonIsExplained(t *testing.T) {
	page := pages(t)["docs/reference/conditions.md"]
	sources := read(t, ".go", "api/v1alpha1/status.go", "controllers/kube/events.go")
	for path, source := range sources {
		reasons := regexp.MustCompile(`(?:Reason\w+ += |EventType\w+, )"(\w+)"`).FindAllStringSubmatch(source, -1)
		if len(reasons) == 0 {
			t.Errorf("%s has no reasons", path)
		}
		for _, reason := range reasons {
			if !strings.Contains(page, "`"+reason[1]+"`") {
				t.Errorf("%s is not explained", reason[1])
			}
		}
	}
}

// A guide that outgrows the limit holds two tasks, or rare cases that belong in the reference.
func TestEveryGuideIsShort(t *testing.T) {
	const maxWords = 800
	guides := read(t, ".md", "docs/guides")
	if len(guides) == 0 {
		t.Fatal("there are no guides")
	}
	for path, guide := range guides {
		if words := len(strings.Fields(guide)); words > maxWords {
			t.Errorf("%s has %d words, and the limit is %d", path, words, maxWords)
		}
	}
}

func TestTheReadmeLinksToEveryPage(t *testing.T) {
	readme := pages(t)["README.md"]
	for path := range read(t, ".md", "docs") {
		if !strings.Contains(readme, "]("+path+")") {
			t.Errorf("README.md has no link to %s", path)
		}
	}
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	// A heading's anchor leaves these out.
	dropped := strings.NewReplacer("'", "", ".", "")
	all := pages(t)
	for path, page := range all {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`).FindAllStringSubmatch(page, -1) {
			target := path
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(path), link[1])
			}
			heading := regexp.MustCompile(`(?mi)^#+ ` + strings.ReplaceAll(link[2], "-", `\W+`) + `$`)
			hasHeading := link[2] == "" || heading.MatchString(dropped.Replace(all[target]))
			if _, err := os.Stat(root + target); err != nil || !hasHeading {
				t.Errorf("%s: nothing is at %s", path, link[0])
			}
		}
	}
}
