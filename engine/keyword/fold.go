package keyword

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

var (
	// A trade mark sign would otherwise decompose into letters and join the name before it.
	tradeMarks = strings.NewReplacer("™", " ", "℠", " ")
	// These letters do not decompose, but are typed this way on a keyboard that lacks them.
	// Language models often write identifiers with Unicode's own hyphen.
	plainLetters = strings.NewReplacer("ß", "ss", "æ", "ae", "œ", "oe", "ø", "o", "ł", "l", "đ", "d", "\u2010", "-")
)

// fold removes differences of case, accent, width and normal form.
func fold(text string) string {
	if isASCII(text) {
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

func isASCII(text string) bool {
	for i := range len(text) {
		if text[i] >= utf8.RuneSelf {
			return false
		}
	}
	return true
}
