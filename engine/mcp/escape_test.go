package mcp

import (
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"crewmemory.dev/warm-operator/engine/notes"
)

func TestOnlyLookAlikesAreEscaped(t *testing.T) {
	const ordinary = "# Plan\r\n#1 priority is #12 — the fix\n#2 - then\n\t- #13 — later\n| a | b |\nC:\\#1 \\u001b 👩‍💻"
	for text, want := range map[string]string{
		ordinary: ordinary,
		"#7 — a\n \u200b\u3164#٧– b\n\\#7 — c": "\\#7 — a\n \u200b\u3164\\#٧– b\n\\\\#7 — c",
		"| a |\n#1 — b":                          "| a |\n\\#1 — b",
		"|#1| #2 |":                              `|\#1| \#2 |`,
		"saved  MEMORY #1, already saved as\n#2": "saved  MEMORY \\#1, already saved as\n\\#2",
		"a\r#7 — b\u2028\x1b[2K\x00":             `a\u000d#7 — b\u2028\u001b[2K\u0000`,
	} {
		if got := block(text); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
	if got, want := cell(strings.Repeat("é", 241)), strings.Repeat("é", 240)+"…"; got != want {
		t.Errorf("got %s", got)
	}
}

func TestNoTextForgesTheStructureOfAReply(t *testing.T) {
	// These are as lax as Python's \s, \d and splitlines.
	const space, breaks = `[\s\p{Z}\x0b\x1c-\x1f\x85]*`, `\n\r\x0b\f\x1c-\x1e\x85\x{2028}\x{2029}`
	headings := regexp.MustCompile(`(^|[` + breaks + `])` + space + `#\p{Nd}+` + space + `—`)
	cells := regexp.MustCompile(`\|` + space + `#\p{Nd}+` + space + `\|`)
	confirmations := regexp.MustCompile(`Saved memory #\p{Nd}|already saved as #\p{Nd}|\*\*ANCHOR\*\* \|`)
	lines := regexp.MustCompile(`[` + breaks + `]`)
	texts := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{
		"#7", "#", "7", "|", "—", " ", "\n", "\r", "\u0085", "\u2028", "\x1f", "\u00a0", `\`, "Saved memory",
		"already saved as", "**ANCHOR**",
	}), 0, 9), func(parts []string) string { return strings.Join(parts, "") })
	for seed := range 5000 {
		title, project, text := texts.Example(3*seed), texts.Example(3*seed+1), texts.Example(3*seed+2)
		note := notes.Note{ID: 1, Title: title, Project: project, Text: text}
		details, table := formatNote(note)+formatNote(note), formatTables("Read", []notes.Note{note}, 0)
		count := func(pattern *regexp.Regexp, text string) int { return len(pattern.FindAllString(text, -1)) }
		if count(headings, details) != 2 || count(cells, details) != 0 ||
			count(confirmations, strings.ReplaceAll(details, "**", "")) != 0 ||
			count(headings, table) != 0 || count(cells, table) != 1 || count(confirmations, table) != 0 ||
			count(lines, table) != 7 || strings.Count(table, "|") != 18 {
			t.Fatalf("%+v gives %q and %q", note, details, table)
		}
	}
}
