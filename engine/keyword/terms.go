package keyword

import (
	"iter"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// terms yields the terms of a text, with repeats. Where a script has no spaces, only a
// dictionary could tell where a word ends, so each character and each pair is a term.
// Korean is among those scripts because it joins particles to its words.
func terms(text string) iter.Seq[string] {
	if len(text) <= pieceBytes {
		return split(text, true)
	}
	return func(yield func(string) bool) {
		for rest := text; rest != ""; {
			end := pieceEnd(rest)
			for term := range split(rest[:end], true) {
				if !yield(term) {
					return
				}
			}
			rest = rest[end:]
		}
	}
}

// pieceBytes is the most text that is folded at once. Folding makes several copies, each up to 11 times as long.
const pieceBytes = 64 << 10

// pieceEnd cuts after a space or punctuation, so that no term changes.
// A whole piece with neither is cut between two characters.
func pieceEnd(text string) int {
	if len(text) <= pieceBytes {
		return len(text)
	}
	end := pieceBytes
	for end > pieceBytes-utf8.UTFMax && !utf8.RuneStart(text[end]) {
		end--
	}
	endsTerm := func(r rune) bool { return unicode.IsSpace(r) || unicode.IsPunct(r) }
	if last := strings.LastIndexFunc(text[:end], endsTerm); last >= 0 {
		_, size := utf8.DecodeRuneInString(text[last:])
		return last + size
	}
	return end
}

// queryTerms leaves out the characters that are part of a pair. Each is in so many other
// words that a search for 東京 would find 北京.
func queryTerms(text string) iter.Seq[string] { return split(text, false) }

func split(text string, withPairedCharacters bool) iter.Seq[string] {
	return func(yield func(string) bool) {
		folded := fold(text)
		previous := 0 // bytes in the unspaced character that ends at start, if any
		for start := 0; start < len(folded); {
			first, size := classify(folded[start:])
			if first == separator || first == mark {
				start, previous = start+size, 0
				continue
			}
			end := termEnd(folded, start+size, first)
			isLeftOut := !withPairedCharacters && first == unspaced && (previous > 0 || startsUnspaced(folded[end:]))
			if !isLeftOut && !yield(folded[start:end]) {
				return
			}
			if first == unspaced && previous > 0 && !yield(folded[start-previous:end]) {
				return
			}
			previous = 0
			if first == unspaced {
				previous = end - start
			}
			start = end
		}
	}
}

func startsUnspaced(folded string) bool {
	if folded == "" {
		return false
	}
	first, _ := classify(folded)
	return first == unspaced
}

// termEnd skips the rest of a spaced word, or the marks on an unspaced character.
func termEnd(folded string, end int, first class) int {
	for end < len(folded) {
		next, size := classify(folded[end:])
		if next != mark && (first != spaced || next != spaced) {
			break
		}
		end += size
	}
	return end
}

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
	case 'a' <= c && c <= 'z', '0' <= c && c <= '9':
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

var (
	// A trade mark sign would otherwise decompose into letters and join the name before it.
	tradeMarks = strings.NewReplacer("™", " ", "℠", " ")
	// These letters do not decompose, but are typed this way on a keyboard that lacks them.
	plainLetters = strings.NewReplacer("ß", "ss", "æ", "ae", "œ", "oe", "ø", "o", "ł", "l", "đ", "d")
)

// fold removes differences of case, accent, width and normal form.
func fold(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return strings.ToLower(text)
	}
	decomposed := norm.NFKD.String(tradeMarks.Replace(text))
	// Composing again turns Korean letters back into syllables.
	return norm.NFC.String(plainLetters.Replace(strings.Map(foldRune, decomposed)))
}

func foldRune(r rune) rune {
	if r >= utf8.RuneSelf && (isAccent(r) || isInvisible(r)) {
		return -1
	}
	// Going through the capital unites ς with σ, and ı with i.
	return unicode.ToLower(unicode.ToUpper(r))
}

// isAccent is true of the marks that scripts share, and of the optional vowels of Hebrew
// and Arabic. Other marks tell words apart, as do the two that voice kana.
func isAccent(r rune) bool {
	const dakuten, handakuten = '\u3099', '\u309a'
	return unicode.IsMark(r) && r != dakuten && r != handakuten &&
		unicode.In(r, unicode.Inherited, unicode.Hebrew, unicode.Arabic)
}

// isInvisible is true of soft hyphens, joiners and the like, which do not end a word.
func isInvisible(r rune) bool {
	const zeroWidthSpace = '\u200b'
	return r != zeroWidthSpace && unicode.Is(unicode.Cf, r)
}
