package model

import (
	"slices"
	"strings"

	"crewmemory.dev/warm-operator/test/enginetest"
)

// A selection is the part of a request that picks documents.
type selection struct {
	Filter raw      `json:"filter,omitzero"`
	IDs    []string `json:"document_ids,omitzero"`
}

func (s selection) filter() any {
	if s.Filter == "" {
		return object{}
	}
	return s.Filter.value()
}

func (s selection) of(documents []document) []document {
	filter := s.filter()
	return slices.DeleteFunc(slices.Clone(documents), func(d document) bool {
		return (s.IDs != nil && !slices.Contains(s.IDs, d.ID)) || !d.matches(filter)
	})
}

func (d document) matches(filter any) bool {
	for key, term := range filter.(object) {
		var holds bool
		switch key {
		case "$and":
			holds = every(term.([]any), d.matches)
		case "$or":
			holds = slices.ContainsFunc(term.([]any), d.matches)
		case "$not":
			holds = !d.matches(term)
		default:
			holds = d.Metadata.get(key).satisfies(term)
		}
		if !holds {
			return false
		}
	}
	return true
}

func (m member) satisfies(term any) bool {
	operands, _ := term.(object)
	isPlain := true
	for operator, operand := range operands {
		if strings.HasPrefix(operator, "$") {
			isPlain = false
			if !m.passes(operator, operand) {
				return false
			}
		}
	}
	return !isPlain || m.equals(term)
}

func (m member) equals(wanted any) bool { return m.exists() && equals(m.value, wanted) }

func (m member) passes(operator string, operand any) bool {
	switch operator {
	case "$eq", "$ne":
		return m.equals(operand) == (operator == "$eq")
	case "$in", "$nin":
		return slices.ContainsFunc(operand.([]any), m.equals) == (operator == "$in")
	case "$equiv":
		return m.exists() && enginetest.Equivalent(m.value, operand)
	case "$exists":
		return m.exists() == operand
	}
	order, ok := m.rank.against(rankOf(operand))
	side := [...]string{"$lt", "", "$gt"}[order+1]
	return ok && (side == operator[:3] || (order == 0 && strings.HasSuffix(operator, "e")))
}

// hasNoCondition is true of the filters that a write must not take for "all".
func hasNoCondition(filter any) bool {
	for key, term := range filter.(object) {
		switch {
		case key == "$and" && every(term.([]any), hasNoCondition):
		case key == "$or" && slices.ContainsFunc(term.([]any), hasNoCondition):
		default:
			return false
		}
	}
	return true
}

func every[T any](items []T, holds func(T) bool) bool {
	return !slices.ContainsFunc(items, func(item T) bool { return !holds(item) })
}
