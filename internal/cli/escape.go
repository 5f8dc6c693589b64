package cli

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// isControl reports whether a terminal might obey r, or hide or reorder text for it.
func isControl(r rune) bool {
	// Emoji and several scripts are spelt with these two, which only shape their neighbours.
	const nonJoiner, joiner = '\u200c', '\u200d'
	return r != nonJoiner && r != joiner && unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp)
}

// escapeText spells out control codes, line ends among them, and bytes that are not UTF-8.
func escapeText(text string) string {
	var escaped strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if isControl(r) || r == utf8.RuneError {
			escaped.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		} else {
			escaped.WriteRune(r)
		}
		text = text[size:]
	}
	return escaped.String()
}

// escapeJSON escapes the control codes that JSON allows in a string, which changes no value.
// A raw line end can only be indentation.
func escapeJSON(document []byte) []byte {
	escaped := make([]byte, 0, len(document))
	for _, r := range string(document) {
		if r == '\n' || !isControl(r) {
			escaped = utf8.AppendRune(escaped, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	return escaped
}

// quoteForShell makes one word of a POSIX shell, in which nothing is expanded.
func quoteForShell(value string) string { return "'" + strings.ReplaceAll(value, "'", `'\''`) + "'" }
