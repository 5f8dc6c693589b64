package keyword

import (
	"regexp"
	"slices"
	"strings"
)

// quantity matches what is more often an amount or a time than an identifier: 500, 3.5, 10am, Q3 or a date.
var quantity = regexp.MustCompile(`^(\d{1,4}(\.\d+)?[a-z]{0,3}|[a-z]\d|\d{4}-\d\d-\d\d)$`)

// labels are the English words after which any number is an identifier.
var labels = strings.Fields("bug case code error id incident invoice issue number order pr release ticket version")

// isIdentifier takes a folded word of a query.
func isIdentifier(word string, isLabelled bool) bool {
	return strings.ContainsAny(word, "0123456789_@") && (isLabelled || !quantity.MatchString(word))
}

// isLabelled is true of #41, v2.4, and the 401 in "error 401".
func isLabelled(typed, previous string) bool {
	return strings.ContainsAny(typed[:1], "#vV") || slices.Contains(labels, strings.ToLower(previous))
}

// numberOf returns the digits of a code such as e5021, because people also type those alone.
func numberOf(word string) string {
	const leastDigits = 3
	if !isLetter(word[0]) || !isDigit(word[len(word)-1]) {
		return ""
	}
	number := strings.TrimLeft(word, "abcdefghijklmnopqrstuvwxyz")
	if len(number) < leastDigits || strings.Trim(number, "0123456789") != "" {
		return ""
	}
	return number
}

var innerPatterns = []*regexp.Regexp{regexp.MustCompile(`[a-z]+-\d+`), regexp.MustCompile(`\d+(\.\d+)+`)}

// innerIdentifiers returns the tickets and versions within a longer whole, such as tck-40410-login or lodash@1.1.2.
func innerIdentifiers(whole string) (inner []string) {
	if !strings.ContainsAny(whole, "0123456789") {
		return nil
	}
	for _, pattern := range innerPatterns {
		inner = append(inner, pattern.FindAllString(whole, maxInner)...)
	}
	return slices.DeleteFunc(inner, func(word string) bool { return word == whole })
}

// maxInner bounds the memory for a word that is a megabyte long.
const maxInner = 4
