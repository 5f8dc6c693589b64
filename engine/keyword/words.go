package keyword

import (
	"iter"
	"strings"
	"unicode"
	"unicode/utf8"
)

// words yields the folded words of a text, with repeats.
//
// Words with a joiner between them, as in TCK-40417, are yielded one by one, and then as a whole. So are
// the two parts of a full name.
//
// Where a script has no spaces, only a dictionary could tell where a word ends, so each character and each
// pair is a word. Korean is among those scripts because it joins particles to its words.
func words(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for rest := text; rest != ""; {
			end := pieceEnd(rest)
			for word := range split(rest[:end], true) {
				if !yield(word) {
					return
				}
			}
			rest = rest[end:]
		}
		for fullName := range fullNames(text) {
			if !yield(fullName.word()) {
				return
			}
		}
	}
}

// pieceBytes is the most text that is folded at once. Folding makes several copies, each up to 11 times as long.
const pieceBytes = 64 << 10

// pieceEnd cuts after a space or punctuation, so that no word changes.
// A whole piece with neither is cut between two characters.
func pieceEnd(text string) int {
	if len(text) <= pieceBytes {
		return len(text)
	}
	end := pieceBytes
	for end > pieceBytes-utf8.UTFMax && !utf8.RuneStart(text[end]) {
		end--
	}
	if last := strings.LastIndexFunc(text[:end], isBreak); last >= 0 {
		_, size := utf8.DecodeRuneInString(text[last:])
		return last + size
	}
	return end
}

// isBreak is true of spaces, and of the punctuation that joins nothing.
func isBreak(r rune) bool {
	return unicode.IsSpace(r) || (unicode.IsPunct(r) && !strings.ContainsAny(fold(string(r)), joiners))
}

// joiners hold the parts of an identifier together. A slash or a colon does not, so that an
// identifier is found within a URL.
const joiners = "-_.@+"

// queryWords leaves out the characters that are part of a pair. Each is in so many other
// words that a search for 東京 would find 北京.
func queryWords(text string) iter.Seq[string] { return split(text, false) }

func split(text string, withPairedCharacters bool) iter.Seq[string] {
	return func(yield func(string) bool) {
		folded := fold(text)
		for start, goesOn := 0, true; goesOn && start < len(folded); {
			switch first, size := classify(folded[start:]); first {
			case spaced:
				start, goesOn = splitJoined(folded, start, yield)
			case unspaced:
				start, goesOn = splitUnspaced(folded, start, withPairedCharacters, yield)
			default:
				start += size
			}
		}
	}
}

// splitJoined yields the word at start, any that are joined to it, and then their whole.
func splitJoined(folded string, start int, yield func(string) bool) (end int, goesOn bool) {
	parts := 0
	for from, isJoined := start, true; isJoined; from = end + 1 {
		end = wordEnd(folded, from)
		if !yield(folded[from:end]) {
			return end, false
		}
		parts++
		isJoined = end < len(folded) && folded[end] != ' ' &&
			strings.IndexByte(joiners, folded[end]) >= 0 && startsWith(spaced, folded[end+1:])
	}
	if parts == 1 {
		number := numberOf(folded[start:end])
		return end, number == "" || yield(number)
	}
	whole := withoutVersionPrefix(folded[start:end])
	if parts > 2 {
		for _, inner := range innerIdentifiers(whole) {
			if !yield(inner) {
				return end, false
			}
		}
	}
	return end, yield(whole)
}

// withoutVersionPrefix makes one word of v2.4.1 and 2.4.1.
func withoutVersionPrefix(joined string) string {
	if joined[0] == 'v' && isDigit(joined[1]) {
		return joined[1:]
	}
	return joined
}

// splitUnspaced yields the characters and pairs of the run that begins at start.
func splitUnspaced(folded string, start int, withPaired bool, yield func(string) bool) (end int, goesOn bool) {
	for previous, from := start, start; ; previous, from = from, end {
		end = characterEnd(folded, from)
		isFirst, isLast := from == start, !startsWith(unspaced, folded[end:])
		if (withPaired || (isFirst && isLast)) && !yield(folded[from:end]) {
			return end, false
		}
		if !isFirst && !yield(folded[previous:end]) {
			return end, false
		}
		if isLast {
			return end, true
		}
	}
}

func startsWith(wanted class, folded string) bool {
	if folded == "" {
		return false
	}
	first, _ := classify(folded)
	return first == wanted
}

// wordEnd skips a spaced word.
func wordEnd(folded string, end int) int {
	for end < len(folded) {
		if c := folded[end]; isLetter(c) || isDigit(c) {
			end++
			continue
		}
		next, size := classify(folded[end:])
		if next != mark && next != spaced {
			break
		}
		end += size
	}
	return end
}

// characterEnd skips an unspaced character, and the marks on it.
func characterEnd(folded string, end int) int {
	for {
		_, size := utf8.DecodeRuneInString(folded[end:])
		end += size
		if !startsWith(mark, folded[end:]) {
			return end
		}
	}
}

func isLetter(c byte) bool { return 'a' <= c && c <= 'z' }
func isDigit(c byte) bool  { return '0' <= c && c <= '9' }

type class int

const (
	separator class = iota
	mark
	spaced
	unspaced
)

var unspacedScripts = []*unicode.RangeTable{
	unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Hangul, unicode.Bopomofo,
	unicode.Thai, unicode.Lao, unicode.Khmer, unicode.Myanmar,
}

// classify returns the class and size of the first rune.
func classify(folded string) (class, int) {
	switch c := folded[0]; {
	case isLetter(c), isDigit(c):
		return spaced, 1
	case c < utf8.RuneSelf:
		return separator, 1
	}
	switch r, size := utf8.DecodeRuneInString(folded); {
	case unicode.IsMark(r):
		return mark, size
	case !unicode.IsLetter(r) && !unicode.IsNumber(r):
		return separator, size
	case r == 'ー', r == '〆', unicode.In(r, unspacedScripts...): // Unicode gives the two no script.
		return unspaced, size
	default:
		return spaced, size
	}
}
