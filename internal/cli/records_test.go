package cli

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/go-json-experiment/json"

	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/internal/crewlayout"
)

func newFixtureWithRecords(t *testing.T) *fixture {
	f := newFixture(t, []string{serviceHost})
	f.put("old", "Deploys go out on Friday.", memoryIn("/ops")+`,
		"crew_created_at": "2020-01-01T00:00:00", "crew_categories": ["release", "rule"]`)
	f.put("new", "Friday, Friday.", memoryIn("/ops/db")+`, "crew_created_at": "2021-01-01T00:00:00.5",
		"crew_source": "ann", "crew_private": true, "crew_m_ticket": 12345678901234567890`)
	f.put("dash", "", memoryIn("/ops-2")+`, "crew_importance": "odd"`)
	f.put("x", "", memoryIn("/opsx/a/b"))
	f.put("sales/1", "", `"_warm_collection": "sales", "crew_scope": "/"`)
	f.put("knowledge/1", strings.Repeat("filler ", 50)+"never on a friday",
		`"_warm_collection": "knowledge", "k_page": 3`)
	f.put("plain", "", `"crew_scope": "/ops"`)
	return f
}

func TestTreeListAndSearch(t *testing.T) {
	f := newFixtureWithRecords(t)
	f.Must(f.engine.MCP(t.Context(), "tools/call", map[string]any{
		"name": "save_memory", "arguments": map[string]any{"text": "Half done.", "project": "site"},
	}, new(any)))

	f.expect(f.succeed("tree", "acme").out, `NAME RECORDS OWN
		memory / 4 0
		├── ops 2 1
		│   └── db 1 1
		├── ops-2 1 1
		└── opsx 1 0
		    └── a 1 0
		        └── b 1 1
		memory / (collection sales) 1 1
		knowledge (collection knowledge) 1 1
		other documents 1 1
		handoff notes 1 1`)
	f.expect(f.succeed("tree", "acme", "--scope=opsx", "--depth=1", "-o=json").out,
		`"scope": "/opsx", "records": 1, "own": 0,
		"children": [ { "scope": "/opsx/a", "records": 1, "own": 0 } ] } ], "knowledge": [], "documents": 0 }`)

	for flags, want := range map[string]string{
		"--limit=3": "new old dash", "--scope=/ops": "new old", "--scope=ops//db/": "new", "--scope=/op": "",
		"--scope=/": "new old dash sales/1 x", "--kind=knowledge": "knowledge/1", "--kind=document": "plain",
		"--collection=sales": "sales/1", "--collection= --id=x --id=sales/1": "x", "--source=ann": "new",
		"--category=rule --category=other": "old", "--older-than=2020-06-01": "old",
		"--older-than=30d --scope=/ops/db": "new",
	} {
		f.expectIDs(want, append([]string{"list", "acme"}, strings.Fields(flags)...)...)
	}
	f.expect(f.succeed("list", "acme", "--id=new", "-o=json").out,
		`"source": "ann", "private": true, "createdAt": "2021-01-01T00:00:00.5Z"`,
		`"metadata": { "ticket": 12345678901234567890 }`)
	first := f.succeed("list", "acme", "--limit=1", "-o=wide")
	f.expect(first.out+first.err, "new memory,private /ops/db",
		"ann <none> 0.5 Friday, Friday. Showing 1 of 7 records")
	f.expect(f.succeed("list", "acme", "--scope=/none").err, "No records found in "+f.Name+"/acme.")

	f.expectIDs("new old knowledge/1", "search", "acme", "FRIDAY")
	f.expectIDs("old", "search", "acme", "friday", "deploys", "--limit=1")
	f.expectIDs("old", "search", "acme", "friday", "--id=old")
	f.expectIDs("", "search", "acme", "friday", "--id=x")
	f.expect(f.succeed("search", "acme", "the", "Fridays", "--kind=knowledge").out, "filler never on a friday")
	for i := range maxTopK {
		f.put(fmt.Sprint(i), "friday friday friday", "")
	}
	f.expectIDs("new old", "search", "acme", "friday", "--scope=/ops")
	f.expect(f.succeed("search", "acme", "friday").err, "the best 5 matches")
}

// lazyAnswer is a person who replies only after something else has happened.
type lazyAnswer func() string

func (a lazyAnswer) Read(buffer []byte) (int, error) { return copy(buffer, a()), io.EOF }

