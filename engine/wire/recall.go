package wire

import "github.com/go-json-experiment/json/jsontext"

// MaxRecallBytes is the longest Query of a Recall, which is often the whole description of a task.
const MaxRecallBytes = 64 << 10

// Recall asks for the selected documents that best match some words, a vector, or both.
type Recall struct {
	Selection
	Query       string       `json:"query,omitzero"`
	QueryVector Vector       `json:"query_vector,omitzero"`
	TopK        *int         `json:"top_k,omitzero"`
	MinCosine   *float64     `json:"min_cosine,omitzero"`
	Time        *TimeBoost   `json:"time,omitzero"`
	Number      *NumberBoost `json:"number,omitzero"`
	Explain     bool         `json:"explain,omitzero"`
}

// TimeBoost favours the documents that have a later timestamp under a metadata key.
type TimeBoost struct {
	Key          string   `json:"key"`
	Weight       *float64 `json:"weight,omitzero"`
	HalfLifeDays *float64 `json:"half_life_days,omitzero"`
}

// NumberBoost favours the documents that have a higher number, from 0 to 1, under a metadata key.
type NumberBoost struct {
	Key    string   `json:"key"`
	Weight *float64 `json:"weight,omitzero"`
}

// Recalled is the reply to a Recall, best first.
type Recalled struct {
	Hits []RecallHit `json:"hits"`
}

// RecallHit has a Cosine if the Recall had a vector, and a Why if it asked for one.
type RecallHit struct {
	ID       string         `json:"id"`
	Text     string         `json:"text"`
	Metadata jsontext.Value `json:"metadata"`
	Score    float32        `json:"score"`
	Cosine   *float32       `json:"cosine,omitzero"`
	Why      *Why           `json:"why,omitzero"`
}

// Why explains a score, which is Relevance plus the Boosts.
type Why struct {
	Relevance float32  `json:"relevance"`
	Words     []string `json:"words"`
	Boosts    Boosts   `json:"boosts"`
}

// Boosts are what a hit gains beside its relevance.
type Boosts struct {
	Context float32 `json:"context"`
	Time    float32 `json:"time"`
	Number  float32 `json:"number"`
	Update  float32 `json:"update"`
}
