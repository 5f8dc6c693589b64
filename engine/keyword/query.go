package keyword

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Query is the distinct terms of what a person typed.
type Query struct{ terms []queryTerm }

type queryTerm struct {
	term  term
	forms forms
	// word is the term as it was typed, folded.
	word string
	role role
	// isCapitalised is true of Ann and not of ANN, even at the start of a sentence.
	isCapitalised bool
	// parts are the two words of a pair.
	parts [2]term
}

func (t queryTerm) isPair() bool { return t.parts != [2]term{} }

// A role says how particular a word is, as far as its spelling shows.
type role int

const (
	stopWord role = iota
	plainWord
	// A name has a capital that no sentence explains, or is several words joined.
	name
	// An identifier has a digit, an underscore or an at sign, and is no quantity.
	identifier
)

// ParseQuery reads words only, never syntax: quotes, -, *, AND and : are not operators.
// It drops stop words, unless there are no others.
func ParseQuery(text string) Query {
	var terms []queryTerm
	for sentence := range strings.FieldsFuncSeq(text, endsSentence) {
		previous := "."
		for typed := range strings.FieldsFuncSeq(sentence, func(r rune) bool { return r != '#' && isBreak(r) }) {
			// A name can begin a sentence, as in "Ann's refund".
			if typed == "s" && isCapitalised(previous) && !stopWords[fold(previous)] {
				terms = appendTerms(terms, previous, "")
			}
			terms = appendTerms(terms, typed, previous)
			previous = typed
		}
	}
	isStopWord := func(t queryTerm) bool { return t.role == stopWord }
	if slices.ContainsFunc(terms, func(t queryTerm) bool { return !isStopWord(t) }) {
		terms = slices.DeleteFunc(terms, isStopWord)
	}
	// A name may be typed in any case, so any two words may be one. Only a real name is found in the index.
	for p := range pairs(text, func(word string) bool { return word != "" }) {
		if !stopWords[fold(p.first)] && !stopWords[fold(p.last)] {
			terms = append(terms, newPairTerm(p))
		}
	}
	return Query{terms: merged(terms)}
}

// QueryBytes is the most memory that parsing and scoring a query take, apart from ScoreBytes.
func QueryBytes(text string) int64 { return 192 * int64(len(text)) }

// IsEmpty reports whether the query has no terms, and so matches nothing.
func (q Query) IsEmpty() bool { return len(q.terms) == 0 }

// FirstIn returns where the first of the query's words is in a text, or -1.
func (q Query) FirstIn(text string) int {
	offset := 0
	for piece := range strings.SplitAfterSeq(text, " ") {
		for word := range words(piece) {
			wanted, _ := termOf(word)
			if slices.ContainsFunc(q.terms, func(t queryTerm) bool { return t.term == wanted }) {
				return offset + max(0, strings.Index(piece, word))
			}
		}
		offset += len(piece)
	}
	return -1
}

func endsSentence(r rune) bool { return strings.ContainsRune("?!:\n", r) }

func newTerm(word string, r role) queryTerm {
	t, f := termOf(word)
	return queryTerm{term: t, forms: f, word: word, role: r}
}

func newPairTerm(p pair) queryTerm {
	t := newTerm(p.word(), name)
	t.parts[0], _ = termOf(fold(p.first))
	t.parts[1], _ = termOf(fold(p.last))
	return t
}

// appendTerms appends the terms of some text that has no break in it.
func appendTerms(terms []queryTerm, typed, previous string) []queryTerm {
	_, firstSize := utf8.DecodeRuneInString(typed)
	capitals := typed
	if strings.HasSuffix(previous, ".") || typed == "I" {
		capitals = typed[firstSize:]
	}
	hasCapital, isPlainASCII := strings.ContainsFunc(capitals, unicode.IsUpper), isASCII(typed)
	hasParts := strings.ContainsAny(strings.Trim(fold(typed), joiners), joiners)
	hasLabel := isLabelled(typed, previous)
	for word := range queryWords(typed) {
		isJoined := strings.ContainsAny(word, joiners)
		r := plainWord
		switch {
		// The 40417 of TCK-40417 is also in INC-40417.
		case isIdentifier(word, hasLabel) && (isJoined || !hasParts):
			r = identifier
		case isJoined, hasCapital: // so IT and WHO are not stop words
			r = name
		case stopWords[word] && isPlainASCII: // and nor is French thé
			r = stopWord
		}
		t := newTerm(word, r)
		t.isCapitalised = isCapitalised(typed)
		terms = append(terms, t)
	}
	return terms
}

// merged leaves one of each term.
func merged(terms []queryTerm) (distinct []queryTerm) {
	slices.SortFunc(terms, func(a, b queryTerm) int {
		return cmp.Or(cmp.Compare(a.term, b.term), strings.Compare(a.word, b.word))
	})
	for _, t := range terms {
		if last := len(distinct) - 1; last >= 0 && distinct[last].term == t.term {
			distinct[last].forms |= t.forms
			distinct[last].isCapitalised = distinct[last].isCapitalised || t.isCapitalised
			distinct[last].role = max(distinct[last].role, t.role)
		} else {
			distinct = append(distinct, t)
		}
	}
	return distinct
}

// stopWords are the English words that make a question but say nothing of its subject. They are rare in
// stored statements, so BM25 would take them for informative. The last few are what follows an apostrophe.
var stopWords = func() map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(`
		a about after all also am an and any are as at be because been before being between both but by can could
		did do does doing during each few for from further had has have having he her here hers herself him himself
		his how i if in into is it its itself just me more most my no nor not now of off on once only or other our
		out over own same she should so some such than that the their theirs them themselves then there these they
		this those through to too under until up us very was we were what when where which while who whom whose
		why will with would you your yours d ll m re s t ve`) {
		set[word] = true
	}
	return set
}()