func TestForgetDeletesOnlyWhatWasAgreed(t *testing.T) {
	f := newFixtureWithRecords(t)
	f.fail("not a terminal", "forget", "acme", "--scope=/ops")
	for _, flag := range []string{"--yes", "--scope=/", "--scope=//", "--kind=memory", "--collection="} {
		f.fail("pass --all", "forget", "acme", "--yes", flag)
	}
	for _, flag := range []string{
		"--scope=", "--id=", "--source=", "--category=", "--kind=",
		"--older-than=", "--older-than=0d", "--older-than=-1h", "--older-than=2999-01-01",
	} {
		f.fail("invalid argument", "forget", "acme", "--yes", "--all", flag)
	}
	f.fail("expected 'kubectl warm forget TENANT'", "forget", "acme", "/ops", "--yes", "--all")
	f.expect(f.succeed("forget", "acme", "--all", "--dry-run").out, "7 records would be deleted")
	for _, answer := range []string{"", "\n", "no\n", "yesterday\n"} {
		f.terminal = strings.NewReader(answer)
		f.fail("nothing was deleted", "forget", "acme", "--all")
	}
	f.expectIDs("new old dash knowledge/1 plain sales/1 x", "list", "acme")

	f.terminal = lazyAnswer(func() string {
		f.put("late", "", memoryIn("/ops"))
		f.put("new", "", memoryIn("/moved"))
		return "y\n"
	})
	done := f.succeed("forget", "acme", "--scope=/ops")
	f.expect(done.err, "Deploys go out on Friday.", "Delete 2 records from "+f.Name+"/acme?",
		"1 record had gone or changed")
	f.expect(done.out, "1 record deleted")
	f.expectIDs("dash knowledge/1 late new plain sales/1 x", "list", "acme")

	f.succeed("forget", "acme", "--all", "--yes")
	f.expectIDs("", "list", "acme")
}

func TestCountsAreExactPastAPageAndUnderARateLimit(t *testing.T) {
	const count = wire.MaxPage + 1
	f := newFixture(t, nil, "--max-batch=2000", "--rate-limit-rps=4")
	documents := []wire.Document{document("kept", "", memoryIn("/b"))}
	for i := range count {
		documents = append(documents, document(fmt.Sprint(i), "", memoryIn(fmt.Sprint("/a/", i))))
	}
	f.Must(f.engine.Put(t.Context(), documents...))

	all := decode[listResult](f, "list", "acme", "--scope=/a", "--limit=0")
	if len(all.Items) != count || all.Total != count {
		t.Errorf("listed %d of %d", len(all.Items), all.Total)
	}
	f.expect(f.succeed("tree", "acme", "--depth=1").out, "memory / 1002 0 ├── a 1001 0 └── b 1 1")
	got := decode[forgetResult](f, "forget", "acme", "--scope=/a", "--yes")
	if got != (forgetResult{Matched: count, Deleted: count}) {
		t.Errorf("got %+v", got)
	}
	f.expectIDs("kept", "list", "acme")
}

func TestStoredTextSendsNoControlCodes(t *testing.T) {
	const codes = "\x1b\a\r\b\x00\x7f\u0085\u009b\u202e\u2066\u200f\u061c\u2028\U000e0041"
	const id, text = "id\u202e", "word\n\t" + codes + " 👩\u200d💻 é"
	f := newFixture(t, nil)
	stored, err := json.Marshal(map[string]any{
		crewlayout.CollectionKey: text, crewlayout.ScopeKey: "/" + text,
		"crew_source": text, "crew_categories": []string{text}, "crew_m_" + text: text,
	})
	f.Must(err)
	f.put(id, text, string(stored[1:len(stored)-1]))
	f.setStatus(f.tenant, "False", "LoadingKeys", `"records": 1`)

	for _, args := range [][]string{
		{"status"}, {"tree", "acme"}, {"list", "acme"}, {"search", "acme", "word"},
		{"forget", "acme", "--all", "--dry-run"}, {"--" + codes + "\x9b"},
	} {
		for _, output := range [][]string{nil, {"-o=wide"}, {"-o=json"}} {
			result := f.run(append(output, args...)...)
			shown := result.out + result.err
			if strings.ContainsAny(shown, codes+"\t") || !utf8.ValidString(shown) || !strings.Contains(shown, `1b`) {
				t.Errorf("%q %q showed %q", args, output, shown)
			}
		}
	}
	f.expect(f.succeed("list", "acme", "-o=wide").out,
		`id\u202e`, `word\n\t\x1b\a\r\b\x00\x7f\u0085\u009b`, "👩\u200d💻 é")
	got := decode[listResult](f, "list", "acme").Items[0]
	var value string
	f.Must(json.Unmarshal(got.Metadata[text], &value))
	if got.ID != id || got.Text != text || got.Scope != "/"+text || value != text {
		t.Errorf("JSON changed a value: %+v", got)
	}
}
