package tenantapi

import (
	"context"

	"crewmemory.dev/warm-operator/engine/httpapi/input"
	"crewmemory.dev/warm-operator/engine/httpapi/problem"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/engine/wire"
)

// Count counts the selected documents.
func Count(ctx context.Context, r *Request) (any, error) {
	var request wire.Selection
	if err := input.Decode(ctx, r.Body, &request, input.Strict); err != nil {
		return nil, err
	}
	selection, err := parseSelection(ctx, request)
	if err != nil {
		return nil, err
	}
	count, err := r.Tenant.Count(ctx, selection)
	return wire.Counted{Count: count}, err
}

// Aggregate counts the values of metadata keys, finds their least and greatest, and lists the children of a path.
func Aggregate(ctx context.Context, r *Request) (any, error) {
	var request wire.Aggregation
	if err := input.Decode(ctx, r.Body, &request, input.Strict); err != nil {
		return nil, err
	}
	if max(len(request.ValueCounts), len(request.MinMax)) > wire.MaxAggregateKeys {
		return nil, problem.Invalid("value_counts and min_max each take at most %d keys", wire.MaxAggregateKeys)
	}
	selection, err := parseSelection(ctx, request.Selection)
	if err != nil {
		return nil, err
	}
	wanted := tenant.Aggregation{Selection: selection, ValueKeys: request.ValueCounts, ExtentKeys: request.MinMax}
	if parent := request.Children; parent != nil {
		if parent.Key == nil {
			return nil, problem.Invalid("children.key is missing")
		}
		wanted.ChildrenOf = &tenant.Parent{Key: *parent.Key, Path: parent.Parent}
	}
	summary, err := r.Tenant.Summarise(ctx, wanted)
	if err != nil {
		return nil, err
	}
	return aggregatedOf(summary, wanted), nil
}

func aggregatedOf(summary tenant.Summary, wanted tenant.Aggregation) wire.Aggregated {
	aggregated := wire.Aggregated{
		Count: summary.Count, ValueCounts: map[string][]wire.ValueCount{}, MinMax: map[string]wire.MinMax{},
	}
	for key, counts := range summary.Values {
		converted := make([]wire.ValueCount, len(counts))
		for i, count := range counts {
			converted[i] = wire.ValueCount(count)
		}
		aggregated.ValueCounts[key] = converted
	}
	for _, key := range wanted.ExtentKeys {
		aggregated.MinMax[key] = wire.MinMax{}
		if extent, found := summary.Extents[key]; found {
			aggregated.MinMax[key] = wire.MinMax{Min: &extent.Min, Max: &extent.Max}
		}
	}
	if wanted.ChildrenOf != nil {
		aggregated.Children = &summary.Children
	}
	return aggregated
}
