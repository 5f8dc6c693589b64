package wire

import (
	"errors"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"crewmemory.dev/warm-operator/engine/filter"
)

// Query asks for the selected documents nearest to a vector.
type Query struct {
	Selection
	QueryVector Vector       `json:"query_vector"`
	TopK        *int         `json:"top_k,omitzero"`
	Index       *string      `json:"index,omitzero"`
	After       *QueryCursor `json:"after,omitzero"`
	// AllowPartial lets the reply end early if its matches would not fit in the server's memory.
	AllowPartial bool `json:"allow_partial,omitzero"`
	// EF tunes WARM's graph, and Text is for its local models.
	EF   *int    `json:"ef,omitzero"`
	Text *string `json:"query,omitzero"`
}

// QueryCursor is where a Match ranks. A Query that has one considers only what ranks after it.
type QueryCursor struct {
	Score *Score  `json:"score"`
	ID    *string `json:"id"`
}

// Score is any JSON number, rounded once to the float32 that a Match has.
type Score float32

// UnmarshalJSON takes a number beyond float32 as infinite, which ranks as the number would.
func (s *Score) UnmarshalJSON(data []byte) error {
	if jsontext.Value(data).Kind() != '0' {
		return errors.New("a score must be a number")
	}
	score, _ := strconv.ParseFloat(string(data), 32)
	*s = Score(score)
	return nil
}

// Match is one result of a Query. Score is the cosine.
type Match struct {
	ID       string         `json:"id"`
	Text     string         `json:"text"`
	Metadata jsontext.Value `json:"metadata"`
	Score    float32        `json:"score"`
}

// Matches is the reply to a Query, best first.
type Matches struct {
	Matches []Match `json:"matches"`
	// Partial means that the reply ended early, and that more matches rank after its last.
	Partial bool `json:"partial,omitzero"`
}

// Search asks for the documents whose text best matches some words.
type Search struct {
	Selection
	Query *string `json:"query"`
	TopK  *int    `json:"top_k,omitzero"`
	// Include may hold "text" and "metadata".
	Include []string `json:"include,omitzero"`
}

// Hit is one result of a Search. Score is BM25.
type Hit struct {
	ID       string         `json:"id"`
	Score    float32        `json:"score"`
	Text     *string        `json:"text,omitzero"`
	Metadata jsontext.Value `json:"metadata,omitzero"`
}

// Hits is the reply to a Search, best first.
type Hits struct {
	Hits []Hit `json:"hits"`
}

// Projection says what a Listed has besides its id and metadata.
type Projection struct {
	// Include may hold "text" and "vector".
	Include []string `json:"include,omitzero"`
	// VectorEncoding is "array", the default, or "base64".
	VectorEncoding *string `json:"vector_encoding,omitzero"`
}

// Listed is a stored document.
type Listed struct {
	ID       string         `json:"id"`
	Metadata jsontext.Value `json:"metadata"`
	Text     *string        `json:"text,omitzero"`
	Vector   Vector         `json:"vector,omitzero"`
}

// Fetch asks for documents by id. With no Include, they come whole.
type Fetch struct {
	DocumentIDs []string `json:"document_ids"`
	Projection
}

// Fetched is the reply to a Fetch. Both lists are in the order of its ids.
type Fetched struct {
	Documents []Listed `json:"documents"`
	Missing   []string `json:"missing"`
}

// Sort orders a Listing by a metadata key. Order is "asc", the default, or "desc".
type Sort struct {
	Key   *string `json:"key"`
	Order *string `json:"order,omitzero"`
}

// Listing asks for a page of the selected documents, in id order unless it has a Sort.
type Listing struct {
	Selection
	Projection
	Sort *Sort `json:"sort,omitzero"`
	// After is the NextCursor of the page before.
	After  string `json:"after,omitzero"`
	Offset int    `json:"offset,omitzero"`
	Limit  *int   `json:"limit,omitzero"`
}

// Page is the reply to a Listing. Count is of all selected documents, on any page.
type Page struct {
	Documents  []Listed `json:"documents"`
	NextCursor *string  `json:"next_cursor"`
	Count      int      `json:"count"`
}

// Counted is the reply to counting a Selection.
type Counted struct {
	Count int `json:"count"`
}

// Aggregation asks about the values of some metadata keys in the selected documents.
type Aggregation struct {
	Selection
	ValueCounts []string    `json:"value_counts,omitzero"`
	MinMax      []string    `json:"min_max,omitzero"`
	Children    *ChildrenOf `json:"children,omitzero"`
}

// ChildrenOf asks for the distinct segments that follow Parent in the paths under Key, whose separator is a slash.
type ChildrenOf struct {
	Key    *string `json:"key"`
	Parent string  `json:"parent,omitzero"`
}

// ValueCount says how many documents have a value, or an array that holds it.
type ValueCount struct {
	Value filter.Value `json:"value"`
	Count int          `json:"count"`
}

// MinMax has nil for both if no document has a number or a string under the key.
type MinMax struct {
	Min *filter.Value `json:"min"`
	Max *filter.Value `json:"max"`
}

// Aggregated is the reply to an Aggregation.
type Aggregated struct {
	Count       int                     `json:"count"`
	ValueCounts map[string][]ValueCount `json:"value_counts"`
	MinMax      map[string]MinMax       `json:"min_max"`
	// Children is nil unless they were asked for.
	Children *[]string `json:"children,omitzero"`
}
