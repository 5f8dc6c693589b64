package httpapi

import (
	"errors"
	"io"

	"github.com/go-json-experiment/json/jsontext"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/engine/wire"
)

func (c *call) count() (any, error) {
	var request wire.Selection
	if err := c.decode(&request, strict); err != nil {
		return nil, err
	}
	selection, err := parseSelection(request)
	if err != nil {
		return nil, err
	}
	count, err := c.tenant.Count(c.Context(), selection)
	return wire.Counted{Count: count}, err
}

func (c *call) aggregate() (any, error) {
	var request wire.Aggregation
	if err := c.decode(&request, strict); err != nil {
		return nil, err
	} else if max(len(request.ValueCounts), len(request.MinMax)) > wire.MaxAggregateKeys {
		return nil, invalid("value_counts and min_max each take at most %d keys", wire.MaxAggregateKeys)
	}
	selection, err := parseSelection(request.Selection)
	if err != nil {
		return nil, err
	}
	summary, err := c.tenant.Summarise(c.Context(), selection, request.ValueCounts, request.MinMax)
	reply := wire.Aggregated{Count: summary.Count, ValueCounts: map[string][]wire.ValueCount{}, MinMax: map[string]wire.MinMax{}}
	for key, counts := range summary.Values {
		converted := make([]wire.ValueCount, len(counts))
		for i, count := range counts {
			converted[i] = wire.ValueCount(count)
		}
		reply.ValueCounts[key] = converted
	}
	for _, key := range request.MinMax {
		reply.MinMax[key] = wire.MinMax{}
		if extent, found := summary.Extents[key]; found {
			reply.MinMax[key] = wire.MinMax{Min: &extent.Min, Max: &extent.Max}
		}
	}
	return reply, err
}

func (c *call) stats() (any, error) {
	documents, err := c.tenant.Count(c.Context(), tenant.Selection{})
	if err != nil {
		return nil, err
	}
	notes, err := c.tenant.CountNotes(c.Context(), tenant.NoteSelection{})
	if err != nil {
		return nil, err
	}
	refusal, err := c.writeRefusal()
	if err != nil {
		return nil, err
	}
	usage, err := c.tenant.Usage(c.Context())
	return cacheable{wire.Stats{
		IndexState: indexState(documents), Tenant: c.tenantID, Documents: documents, Vectors: documents, Notes: notes,
		UsedBytes: usage.Bytes, CapacityBytes: c.quota.Bytes, Quota: wire.Quota(c.quota), WritesRefused: refusal,
	}}, err
}

// writeRefusal tells a lack of room, which is an answer, from a failure to find out.
func (c *call) writeRefusal() (*wire.ProblemSummary, error) {
	err := c.tenant.CheckWrite(c.Context(), c.recordQuota())
	if errors.Is(err, record.ErrQuota) || errors.Is(err, record.ErrDiskFull) || errors.Is(err, record.ErrMemoryFull) {
		refusal, _ := problemOf(err)
		return &refusal.Summary, nil
	}
	return nil, err
}

// maintain has nothing to do, since every write updates the index.
func (c *call) maintain() (any, error) {
	if err := c.openBody(requestExpansion); err != nil {
		return nil, err
	}
	content, err := io.ReadAll(&c.body)
	if options := jsontext.Value(content); err != nil {
		return nil, err
	} else if len(options) > 0 && (options.Compact() != nil || string(options) != "{}") {
		return nil, invalid("the body must be empty or {}")
	}
	documents, err := c.tenant.Count(c.Context(), tenant.Selection{})
	return indexState(documents), err
}

func indexState(documents int) wire.IndexState {
	return wire.IndexState{VectorIndex: wire.VectorIndex{Rows: documents, Current: true}}
}
