package httpapi

import (
	"net/url"
	"slices"
	"strconv"

	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/engine/wire"
)

func (c *call) parameters() (url.Values, error) {
	parameters, err := url.ParseQuery(c.URL.RawQuery)
	if err != nil {
		// Dropping a cursor that cannot be read would start the listing again.
		return nil, invalid("the query string must be percent-encoded")
	}
	return parameters, nil
}

func wholeParameter(parameters url.Values, name string, fallback, least, most int64) (int64, error) {
	if !parameters.Has(name) {
		return fallback, nil
	}
	value, err := strconv.ParseInt(parameters.Get(name), 10, 64)
	if err != nil || value < least || value > most {
		return 0, invalid("%s must be a whole number from %d to %d", name, least, most)
	}
	return value, nil
}

func parseSelection(selection wire.Selection) (tenant.Selection, error) {
	parsed, err := filter.Parse(selection.Filter)
	if err != nil {
		return tenant.Selection{}, invalid("%v", err)
	}
	return tenant.Selection{Filter: parsed, IDs: selection.DocumentIDs}, checkIDs("document_ids", selection.DocumentIDs)
}

// parseTarget makes sure that a write reaches every document only when it says so.
func parseTarget(target wire.Target) (tenant.Selection, error) {
	selection, err := parseSelection(target.Selection)
	switch selectsAll := selection.IDs == nil && selection.Filter == nil; {
	case err != nil:
	case selectsAll && !target.All:
		err = invalid(`name the documents, with document_ids, a filter that is not empty, or "all": true`)
	case !selectsAll && target.All:
		err = invalid(`"all": true does not go with document_ids or a filter`)
	}
	return selection, err
}

func checkIDs(name string, ids []string) error {
	for i, id := range ids {
		if err := record.ValidateID(id); err != nil {
			return invalid("%s[%d]: %v", name, i, err)
		}
	}
	return nil
}

// bounded returns a count from a request, which is refused rather than clamped.
func bounded(name string, value *int, fallback, limit int) (int, error) {
	if value == nil {
		return min(fallback, limit), nil
	}
	if *value < 1 || *value > limit {
		return 0, invalid("%s is %d; it must be from 1 to %d", name, *value, limit)
	}
	return *value, nil
}

// isSecond checks a field that has two choices, of which the first is the default.
func isSecond(name string, value *string, first, second string) (bool, error) {
	if value != nil && *value != first && *value != second {
		return false, invalid("%s must be %q or %q", name, first, second)
	}
	return value != nil && *value == second, nil
}

func checkInclude(include []string, first, second string) error {
	if slices.ContainsFunc(include, func(field string) bool { return field != first && field != second }) {
		return invalid("include may hold only %q and %q", first, second)
	}
	return nil
}
