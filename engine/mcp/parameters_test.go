package mcp

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

func TestEverySpellingOfAFilterNarrowsTheRead(t *testing.T) {
	fourNotes(t).expectIDs(map[string]string{
		`search {"date_start": "2026-08-20"}`:                           "4",
		`search {"date_from": "2026-08-20"}`:                            "4",
		`search {"date_end": "2026-08-19"}`:                             "3 2 1",
		`search {"date_to": "2026-08-19", "query": "retro undo"}`:       "3",
		`search {"platform_source": "CrewAI"}`:                          "3 1",
		`timeline {"anchor": 1, "platform_source": "crewai"}`:           "1 3",
		`timeline {"query": "deploy", "platform_source": "claude"}`:     "2 4",
		`get_observations {"ids": [1, 2], "platform_source": "claude"}`: "2",
		`search {"files": ["main.go"]}`:                                 "",
		`search {"filePath": "main.go"}`:                                "",
		`search {"concepts": "[\"deploy\"]"}`:                           "",
		`search {"concept": "deploy"}`:                                  "",
		`search {"type": "prompts"}`:                                    "",
		`search {"type": "observations", "obs_type": ["bugfix"]}`:       "",
		`search {"obs_type": ["bugfix", "discovery"]}`:                  "4 3 2 1",
	})
}

func TestTheCamelCaseNameWinsUnlessItIsBlank(t *testing.T) {
	fourNotes(t).expectIDs(map[string]string{
		`search {"date_from": "2020-01-01", "dateStart": "2026-08-20"}`:           "4",
		`search {"date_start": "2030-01-01", "dateStart": "2026-08-20"}`:          "4",
		`search {"date_from": "2020-01-01", "date_start": "2026-08-20"}`:          "4",
		`search {"date_to": "2030-01-01", "dateEnd": "2026-08-19"}`:               "3 2 1",
		`search {"platform_source": "claude", "platformSource": "crewai"}`:        "3 1",
		`search {"dateStart": null, "date_start": "", "date_from": "2026-08-20"}`: "4",
		`search {"platformSource": " ", "platform_source": "crewai"}`:             "3 1",
		`search {"files": [ ], "filePath": "main.go"}`:                            "",
	})
}

func TestAnArgumentWithNoValueIsLeftOut(t *testing.T) {
	fourNotes(t).expectIDs(map[string]string{
		`search {"files": [], "filePath": "", "concepts": "[]", "concept": null}`:   "4 3 2 1",
		`search {"type": "", "obs_type": [], "date_to": "", "platform_source": ""}`: "4 3 2 1",
		`search {"since": null, "tag": ""}`:                                         "4 3 2 1",
		`get_observations {"ids": [1], "query": "", "anchor": null}`:                "1",
	})
}

func TestAProjectIdIsIgnoredOnlyBesideAProjectsName(t *testing.T) {
	f := fourNotes(t)
	f.expectIDs(map[string]string{
		`search {"projectId": "x", "project": "a"}`:                   "4 1",
		`timeline {"anchor": 2, "projectId": "x", "projects": ["b"]}`: "2",
	})
	for _, raw := range []string{`{"projectId": "a"}`, `{"projectId": "a", "projects": []}`} {
		if got := f.call("search", raw); !strings.HasPrefix(got, "error: ") {
			t.Errorf("%s: got %s", raw, got)
		}
	}
}

func TestAnUnknownArgumentIsNamedWithThoseThatTheToolTakes(t *testing.T) {
	const selection = "project, projects and platformSource"
	f := fourNotes(t)
	for _, c := range []struct {
		tool, valid, takes string
		unknown            []string
	}{
		{"search", `"query": "deploy"`,
			"query, limit, offset, dateStart, dateEnd, orderBy, type, obs_type, files, concepts, " + selection,
			[]string{"since", "Project", "datestart", "ids"}},
		{"timeline", `"anchor": 1`, "anchor, query, depth_before, depth_after, " + selection,
			[]string{"date_from", "dateEnd", "limit", "type"}},
		{"get_observations", `"ids": [1]`, "ids, orderBy, limit, " + selection, []string{"date_to", "offset", "files"}},
		{"save_memory", `"text": "a", "project": "p"`, "text, title, project and metadata",
			[]string{"platform_source", "projectId"}},
	} {
		for _, name := range c.unknown {
			for _, value := range []string{`"x"`, `0`, `false`, `[]`} {
				want := fmt.Sprintf("error: unknown argument %q; there are only %s", name, c.takes)
				if got := f.call(c.tool, fmt.Sprintf(`{%s, %q: %s}`, c.valid, name, value)); got != want {
					t.Errorf("%s with %s %s: got %s\nwant %s", c.tool, name, value, got, want)
				}
			}
		}
	}
}

// A parameter that is added to the table, and that its tool never reads, fails here.
func TestNoDeclaredArgumentOfAReadIsIgnored(t *testing.T) {
	f := fourNotes(t)
	valid := map[string]map[string]string{"search": {}, "timeline": {"anchor": "1"}, "get_observations": {"ids": "1"}}
	for _, tool := range tools {
		if valid[tool.name] == nil {
			continue
		}
		for _, name := range slices.Sorted(maps.Keys(propertiesOf(tool.parameters))) {
			members := []string{fmt.Sprintf(`%q: {"unusable": true}`, name)}
			for other, value := range valid[tool.name] {
				if other != name {
					members = append(members, fmt.Sprintf("%q: %s", other, value))
				}
			}
			got := f.call(tool.name, "{"+strings.Join(members, ", ")+"}")
			if idsIn(got) != nil || !strings.Contains(got, name) || strings.Contains(got, "unknown argument") {
				t.Errorf("%s with an unusable %s: got %s", tool.name, name, got)
			}
		}
	}
}
