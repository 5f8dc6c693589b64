package model

import (
	"slices"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

// replyHit is a hit of a recall or of a keyword search.
type replyHit struct {
	ID, Text string
	Metadata raw
	Score    float64
	Cosine   *float64
	Why      *explanation
}

type explanation struct {
	Relevance float64
	Words     []string
	Boosts    boosts
}

func (r ranking) asReply(h *hit, scale float64) replyHit {
	reply := replyHit{ID: h.ID, Text: h.Text, Metadata: h.Metadata.source(), Score: h.score * scale}
	if r.Vector != nil {
		reply.Cosine = &h.cosine
	}
	if b := h.boosts; r.Explain {
		scaled := boosts{b.Context * scale, b.Time * scale, b.Number * scale, b.Update * scale}
		reply.Why = &explanation{h.relevance * scale, append([]string{}, h.words...), scaled}
	}
	return reply
}

// rank sends more requests to a larger tenant, where more of the rules apply.
func (s step) rank() {
	g := s.seeded()
	for range 1 + len(s.documents)/30 {
		s.search(g.search())
		for range 4 {
			s.recall(g.recall())
		}
	}
}

func (s step) search(request recallRequest) {
	var got struct{ Hits []replyHit }
	s.call("POST search", struct {
		recallRequest
		Include []string `json:"include"`
	}{request, []string{"text", "metadata"}}, &got)

	r := newRanking(request, s.documents, time.Time{}, &closeCalls{margin: scoreTolerance})
	want := r.bestByWords(r.topK())
	for _, h := range want {
		h.score = byWords.value(h)
	}
	s.checkHits(r, got.Hits, want, 1)
	s.reached.addSearch(r, want)
}

func (s step) recall(request recallRequest) {
	var got struct{ Hits []replyHit }
	sent := time.Now()
	s.call("POST recall", request, &got)

	// The engine read the clock during the call. However slow that was, the boost for time fell by less than this.
	drift := time.Since(sent).Hours() / 24 / request.halfLifeDays()
	r := newRanking(request, s.documents, sent, &closeCalls{margin: scoreTolerance + drift})
	want, scale := r.recall()
	s.checkHits(r, got.Hits, want, scale)
	s.reached.addRecall(r, want)
}

// checkHits expects exactly the model's hits. Only after a close call may they differ, and the test limits how often.
func (s step) checkHits(r ranking, got []replyHit, hits []*hit, scale float64) {
	want := make([]replyHit, len(hits))
	for i, h := range hits {
		want[i] = r.asReply(h, scale)
	}
	s.reached[compared]++
	if r.happened {
		s.reached[hadCloseCall]++
	}
	// An update is a difference of two scores, so its error is relative to them and not to itself.
	allowed := tolerance
	if len(want) > 0 {
		allowed += r.margin * want[0].Score
	}
	areClose := cmpopts.EquateApprox(0, allowed)
	switch {
	case cmp.Equal(want, got, areClose):
	case r.happened:
		s.reached[excused]++
		s.checkEachHit(r, got)
	default:
		s.Fatalf("hits (-model +engine):\n%s", cmp.Diff(want, got, areClose))
	}
}

// checkEachHit checks what no close call can change.
func (s step) checkEachHit(r ranking, got []replyHit) {
	rest := slices.Clone(r.selected)
	for place, reply := range got {
		i := slices.IndexFunc(rest, func(h *hit) bool { return h.ID == reply.ID })
		s.assertEqual(reply.ID+" is selected, and comes once", i >= 0, true)
		s.assertEqual("hits are in order", place == 0 || reply.Score <= got[place-1].Score, true)
		scores := cmp.Options{
			cmpopts.IgnoreFields(replyHit{}, "Score"), cmpopts.IgnoreFields(explanation{}, "Relevance", "Boosts"),
		}
		if diff := cmp.Diff(r.asReply(rest[i], 1), reply, scores, cmpopts.EquateApprox(0, tolerance)); diff != "" {
			s.Fatalf("hit (-model +engine):\n%s", diff)
		}
		rest = slices.Delete(rest, i, i+1)
	}
}
