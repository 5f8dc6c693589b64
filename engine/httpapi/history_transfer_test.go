package httpapi

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/archive"
	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/test/enginetest"
)

var writeFixture = flag.Bool("write-fixture", false, "save an export file of the present format")

func TestAnExportCarriesHistory(t *testing.T) {
	a := newPoisonedAPI(t)
	file, other := a.body(export, ""), a.as(otherKey)
	other.swaps(importNew, file)
	for _, route := range []string{allRuns, allRuns + "/bad%2F1"} {
		other.expect(route, other.body(route, ""), a.body(route, ""))
	}
	other.reverts(`{"run": "bad/1"}`, "+1~1-1 shared:changed_later:later")
	other.holds("limit=50 old=stale shared=three")
	a.holds("limit=5000 new=lie shared=three")

	// What was merged into a document still goes with it.
	other.swaps(importOver, file)
	other.body(remove, `{"document_ids": ["new"]}`)
	if strings.Contains(other.body(export, ""), "stale") || !strings.Contains(file, "stale") {
		t.Error("the export of a deleted document's history differs")
	}
}

func TestAnExportOfFormat2OpensWhole(t *testing.T) {
	const path = "../archive/testdata/format-2.warm"
	if *writeFixture {
		enginetest.Must(t, os.WriteFile(path, []byte(newPoisonedAPI(t).body(export, "")), 0o600))
	}
	file, err := os.ReadFile(path)
	enginetest.Must(t, err)
	a := newAPI(t)
	a.setRetention(auth.Retention{History: new(auth.Duration(50 * 365 * 24 * time.Hour))})
	a.swaps(importNew, string(file))
	a.listsRuns("later+0~1-0 bad/1+1~2-1 good+3~0-0")
	a.reverts(`{"run": "bad/1", "force": true}`, "+1~2-1")
	a.holds("limit=50 old=stale shared=one")
}

func TestAnExportWithoutHistoryIsInFormat1(t *testing.T) {
	a := newPoisonedAPI(t)
	file := a.body(export+"?history=false", "")
	reader, err := archive.NewReader(strings.NewReader(file))
	enginetest.Must(t, err)
	if reader.Header.HasHistory || strings.Contains(file, "stale") {
		t.Errorf("got %q", file)
	}
	a.swaps(importOver, file)
	a.holds("limit=5000 new=lie shared=three")
	a.listsRuns("")
	a.refuses(export+"?history=no", "", 422, "invalid_request", "history")
}

func TestAnImportLeavesOutHistoryThatIsOverTheQuota(t *testing.T) {
	a := newAPI(t)
	// This is more than one batch of an import.
	for i := range 20 {
		a.merging("r").put("a", fmt.Sprint(i, strings.Repeat("x", 60_000)), `{}`)
	}
	a.merging("r").put("a", "last", `{}`)
	file := a.body(export, "")
	a.setQuota(auth.Quota{Bytes: 800_000})
	a.swaps(importOver, file)
	a.holds("a=last")
	a.listsRuns("")
	if held := a.historyBytes(); held != 0 {
		t.Errorf("history takes %d bytes", held)
	}
}

func TestAMergeAddsNoHistoryAndCanBeRevertedByItsTime(t *testing.T) {
	a := newPoisonedAPI(t)
	other := a.as(otherKey)
	other.put("own", "kept", `{}`)
	since := time.Now().Format(time.RFC3339Nano)
	other.inRun("ignored").body(importNew+"?merge=true", a.body(export, ""))
	other.listsRuns("")
	other.reverts(`{"since": "`+since+`"}`, "+0~0-3")
	other.holds("own=kept")
}
