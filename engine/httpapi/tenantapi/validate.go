package tenantapi

import (
	"context"
	"maps"
	"net/url"
	"slices"
	"strconv"

	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/httpapi/input"
	"crewmemory.dev/warm-operator/engine/httpapi/problem"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/engine/wire"
)

func parseSelection(ctx context.Context, selection wire.Selection) (tenant.Selection, error) {
	parsed, err := filter.Parse(ctx, selection.Filter)
	if ctx.Err() != nil {
		return tenant.Selection{}, ctx.Err()
	}
	if err != nil {
		return tenant.Selection{}, problem.Invalid("%v", err)
	}
	if err := checkIDs("document_ids", selection.DocumentIDs); err != nil {
		return tenant.Selection{}, err
	}
	yield := func() error { return fair.Yield(ctx) }
	return tenant.Selection{Filter: parsed, IDs: selection.DocumentIDs, Yield: yield}, nil
}

// parseTarget makes sure that a write applies to every document only when it says so.
func parseTarget(ctx context.Context, target wire.Target) (tenant.Selection, error) {
	selection, err := parseSelection(ctx, target.Selection)
	if err != nil {
		return tenant.Selection{}, err
	}
	selectsAll := selection.IDs == nil && selection.Filter == nil
	if selectsAll && !target.All {
		const detail = `name the documents, with document_ids, a filter that is not empty, or "all": true`
		return tenant.Selection{}, problem.Invalid(detail)
	}
	if !selectsAll && target.All {
		return tenant.Selection{}, problem.Invalid(`"all": true does not go with document_ids or a filter`)
	}
	return selection, nil
}

func checkIDs(name string, ids []string) error {
	for i, id := range ids {
		if err := record.ValidateID(id); err != nil {
			return problem.Invalid("%s[%d]: %v", name, i, err)
		}
	}
	return nil
}

// parseCount reads an optional field that must be from 1 to limit. A larger one is refused rather than clamped.
func parseCount(name string, value *int, fallback, limit int) (int, error) {
	if value == nil {
		return min(fallback, limit), nil
	}
	if *value < 1 || *value > limit {
		return 0, problem.Invalid("%s is %d; it must be from 1 to %d", name, *value, limit)
	}
	return *value, nil
}

// parseChoice reads an optional field that has two values. The first is the default.
func parseChoice(name string, value *string, first, second string) (string, error) {
	if value == nil {
		return first, nil
	}
	if *value != first && *value != second {
		return "", problem.Invalid("%s must be %q or %q", name, first, second)
	}
	return *value, nil
}

func checkInclude(include []string, first, second string) error {
	if slices.ContainsFunc(include, func(field string) bool { return field != first && field != second }) {
		return problem.Invalid("include may hold only %q and %q", first, second)
	}
	return nil
}

// parseIntParam reads an optional query parameter.
func parseIntParam(query url.Values, name string, fallback, least, most int64) (int64, error) {
	if !query.Has(name) {
		return fallback, nil
	}
	value, err := strconv.ParseInt(query.Get(name), 10, 64)
	if err != nil || value < least || value > most {
		return 0, problem.Invalid("%s must be a whole number from %d to %d", name, least, most)
	}
	return value, nil
}

// refuseQuery is for a route that uses no query parameters. If it ignored ?project= or ?dry_run=, it
// would read or delete more than the caller meant.
func refuseQuery(params input.Params, harmless ...string) error {
	query, err := params.Query()
	for _, name := range harmless {
		query.Del(name)
	}
	if err != nil || len(query) == 0 {
		return err
	}
	return problem.Invalid("unknown parameter %.64q; this route has none", slices.Sorted(maps.Keys(query))[0])
}
