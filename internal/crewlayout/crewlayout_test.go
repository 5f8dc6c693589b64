package crewlayout

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"crewmemory.dev/warm-operator/engine/wire"
)

func TestValuesOfTheWrongTypeAreLeftOutAndNumbersAreNotRounded(t *testing.T) {
	got, err := Decode(wire.Listed{ID: "a", Metadata: []byte(`{"_warm_collection": 1, "crew_scope": null,
		"crew_categories": ["a", 2], "crew_importance": "high", "crew_private": "yes", "crew_source": [],
		"crew_created_at": "2030-02-30T00:00:00", "crew_m_ticket": 12345678901234567890}`)})
	must(t, err)
	want := Record{ID: "a", Kind: Memory, Metadata: Metadata{"ticket": []byte("12345678901234567890")}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestEachInvalidByteOfAScopeBecomesAReplacementCharacter(t *testing.T) {
	if got := ParseScope("a\xff\xfe/b").String(); got != "/a\ufffd\ufffd/b" {
		t.Errorf("got %q", got)
	}
}

func TestATreeCountsWhatIsBelowItsDepth(t *testing.T) {
	counts := map[string]int{"/ops": 1, "/ops/db": 2, "/ops/db/old": 4, "/ops/web/a": 8}
	want := ScopeTree{Scope: "/ops", Records: 15, Own: 1, Children: []ScopeTree{
		{Scope: "/ops/db", Name: "db", Records: 6, Own: 2},
		{Scope: "/ops/web", Name: "web", Records: 8},
	}}
	if diff := cmp.Diff(want, BuildTree(Scope{"ops"}, counts, 1)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
