package v1alpha1

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

func onPostgres(namespace, name string) *CrewMemory {
	return &CrewMemory{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec:       CrewMemorySpec{Storage: Storage{Postgres: &Postgres{}}},
	}
}

// A change here would part every CrewMemory from its records.
func TestTheDefaultSchemaNeverChanges(t *testing.T) {
	long := strings.Repeat("n", 57)
	for crew, want := range map[*CrewMemory]string{
		onPostgres("default", "research"): "warm_default_research_4893a276fe27d25af278",
		onPostgres("a-b", "c"):            "warm_a_b_c_4e84717d75bd540d0271",
		onPostgres("a", "b-c"):            "warm_a_b_c_b88f83c840abe581bdc6",
		onPostgres("pg", "catalog"):       "warm_pg_catalog_7ffd16826b01a4041fef",
		onPostgres(long, long+"1"):        "warm_" + long[:37] + "_866a46e1c3b43716781c",
		onPostgres(long, long+"2"):        "warm_" + long[:37] + "_2048ad7827084f3249a2",
	} {
		if got := crew.Schema(); got != want || len(got) > 63 {
			t.Errorf("%s/%s: got %s, want %s", crew.Namespace, crew.Name, got, want)
		}
	}
}

func TestCronJobsHaveValidAndDistinctNames(t *testing.T) {
	if got := onPostgres("a", "research").BackupJobName(); got != "research-warm-backup" {
		t.Errorf("got %s", got)
	}
	taken := map[string]bool{}
	for length := 25; length <= 58; length++ {
		for _, end := range []string{"-a", "-b"} {
			name := onPostgres("a", strings.Repeat("n", length-len(end))+end).BackupJobName()
			if len(name) > 52 || len(validation.IsDNS1123Label(name)) > 0 || taken[name] {
				t.Errorf("%s is invalid or taken", name)
			}
			taken[name] = true
		}
	}
}
