package filter

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"crewmemory.dev/warm-operator/engine/fair"
)

// Limits on one filter.
const (
	MaxBytes    = 1 << 20
	MaxInValues = 1024
	// MaxConditions counts operators, $and, $or and $not among them, plain equalities and empty members of lists.
	MaxConditions = 1024
)

// Parse reads a filter. It returns nil for no data, null, and a filter with no conditions.
// The filter may keep parts of data, which must not change.
func Parse(ctx context.Context, data []byte) (Filter, error) {
	source := jsontext.Value(data)
	switch {
	case len(data) > MaxBytes:
		return nil, fmt.Errorf("filter has %d bytes; the limit is %d", len(data), MaxBytes)
	case len(data) > 0 && !source.IsValid():
		return nil, errors.New("filter must be a JSON object")
	case len(data) == 0 || source.Kind() == 'n':
		return nil, nil
	}
	p := parser{yield: func() error { return fair.Yield(ctx) }}
	return p.object(source)
}

type parser struct {
	conditions int
	// growth is how much longer the operands are than their JSON.
	growth int
	yield  func() error
}

// count is also a step of the work, since each level of a filter reads all that it encloses.
func (p *parser) count() error {
	p.conditions++
	if p.conditions > MaxConditions {
		return fmt.Errorf("filter has more than the limit of %d conditions", MaxConditions)
	}
	if p.growth > MaxBytes/2 {
		return errors.New("filter is too long once its numbers are written out in full")
	}
	return p.yield()
}

func (p *parser) operand(source jsontext.Value) Value {
	value := valueOf(source)
	p.growth += max(0, len(value)-len(source))
	return value
}

func (p *parser) object(source jsontext.Value) (Filter, error) {
	if source.Kind() != '{' {
		return nil, errors.New("filter must be a JSON object, as must $not and each member of $and and $or")
	}
	var parts []Filter
	for key, term := range items(source) {
		part, err := p.member(key, term)
		if err != nil {
			return nil, err
		}
		parts = append(parts, part)
	}
	return allOf(parts), nil
}

func (p *parser) member(key string, term jsontext.Value) (Filter, error) {
	switch {
	case key == "$and" || key == "$or":
		return p.combination(key, term)
	case key == "$not":
		if err := p.count(); err != nil {
			return nil, err
		}
		negated, err := p.object(term)
		return Not{negated}, err
	case strings.HasPrefix(key, "$"):
		return nil, fmt.Errorf("filter key %.80q must not begin with $, unless it is $and, $or or $not", key)
	case !hasOperator(term):
		return Equals{key, []Value{p.operand(term)}}, p.count()
	}
	conditions, err := p.operators(key, term)
	if err != nil {
		return nil, fmt.Errorf("filter key %.80q: %w", key, err)
	}
	return conditions, nil
}

func (p *parser) combination(operator string, list jsontext.Value) (Filter, error) {
	if list.Kind() != '[' {
		return nil, fmt.Errorf("filter: %s takes an array of filters", operator)
	}
	if err := p.count(); err != nil {
		return nil, err
	}
	var parts []Filter
	oneSelectsAll := false
	for _, member := range items(list) {
		part, err := p.object(member)
		if err == nil && part == nil {
			oneSelectsAll = true
			err = p.count()
		}
		if err != nil {
			return nil, err
		}
		parts = append(parts, part)
	}
	switch {
	case operator == "$and":
		return allOf(parts), nil
	case oneSelectsAll:
		return nil, nil
	}
	return Any(parts), nil
}

// allOf flattens, so that a filter with no conditions is nil however it is wrapped.
func allOf(parts []Filter) Filter {
	var all All
	for _, part := range parts {
		if nested, ok := part.(All); ok {
			all = append(all, nested...)
		} else if part != nil {
			all = append(all, part)
		}
	}
	if all == nil {
		return nil
	}
	return all
}

func hasOperator(term jsontext.Value) bool {
	if term.Kind() == '{' {
		for name := range items(term) {
			if strings.HasPrefix(name, "$") {
				return true
			}
		}
	}
	return false
}

var comparisons = map[string]bound{
	"$gt": {lower: true}, "$gte": {lower: true, inclusive: true},
	"$lt": {}, "$lte": {inclusive: true},
}

func (p *parser) operators(key string, term jsontext.Value) (Filter, error) {
	var all All
	within := Range{Key: key}
	for operator, operand := range items(term) {
		if err := p.count(); err != nil {
			return nil, err
		}
		if b, compares := comparisons[operator]; compares {
			b.value = p.operand(operand)
			if !b.value.IsOrdered() {
				return nil, fmt.Errorf("%s takes a number or a string", operator)
			}
			within.bounds = append(within.bounds, b)
			continue
		}
		condition, err := p.matcher(key, operator, operand)
		if err != nil {
			return nil, err
		}
		all = append(all, condition)
	}
	if within.bounds != nil {
		all = append(all, within)
	}
	return all, nil
}

func (p *parser) matcher(key, operator string, operand jsontext.Value) (Filter, error) {
	switch operator {
	case "$eq":
		return Equals{key, []Value{p.operand(operand)}}, nil
	case "$ne":
		return Not{Equals{key, []Value{p.operand(operand)}}}, nil
	case "$equiv":
		return equivalence(key, p.operand(operand)), nil
	case "$in":
		return membership(key, operator, operand)
	case "$nin":
		in, err := membership(key, operator, operand)
		return Not{in}, err
	case "$exists":
		switch operand.Kind() {
		case 't':
			return Exists{key}, nil
		case 'f':
			return Not{Exists{key}}, nil
		}
		return nil, errors.New("$exists takes true or false")
	}
	const known = "$eq, $ne, $equiv, $in, $nin, $gt, $gte, $lt, $lte or $exists"
	return nil, fmt.Errorf("%.80q is not an operator; use %s", operator, known)
}

func membership(key, operator string, list jsontext.Value) (Filter, error) {
	if list.Kind() != '[' {
		return nil, fmt.Errorf("%s takes an array", operator)
	}
	in := In{Key: key, list: list}
	for _, item := range items(list) {
		switch {
		case item.Kind() == '[' || item.Kind() == '{':
			return nil, fmt.Errorf("%s takes only strings, numbers, booleans and null", operator)
		case in.len == MaxInValues:
			return nil, fmt.Errorf("%s takes at most %d values", operator, MaxInValues)
		}
		in.len++
	}
	return in, nil
}
