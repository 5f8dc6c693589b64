package tenant

import (
	"context"
	"fmt"

	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/keyword"
	"crewmemory.dev/warm-operator/engine/record"
)

// RecallQuery asks for the documents that best match some words, a vector, or both.
type RecallQuery = index.RecallQuery

// Recalled is a document that a recall found, without its vector.
type Recalled struct {
	record.Record
	Hit index.RecallHit
}

// textsPerRecall is how many of the nearest documents a recall considers if it must read their texts from the
// store. Reading every text would take seconds, and crews recall before each task.
const textsPerRecall = 1024

// Recaller is the part of a Tenant that ranks documents by words and a vector together.
type Recaller struct{ request request }

// Recall returns the best of the selected documents, best first. text may be empty if there is a vector.
func (r Recaller) Recall(ctx context.Context, text string, query RecallQuery) ([]Recalled, error) {
	if query.Vector != nil {
		if err := record.ValidateVector(query.Vector, r.request.resources.Space.Dimension); err != nil {
			return nil, fmt.Errorf("query: %w", err)
		}
	}
	var hits []index.RecallHit
	records, err := r.request.read(ctx, Include{Text: true}, func(o *Open) (chosen choice, err error) {
		chosen, hits, err = r.choose(ctx, o, text, query)
		return chosen, err
	})
	found := make([]Recalled, len(records))
	for i, document := range records {
		found[i] = Recalled{Record: document, Hit: hits[i]}
	}
	return found, err
}

func (r Recaller) choose(
	ctx context.Context, o *Open, text string, query RecallQuery,
) (choice, []index.RecallHit, error) {
	var areDropped bool
	err := r.request.reserve(ctx, o, query.Selection, func(x *index.Index) int64 {
		areDropped = x.Keywords().AreDropped()
		return x.Documents().RecallBytes(query.K) + keyword.QueryBytes(text)
	})
	if err != nil {
		return choice{}, nil, err
	}
	words := keyword.ParseQuery(text)
	if areDropped && !words.IsEmpty() && query.Vector != nil {
		near := Query{Selection: query.Selection, Vector: query.Vector, K: max(query.K, textsPerRecall)}
		nearest, _, err := chooseNearest(ctx, o, near)
		if err != nil || nearest.hasConflict {
			return nearest, nil, err
		}
		query.IDs = nearest.ids()
	}

	var recall *index.Recall
	var needed []int64
	search := wordSearch{
		tenant: o, reply: r.request.reply, kind: record.Document, query: words, selection: query.Selection,
	}
	version, err := search.run(ctx, func(x *index.Index, keywords *keyword.Index) {
		recall = x.Documents().Recall(keywords, words, query)
		needed, _ = recall.Advance(nil) // nothing can have changed yet
	})
	if err != nil {
		return choice{}, nil, err
	}
	defer recall.Close()
	chosen, err := supplyVectors(ctx, o, recall, needed, version)
	chosen.rankedWithin = &query.Selection
	for _, hit := range recall.Hits() {
		chosen.refs = append(chosen.refs, hit.Ref)
	}
	return chosen, recall.Hits(), err
}
