package terminal

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// isControl reports whether a terminal might treat r as a command, or hide or reorder text because of it.
func isControl(r rune) bool {
	// Emoji and several scripts are spelt with these two, which only shape their neighbours.
	const nonJoiner, joiner = '\u200c', '\u200d'
	return r != nonJoiner && r != joiner && unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp)
}

// Escape replaces control codes, including line ends, and invalid UTF-8 with Go's escape sequences.
func Escape(text string) string {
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

// QuoteForShell quotes a value so that a POSIX shell reads it as one word and expands nothing in it.
func QuoteForShell(value string) string { return "'" + strings.ReplaceAll(value, "'", `'\''`) + "'" }
