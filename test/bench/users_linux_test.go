package bench

import (
	"fmt"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
)

const memoriesPerUser, crewsOwnMemories = 10, 100

func userDigest(user int) string { return record.UserDigest(fmt.Sprint("user-", user)) }

// loadUsers saves the crew's own memories, and then each user's in turn, so that one user's lie far apart.
func (s server) loadUsers(tenant string, users int) {
	const layout = `{"id":%q,"text":%q,"metadata":{"_warm_id":%[1]q,%[3]s,"crew_scope":"/crew/support",` +
		`"crew_s_1":true,"crew_private":false,"crew_importance":0.5,"crew_created_at":%[4]q,` +
		`"crew_last_accessed":%[4]q},"vector":%[5]s},`
	p, total := newProse(0), crewsOwnMemories+users*memoriesPerUser
	body := []byte{'['}
	for i := 0; i < total && !s.b.Failed(); i++ {
		owner := `"_warm_collection":""`
		if i >= crewsOwnMemories {
			owner = fmt.Sprintf(`"warm_user":%q,"warm_user_collection":""`, userDigest(i%users))
		}
		at := time.Unix(int64(1.7e9+i), 0).UTC().Format("2006-01-02T15:04:05")
		body = fmt.Appendf(body, layout, documentID(i), p.words(8, 30, nil), owner, at, s.vectors[i%len(s.vectors)])
		if i%256 == 255 || i == total-1 {
			body[len(body)-1] = ']'
			s.call(tenant, putBatch, body)
			body = body[:1]
		}
	}
}

// BenchmarkUsers compares one end user's recall among 50,000 users with the same among 50, which is a thousandth of
// the records. The request is the Python package's.
func BenchmarkUsers(b *testing.B) {
	const few, many, calls = 50, 50_000, 1000
	const request = `{"query":%q,"query_vector":%s,"top_k":10,"explain":true,` +
		`"time":{"key":"crew_created_at"},"number":{"key":"crew_importance"},"filter":{"$and":[` +
		`{"$or":[{"warm_user":%q,"warm_user_collection":""},{"_warm_collection":""}]},` +
		`{"crew_scope":{"$exists":true}},{"crew_s_1":true},{"crew_private":false},` +
		`{"crew_no_vector":{"$exists":false}}]}}`
	s := start(b, 384)
	s.loadUsers("few", few)
	s.loadUsers("many", many)
	recall := func(tenant string, users int) func(int) float64 {
		return func(i int) float64 {
			body := fmt.Appendf(nil, request,
				newProse(i).words(5, 15, nil), s.vectors[i%len(s.vectors)], userDigest(i*7919%users))
			return s.timed(tenant, "POST /api/v1/recall", body, `"crew_scope"`)
		}
	}
	compare(b, "recall", calls, recall("few", few), recall("many", many))
}
