package httpapi

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/wire"
)

const recall = "POST /api/v1/recall"

// A memory's vector is at an angle, in degrees, to that of every query here.
type memory struct {
	id, text   string
	angle      float64
	age        time.Duration
	importance float64
}

const day = 24 * time.Hour

func newAPIWith(t *testing.T, memories ...memory) api {
	a, now := newAPI(t), time.Now()
	var documents []string
	for _, m := range memories {
		sin, cos := math.Sincos(m.angle * math.Pi / 180)
		documents = append(documents, fmt.Sprintf(`{"id":%q,"text":%q,"vector":[%v,%v],"metadata":{"at":%q,"n":%v}}`,
			m.id, m.text, cos, sin, now.Add(-m.age).Format(time.RFC3339Nano), m.importance))
	}
	a.body(batch, "["+strings.Join(documents, ",")+"]")
	return a
}

func (a api) recalled(members string) []wire.RecallHit {
	var reply struct{ Hits []wire.RecallHit }
	if err := json.Unmarshal([]byte(a.body(recall, `{"explain":true,`+members+`}`)), &reply); err != nil {
		a.t.Fatal(err)
	}
	return reply.Hits
}

const boosts = `"time":{"key":"at"},"number":{"key":"n"}`

func TestRecallOrder(t *testing.T) {
	for _, c := range []struct {
		name, query, options string
		memories             []memory
		want                 string
	}{
		{"relevance beats age and importance", "backups", boosts, []memory{
			{"old", "backups run nightly", 40, 900 * day, 0}, {"new", "lunch is at noon", -50, 0, 1},
		}, "old new"},
		{"of equals the newer wins, and then the more important", "fox", boosts, []memory{
			{"a", "fox", 40, 900 * day, 0.2}, {"b", "fox", 40, 900 * day, 0.9}, {"c", "fox", 40, 899 * day, 0},
		}, "c b a"},
		{"a weight for the number steers", "fox", `"time":{"key":"at"},"number":{"key":"n","weight":1}`, []memory{
			{"new", "fox", 40, 0, 0.1}, {"important", "fox", 40, 9 * day, 0.9},
		}, "important new"},
		{"a weight for time steers", "fox", `"time":{"key":"at","weight":10}`, []memory{
			{"old", "fox", 20, 90 * day, 0}, {"new", "hen", -80, 0, 0},
		}, "new old"},
		{"an identifier beats a nearer look-alike", "refund in tck-40417", boosts, []memory{
			{"other", "refund in TCK-40418", 40, 0, 1}, {"asked", "TCK-40417 is a login fault", 45, 90 * day, 0},
		}, "asked other"},
		{"a correction comes first", "Where does Alice live?", boosts, []memory{
			{"old", "Alice lives in Berlin", 35, 400 * day, 1}, {"new", "Alice moved to Lisbon", 45, 399 * day, 0},
		}, "new old"},
		{"but not with no weight for time", "Where does Alice live?", `"time":{"key":"at","weight":0}`, []memory{
			{"old", "Alice lives in Berlin", 35, 400 * day, 1}, {"new", "Alice moved to Lisbon", 45, 399 * day, 0},
		}, "old new"},
		{"a change may be further from the old fact", "Alice", boosts, []memory{
			{"old", "Alice is in Berlin", 10, 9 * day, 0}, {"new", "Alice moved", -30, 0, 0},
		}, "new old"},
		{"but then it must be the nearest to it", "Alice", boosts, []memory{
			{"old", "Alice is in Berlin", 10, 9 * day, 0}, {"new", "Alice moved", -30, 0, 0},
			{"nearer", "Tea", 45, 20 * day, 0}, {"far", "Rain", 100, 30 * day, 0},
		}, "old new nearer far"},
		{"a change for someone else is no correction", "Where does Alice live?", boosts, []memory{
			{"old", "Alice lives in Berlin", 35, 400 * day, 1}, {"new", "Bob now lives in Lisbon", 36, 0, 0},
		}, "old new"},
		{"nor is a change to another kind", "the adult dose", boosts, []memory{
			{"adult", "adult dose: 500 mg", 35, 9 * day, 0}, {"child", "child dose: now 125 mg", 40, 0, 0},
		}, "adult child"},
		{"the answer after a matching question gains", "pets", boosts, []memory{
			{"question", "Any pets?", 40, day + time.Second, 0}, {"answer", "Two cats", -60, day, 0},
			{"apart", "A zoo", -55, 2 * day, 0},
		}, "question answer apart"},
		{"the least cosine applies before the cut", "fox", `"min_cosine":0.5,"top_k":1`, []memory{
			{"far", "fox", 61, 0, 0}, {"near", "hen", 59, 0, 0},
		}, "near"},
	} {
		t.Run(c.name, func(t *testing.T) {
			var got []string
			members := fmt.Sprintf(`"query":%q,"query_vector":[1,0],%s`, c.query, c.options)
			for _, hit := range newAPIWith(t, c.memories...).recalled(members) {
				got = append(got, hit.ID)
			}
			if !slices.Equal(got, strings.Fields(c.want)) {
				t.Errorf("got %v, want %s", got, c.want)
			}
		})
	}
}

