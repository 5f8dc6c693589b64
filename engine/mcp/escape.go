package mcp

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

// All text that users wrote passes through this file on its way into a reply. Programs and models find
// a note's id in a reply by the pattern around it: a heading, a table's row, or "Saved memory #7". So text that
// imitates one gets a backslash before its "#", as in Markdown. Other text, such as "see #12", stays as it is.

const (
	maxNameCharacters  = 240
	maxCauseCharacters = 500

	// invisible matches characters that show nothing. Unicode does not count the last six as spaces.
	invisible = `\t\p{Zs}\p{Cf}\x{34f}\x{115f}\x{1160}\x{2800}\x{3164}\x{ffa0}`
	blanks    = `[\s\p{Z}` + invisible + `]`
	// Backslashes that are there already get one more, so that the original can be had again.
	hashAndNumber = `\\*#\p{Nd}+`

	// heading is "#7 —" at the start of a line, with any dash but the hyphen of "#1 - do this".
	heading = `(?m)^(?P<before>[` + invisible + `]*)(?P<hash>` + hashAndNumber + blanks + `*[^\P{Pd}-])`
	// marked is "| #7", "Saved memory #7", "already saved as #7" or "**Anchor:** Observation #7".
	marked = `(?i)(?P<before>(?:\||saved` + blanks + `+(?:memory|as)|\*\*` + blanks + `*observation)` +
		blanks + `*)(?P<hash>` + hashAndNumber + `)`
	// leading would be a cell's id, as a cell begins with "| ".
	leading = `^(?P<before>` + blanks + `*)(?P<hash>` + hashAndNumber + `)`
)

var (
	inLine  = regexp.MustCompile(marked)
	inCell  = regexp.MustCompile(leading)
	inBlock = regexp.MustCompile(heading + "|" + marked)

	cellBreakers = strings.NewReplacer("|", "¦", "**ANCHOR**", `\*\*ANCHOR\*\*`)
)

func escape(text string, lookAlikes *regexp.Regexp) string {
	if !strings.Contains(text, "#") {
		return text
	}
	return lookAlikes.ReplaceAllString(text, `${before}\${hash}`)
}

// isControl is true of all that a terminal obeys, or that some reader takes for the end of a line.
func isControl(r rune) bool { return unicode.IsControl(r) || r == '\u2028' || r == '\u2029' }

// inline makes text fit within a line. A cut is marked.
func inline(text string, characters int) string {
	if start := fmt.Sprintf("%.*s", characters, text); start != text {
		text = start + "…"
	}
	return escape(strings.Map(func(r rune) rune {
		if isControl(r) {
			return ' '
		}
		return r
	}, text), inLine)
}

// cell makes text fit in one cell of a table. Markdown's \| would not do for readers that split a row at each bar.
func cell(text string) string {
	return escape(inline(cellBreakers.Replace(text), maxNameCharacters), inCell)
}

// block keeps a text's lines and tabs, and spells out its other control characters.
func block(text string) string {
	var shown strings.Builder
	for at, r := range text {
		if isControl(r) && r != '\n' && r != '\t' && !strings.HasPrefix(text[at:], "\r\n") {
			fmt.Fprintf(&shown, `\u%04x`, r)
		} else {
			shown.WriteRune(r)
		}
	}
	return escape(shown.String(), inBlock)
}
