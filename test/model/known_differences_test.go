package model

// withoutKnownDifferences steers a request away from where the engine departs from docs/reference/ranking.md.
// The model follows that page, so remove a case from here once the two agree.
func withoutKnownDifferences(r recallRequest, stored []document) recallRequest {
	hasWords := len(readQuery(r.Query)) > 0
	// The engine takes the start of year 1 for no time, and the keys with mixed values hold that.
	if r.Time.Key != "" && r.Time.Key != timeKey {
		r.Time.Key = "unique"
	}
	// The engine's newest of ties may be documents that have no time, and it even prefers those with another string.
	// Under timeKey, most documents have a time and none has another string.
	if r.Time.Key != "" && hasWords {
		r.Time.Key = timeKey
	}
	// The engine reads no vectors for a query vector of zero, so it misses the corrections that need them.
	if r.Time.Key != "" && r.Vector != nil && cosine(r.Vector, r.Vector) == 0 {
		r.Time.Weight = new(0.0)
	}
	// The engine does not compare the vectors of hits that are past the 32nd of both lists, so it misses corrections.
	if r.Vector != nil && r.timeWeight() > 0 {
		r.TopK = min(r.TopK, depth)
	}
	// The engine sees no word of change in any text if the query has no words.
	if !hasWords && r.timeWeight() > 0 {
		selected := r.of(stored)
		r.IDs = []string{}
		for _, d := range selected {
			if !sharesAny(readText(d.Text).words, wordsOfChange) {
				r.IDs = append(r.IDs, d.ID)
			}
		}
	}
	return r
}
