package tenantapi

import (
	"context"
	"strings"
	"time"

	"crewmemory.dev/warm-operator/engine/httpapi/input"
	"crewmemory.dev/warm-operator/engine/httpapi/problem"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/engine/wire"
)

// The default weights only order matches that are about equal, and time counts for more than the number.
const (
	defaultTimeWeight, defaultNumberWeight = 0.02, 0.01
	defaultHalfLifeDays                    = 30
	maxWeight                              = 1000
)

// Recall ranks documents by words, a vector, or both.
func Recall(ctx context.Context, r *Request) (any, error) {
	var request wire.Recall
	if err := input.Decode(ctx, r.Body, &request, input.Strict); err != nil {
		return nil, err
	}
	query, err := parseRecall(ctx, request, r.Settings)
	if err != nil {
		return nil, err
	}
	found, err := r.Tenant.Recall(ctx, request.Query, query)
	if err != nil {
		return nil, err
	}
	hits := make([]wire.RecallHit, len(found))
	for i, each := range found {
		hits[i] = wire.RecallHit{ID: each.ID, Text: each.Text, Metadata: each.Metadata, Score: float32(each.Hit.Score)}
		if query.Vector != nil {
			hits[i].Cosine = &found[i].Hit.Cosine
		}
		if request.Explain {
			hits[i].Why = explain(each)
		}
	}
	return wire.Recalled{Hits: hits}, nil
}

func explain(found tenant.Recalled) *wire.Why {
	parts := found.Hit.Parts
	return &wire.Why{
		Relevance: float32(parts.Relevance),
		Words:     found.Hit.Words,
		Boosts: wire.Boosts{
			Context: float32(parts.Context), Time: float32(parts.Time),
			Number: float32(parts.Number), Update: float32(parts.Update),
		},
	}
}

func parseRecall(ctx context.Context, request wire.Recall, settings *Settings) (query tenant.RecallQuery, err error) {
	const defaultTopK = 10
	words := request.Query
	switch {
	case len(words) > wire.MaxRecallBytes:
		return query, problem.Invalid("query has %d bytes; the limit is %d", len(words), wire.MaxRecallBytes)
	case request.QueryVector == nil && strings.TrimSpace(words) == "":
		return query, problem.Invalid("a recall needs words in query, or a query_vector, or both")
	case request.QueryVector == nil && request.MinCosine != nil:
		return query, problem.Invalid("min_cosine needs a query_vector")
	}
	query = tenant.RecallQuery{Vector: request.QueryVector, IsExact: settings.IsExactByDefault}
	query.K, err = parseCount("top_k", request.TopK, defaultTopK, settings.MaxTopK)
	if err != nil {
		return query, err
	}
	query.Selection, err = parseSelection(ctx, request.Selection)
	if err != nil {
		return query, err
	}
	minCosine, err := parseNumber("min_cosine", request.MinCosine, -1, -1, 1)
	if err != nil {
		return query, err
	}
	query.MinCosine = float32(minCosine)
	if err := parseTimeBoost(request.Time, &query); err != nil {
		return query, err
	}
	err = parseNumberBoost(request.Number, &query)
	return query, err
}

func parseTimeBoost(boost *wire.TimeBoost, query *tenant.RecallQuery) (err error) {
	if boost == nil {
		return nil
	}
	if boost.Key == "" {
		return problem.Invalid("time.key must name a metadata key")
	}
	query.TimeKey = boost.Key
	query.Weights.Now = time.Now()
	query.Weights.HalfLife = defaultHalfLifeDays
	if boost.HalfLifeDays != nil {
		query.Weights.HalfLife = *boost.HalfLifeDays
	}
	if query.Weights.HalfLife <= 0 {
		return problem.Invalid("time.half_life_days must be above 0")
	}
	query.Weights.Time, err = parseNumber("time.weight", boost.Weight, defaultTimeWeight, 0, maxWeight)
	return err
}

func parseNumberBoost(boost *wire.NumberBoost, query *tenant.RecallQuery) (err error) {
	if boost == nil {
		return nil
	}
	if boost.Key == "" {
		return problem.Invalid("number.key must name a metadata key")
	}
	query.NumberKey = boost.Key
	query.Weights.Number, err = parseNumber("number.weight", boost.Weight, defaultNumberWeight, 0, maxWeight)
	return err
}

func parseNumber(name string, given *float64, usual, least, most float64) (float64, error) {
	if given == nil {
		return usual, nil
	}
	if *given < least || *given > most {
		return 0, problem.Invalid("%s must be from %v to %v", name, least, most)
	}
	return *given, nil
}
