package model

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/blevesearch/snowballstem"
	"github.com/blevesearch/snowballstem/english"
	"golang.org/x/text/unicode/norm"
)

// This file states "Words" of docs/reference/ranking.md, as far as the vocabulary needs it.

var (
	// A token is a run of Chinese characters, or a word and any that are joined to it.
	tokenPattern = regexp.MustCompile(`\p{Han}+|[\p{Latin}\d]+(?:[-_.@+][\p{Latin}\d]+)*`)
	chinese      = regexp.MustCompile(`^\p{Han}`)
	joiner       = regexp.MustCompile(`[-_.@+]`)
	versionV     = regexp.MustCompile(`^v(\d)`)
	accent       = regexp.MustCompile(`\p{Mn}`)
	aToZ         = regexp.MustCompile(`^[a-z]+$`)
	capital      = regexp.MustCompile(`\p{Lu}`)
	capitalised  = regexp.MustCompile(`^\p{Lu}\p{Ll}`)
	sentenceEnd  = regexp.MustCompile(`(^|[.?!:\n]) *$`)
	identifying  = regexp.MustCompile(`[\d_@]`)
	code         = regexp.MustCompile(`^[a-z]+(\d{3,})$`)
	quantity     = regexp.MustCompile(`^(\d{1,4}|[a-z]\d)$`)
	label        = regexp.MustCompile(`(#|ticket |ticket, )$`)
	innerTicket  = regexp.MustCompile(`^([a-z]+-\d+)-`)

	commonWords = strings.Fields("the is what it now")
)

func fold(typed string) string {
	return strings.ToLower(accent.ReplaceAllString(norm.NFKD.String(typed), ""))
}

func stem(word string) string {
	if !aToZ.MatchString(word) {
		return word
	}
	env := snowballstem.NewEnv(word)
	english.Stem(env)
	return env.Current()
}

// wordsOf returns a token's folded words. The whole of joined words comes last.
func wordsOf(typed string) (words []string) {
	if characters := strings.Split(typed, ""); chinese.MatchString(typed) && len(characters) > 1 {
		for i := range characters[1:] {
			words = append(words, characters[i]+characters[i+1])
		}
		return words
	}
	words = joiner.Split(fold(typed), -1)
	if match := innerTicket.FindStringSubmatch(fold(typed)); match != nil {
		words = append(words, match[1])
	}
	if len(words) > 1 {
		words = append(words, versionV.ReplaceAllString(fold(typed), "$1"))
	}
	if match := code.FindStringSubmatch(fold(typed)); match != nil {
		words = append(words, match[1])
	}
	return words
}

// pairs returns, as one word each, the tokens that have one space between them and both pass.
func pairs(text string, passes func(typed string) bool) (words []string) {
	at := tokenPattern.FindAllStringIndex(text, -1)
	for i := 1; i < len(at); i++ {
		first, last := text[at[i-1][0]:at[i-1][1]], text[at[i][0]:at[i][1]]
		if text[at[i-1][1]:at[i][0]] == " " && passes(first) && passes(last) {
			words = append(words, fold(first+" "+last))
		}
	}
	return words
}

// A storedText is the words that a text counts as.
type storedText struct{ words, stems []string }

// storedTexts holds what readText has returned, since every search reads every text.
var storedTexts sync.Map

func readText(text string) (read storedText) {
	if known, ok := storedTexts.Load(text); ok {
		return known.(storedText)
	}
	read.words = pairs(text, capitalised.MatchString)
	for _, typed := range tokenPattern.FindAllString(text, -1) {
		read.words = append(read.words, wordsOf(typed)...)
		// A character that is typed alone must find the texts that have it within a run.
		if characters := strings.Split(typed, ""); chinese.MatchString(typed) && len(characters) > 1 {
			read.words = append(read.words, characters...)
		}
	}
	for _, word := range read.words {
		read.stems = append(read.stems, stem(word))
	}
	storedTexts.Store(text, read)
	return read
}

// The kinds of a query's word, from the least particular.
const (
	commonWord = iota
	plainWord
	nameWord
	identifierWord
)

// A term is the words of a query that have one stem.
type term struct {
	stem          string
	forms         []string
	kind          int
	isCapitalised bool
}

// label is how an explanation shows the term.
func (t term) label() string { return slices.Min(t.forms) }

func readQuery(query string) (terms []term) {
	add := func(word string, kind int, isCapitalised bool) {
		i := slices.IndexFunc(terms, func(t term) bool { return t.stem == stem(word) })
		if i < 0 {
			i, terms = len(terms), append(terms, term{stem: stem(word)})
		}
		terms[i].forms, terms[i].kind = append(terms[i].forms, word), max(terms[i].kind, kind)
		terms[i].isCapitalised = terms[i].isCapitalised || isCapitalised
	}
	for _, at := range tokenPattern.FindAllStringIndex(query, -1) {
		typed := query[at[0]:at[1]]
		for _, word := range wordsOf(typed) {
			add(word, kindOf(word, typed, query[:at[0]]), capitalised.MatchString(typed))
		}
	}
	if isCommon := func(t term) bool { return t.kind == commonWord }; !every(terms, isCommon) {
		terms = slices.DeleteFunc(terms, isCommon)
	}
	for _, pair := range pairs(query, func(typed string) bool { return !slices.Contains(commonWords, fold(typed)) }) {
		add(pair, nameWord, false)
	}
	return terms
}

// kindOf takes one of the words of a token. A capital anywhere in the token counts for all of them.
func kindOf(word, typed, before string) int {
	isWhole := joiner.MatchString(word)
	isPart := joiner.MatchString(typed) && !isWhole
	capitals := typed
	if sentenceEnd.MatchString(before) {
		capitals = string([]rune(typed)[1:])
	}
	switch {
	case identifying.MatchString(word) && !isPart && (!quantity.MatchString(word) || label.MatchString(before)):
		return identifierWord
	case isWhole || capital.MatchString(capitals):
		return nameWord
	case slices.Contains(commonWords, strings.ToLower(typed)):
		return commonWord
	}
	return plainWord
}
