// Package wire holds the types of the HTTP API. Their JSON names follow WARM's
// protocol, including its mix of cases.
package wire

import "encoding/json"

// TenantHeader names the tenant of a request.
const TenantHeader = "X-Tenant-ID"

// Limits on one request.
const (
	MaxBatch     = 1000
	MaxPage      = 1000
	MaxIDs       = 1000
	MaxBodyBytes = 32 << 20
)

// Document is a document to store.
type Document struct {
	ID       *string         `json:"id"`
	Text     string          `json:"text"`
	Metadata json.RawMessage `json:"metadata,omitempty"`
	Vector   Vector          `json:"vector"`
}

// Added is the reply to storing documents.
type Added struct {
	Added int `json:"added"`
}

// Selection picks the documents that match Filter and, unless it is nil, are in DocumentIDs.
type Selection struct {
	Filter      json.RawMessage `json:"filter,omitempty"`
	DocumentIDs []string        `json:"document_ids,omitzero"`
}

// Query asks for the selected documents nearest to a vector.
type Query struct {
	Selection
	QueryVector Vector `json:"query_vector"`
	TopK        *int   `json:"top_k,omitempty"`
	Index       string `json:"index,omitempty"`
}

// Match is one result of a Query. Score is the cosine.
type Match struct {
	ID       string          `json:"id"`
	Text     string          `json:"text"`
	Metadata json.RawMessage `json:"metadata"`
	Score    float32         `json:"score"`
}

// Matches is the reply to a Query, best first.
type Matches struct {
	Matches []Match `json:"matches"`
}

// Listing asks for a page of the selected documents, in id order.
type Listing struct {
	Selection
	After string `json:"after,omitempty"`
	Limit *int   `json:"limit,omitempty"`
	// Include may hold "text" and "vector".
	Include []string `json:"include,omitempty"`
}

// Listed is one document of a Page.
type Listed struct {
	ID       string          `json:"id"`
	Metadata json.RawMessage `json:"metadata"`
	Text     *string         `json:"text,omitempty"`
	Vector   Vector          `json:"vector,omitempty"`
}

// Page is the reply to a Listing. Count is of all selected documents, on any page.
type Page struct {
	Documents  []Listed `json:"documents"`
	NextCursor *string  `json:"next_cursor"`
	Count      int      `json:"count"`
}

// DeletedOne is the reply to deleting a document by its path.
type DeletedOne struct {
	Deleted bool `json:"deleted"`
}

// DeletedMany is the reply to deleting a Selection.
type DeletedMany struct {
	Deleted int `json:"deleted"`
}

// VectorIndex describes the search index in WARM's terms. There is never a graph to go stale.
type VectorIndex struct {
	Rows               int  `json:"rows"`
	Graph              bool `json:"graph"`
	Current            bool `json:"current"`
	StaleMutations     int  `json:"staleMutations"`
	RebuildRecommended bool `json:"rebuildRecommended"`
}

// IndexState is the reply to index maintenance.
type IndexState struct {
	DocumentIndexTrained bool        `json:"documentIndexTrained"`
	VectorIndex          VectorIndex `json:"vectorIndex"`
}

// Stats describes a tenant. CapacityBytes is 0 where no quota bounds it.
type Stats struct {
	IndexState
	Tenant        string `json:"tenant"`
	Documents     int    `json:"documents"`
	Vectors       int    `json:"vectors"`
	UsedBytes     int64  `json:"usedBytes"`
	CapacityBytes int64  `json:"capacityBytes"`
}

// Info describes the server.
type Info struct {
	InputDim       int    `json:"input_dim"`
	MaxTopK        int    `json:"max_top_k"`
	EmbeddingModel string `json:"embedding_model"`
	// KeysDigest is the hash of the loaded keys file. Only an admin of all tenants sees it.
	KeysDigest string `json:"keys_digest,omitempty"`
}

// Health is the reply to a probe.
type Health struct {
	Status string `json:"status"`
}

// Problem is the body of every error, as in RFC 9457.
type Problem struct {
	Type      string `json:"type"`
	Title     string `json:"title"`
	Status    int    `json:"status"`
	Detail    string `json:"detail"`
	Code      string `json:"code"`
	RequestID string `json:"request_id"`
	Instance  string `json:"instance"`
	// Summary repeats Code and Detail where WARM's clients look for them.
	Summary ProblemSummary `json:"error"`
}

// ProblemSummary is the short form of a Problem.
type ProblemSummary struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

func (p *Problem) Error() string { return p.Code + ": " + p.Detail }
