package cli

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"crewmemory.dev/warm-operator/internal/commands"
	"crewmemory.dev/warm-operator/test/enginetest"
)

// events returns the reason and the message of each Event about the tenant, sorted.
func (f *fixture) events() []string {
	var list corev1.EventList
	f.Must(f.Client.List(f.T.Context(), &list))
	var events []string
	for _, event := range list.Items {
		if about := event.InvolvedObject; about.UID == f.tenant.UID && about.Kind == "MemoryTenant" {
			events = append(events, event.Reason+": "+event.Message)
		}
	}
	slices.Sort(events)
	return events
}

func (f *fixture) auditLines() []string {
	return slices.DeleteFunc(strings.Split(f.server.Log(f.T), "\n"), func(line string) bool {
		return !strings.Contains(line, "audit")
	})
}

func TestEachDeleteRevertImportAndExportNamesTheKubernetesUser(t *testing.T) {
	const user = "acme-memory"
	f := newFixtureWithUsers(t)
	as := f.grant(user)
	exported := f.succeed("export", "acme", "-", as)
	f.expect(exported.err, "no Event records it", "forbidden", "3 records")

	// An API server alone does not aggregate roles. This is the part of edit that Kubernetes itself defines.
	f.Must(f.Client.Create(t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "edit"},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "system:aggregate-to-edit"},
		Subjects:   []rbacv1.Subject{{Kind: "User", Name: user}},
	}))
	enginetest.Eventually(t, func() error {
		if result := f.succeed("export", "acme", "-", as); strings.Contains(result.err, "no Event") {
			return errors.New(result.err)
		}
		return nil
	})
	before := len(f.auditLines())

	f.succeed("revert", "acme", "run-2", "--dry-run", as)
	f.succeed("forget", "acme", "--all", "--dry-run", as)
	f.succeed("forget", "acme", "--user", ann, "--dry-run", as)
	f.succeed("forget", "acme", "--id=crew", "--yes", as)
	f.succeed("forget", "acme", "--user", ann, "--yes", as)
	f.consolidate("of-"+ann, nil, nil, document("new", "likes juice", ""))
	revert := decode[commands.RevertResult](f, "revert", "acme", "of-"+ann, "--yes", as)
	f.piped = strings.NewReader(exported.out)
	f.succeed("import", "acme", "-", "--replace", "--yes", as)
	displaced := decode[commands.ImportResult](f, "undo", "acme", as).Replaced.Store
	f.succeed("undo", "acme", displaced, "--discard", "--yes", as)
	f.piped = strings.NewReader(exported.out)
	f.succeed("import", "acme", "-", "--merge", as)

	want := []string{
		"Exported: acme-memory exported 3 records",
		"ImportUndone: acme-memory put back 1 record in place of 3",
		"Imported: acme-memory added 2 records by a merge",
		"Imported: acme-memory imported 3 records in place of 1",
		"RecordsDeleted: acme-memory deleted 1 record",
		"ReplacedStoreErased: acme-memory erased a replaced store of 3 records",
		"Reverted: acme-memory made the revert " + revert.Run + ": 0 records brought back, 0 changed back, 1 removed",
		"UserForgotten: acme-memory erased 1 memory, 0 notes, 1 earlier version and 2 runs of an end user",
	}
	if diff := cmp.Diff(want, f.events()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	lines := f.auditLines()[before:]
	if len(lines) != len(want)-1 {
		t.Errorf("want one audit line for each command since the export:\n%s", strings.Join(lines, "\n"))
	}
	for _, line := range lines {
		f.expect(line, "claimed_caller", user)
		f.expectNone(line, ann, "likes")
	}
}
