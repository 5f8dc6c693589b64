package keyword

import (
	"iter"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A pair is two runs of letters with one space between them.
type pair struct{ first, last string }

// word is the pair as one unstemmed word. Without it, Robert Williams and William Roberts would have the same terms.
func (p pair) word() string { return fold(p.first + " " + p.last) }

// fullNames yields a text's pairs of capitalised words.
func fullNames(text string) iter.Seq[pair] { return pairs(text, isCapitalised) }

// pairs yields the pairs in which both words pass a test. The test looks only at how a text begins.
func pairs(text string, passes func(word string) bool) iter.Seq[pair] {
	const longestName = 64
	return func(yield func(pair) bool) {
		for space := range len(text) {
			if text[space] != ' ' || !passes(text[space+1:]) {
				continue
			}
			before, after := text[max(0, space-longestName):space], text[space+1:min(len(text), space+longestName)]
			p := pair{
				first: before[len(strings.TrimRightFunc(before, isInName)):],
				last:  after[:len(after)-len(strings.TrimLeftFunc(after, isInName))],
			}
			if passes(p.first) && passes(p.last) && !yield(p) {
				return
			}
		}
	}
}

// isCapitalised is true of a text that begins with a capital and then a small letter.
func isCapitalised(text string) bool {
	if text == "" || isLetter(text[0]) {
		return false
	}
	first, size := utf8.DecodeRuneInString(text)
	second, _ := utf8.DecodeRuneInString(text[size:])
	return unicode.IsUpper(first) && (unicode.IsLower(second) || unicode.IsMark(second))
}

func isInName(r rune) bool { return unicode.IsLetter(r) || unicode.IsMark(r) }
