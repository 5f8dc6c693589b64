package keyword

import (
	"slices"
	"strings"
)

// Query is the distinct terms of what a person typed.
type Query struct {
	terms []string // sorted, so that the order of words cannot change how a score rounds
}

// ParseQuery reads words only, never syntax: quotes, -, *, AND and : are not operators.
func ParseQuery(text string) Query {
	distinct := slices.Compact(slices.Sorted(queryTerms(text)))
	for i, term := range distinct {
		distinct[i] = strings.Clone(term) // An index from NewFor must not hold on to text.
	}
	return Query{terms: distinct}
}

// IsEmpty reports whether the query has no terms, and so matches nothing.
func (q Query) IsEmpty() bool { return len(q.terms) == 0 }