func TestRecallFindsTheNewestOfManyEqualMatches(t *testing.T) {
	var reports []memory
	for i := range 200 {
		reports = append(reports, memory{fmt.Sprintf("%03d", i), "daily backlog", 40, time.Duration(900-i) * day, 0})
	}
	hits := newAPIWith(t, reports...).recalled(`"query":"backlog","query_vector":[1,0],` + boosts)
	if hits[0].ID != "199" {
		t.Errorf("%s is first", hits[0].ID)
	}
}

func TestRecallExplainsItsHits(t *testing.T) {
	a := newAPIWith(t, memory{"a", "Refunds for E5021", 60, 0, 1}, memory{"b", "Lunch", 90, 9 * day, 0})
	hit := a.recalled(`"query":"refund e5021 soon","query_vector":[1,0],` + boosts)[0]
	// The best match has all of the relevance, scaled by (1 + its cosine) / 2 and the sum of the weights.
	const scale = 0.75 / 1.03
	got := []float32{*hit.Cosine, hit.Score, hit.Why.Relevance, hit.Why.Boosts.Time, hit.Why.Boosts.Number}
	want := []float32{0.5, 0.75, scale, 0.02 * scale, 0.01 * scale}
	isNear := func(a, b float32) bool { return math.Abs(float64(a-b)) < 1e-5 }
	if !slices.EqualFunc(got, want, isNear) || !slices.Equal(hit.Why.Words, []string{"e5021", "5021", "refund"}) {
		t.Errorf("got %v and %q, want %v", got, hit.Why.Words, want)
	}
	if hits := a.recalled(`"query":"refund"`); len(hits) != 1 || hits[0].Cosine != nil || hits[0].Score != 1 {
		t.Errorf("by words alone: got %+v", hits)
	}
	if body := a.body(recall, `{"query_vector":[0,1]}`); strings.Contains(body, "why") {
		t.Errorf("unasked: got %s", body)
	}
}

func TestRecallRefusesBadRequests(t *testing.T) {
	a := newAPI(t)
	a.gives(recall, `{"query":"fox","query_vector":[1,0],`+boosts+`}`, `{"hits":[]}`)
	for body, message := range map[string]string{
		`{}`:                                                  "needs words in query, or a query_vector",
		`{"query":" "}`:                                       "needs words in query, or a query_vector",
		`{"query_vector":[]}`:                                 "0 dimensions",
		`{"query":"a","min_cosine":0}`:                        "min_cosine needs a query_vector",
		`{"query":"a","top_k":0}`:                             "top_k",
		`{"query":"a","time":{}}`:                             "time.key",
		`{"query":"a","number":{"weight":1}}`:                 "number.key",
		`{"query_vector":[1,0],"min_cosine":2}`:               "min_cosine must be from -1 to 1",
		`{"query":"a","time":{"key":"k","weight":-1}}`:        "time.weight must be from 0 to 1000",
		`{"query":"a","time":{"key":"k","half_life_days":0}}`: "half_life_days must be above 0",
		`{"query":"` + strings.Repeat("a", wire.MaxRecallBytes+1) + `"}`: "the limit is 65536",
	} {
		a.refuses(recall, body, 422, "invalid_request", message)
	}
}
