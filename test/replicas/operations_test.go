package replicas

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"

	"github.com/anishathalye/porcupine"

	"crewmemory.dev/warm-operator/test/enginetest"
)

// There are few documents, so that operations collide.
const slots, teams = 6, 3

// A version is what a document holds. Each write has a stamp of its own, and 0 means that there is no document.
type version struct{ stamp, team, mark int }

// A state is the tenant's documents, or else the number of one note.
type state struct {
	documents [slots]version
	note      int64
}

// An operation is a request, and the rule for it.
type operation struct {
	kind, route, body string
	isWrite           bool
	// note names the note that it is about, if any. Each note's history is checked by itself.
	note string
	// outcome reduces a reply to what the rule speaks of.
	outcome func(enginetest.Reply) any
	// rule reports whether a tenant in this state could give this outcome, and changes the state.
	rule func(s *state, outcome any) bool
}

var model = porcupine.Model{
	Init: func() any { return state{} },
	Step: func(before, input, output any) (bool, any) {
		s := before.(state)
		isPossible := input.(*operation).rule(&s, output)
		return isPossible, s
	},
	Partition: func(history []porcupine.Operation) (parts [][]porcupine.Operation) {
		byNote := map[string][]porcupine.Operation{}
		for _, done := range history {
			note := done.Input.(*operation).note
			byNote[note] = append(byNote[note], done)
		}
		for _, part := range byNote {
			parts = append(parts, part)
		}
		return parts
	},
	DescribeOperation: func(input, output any) string {
		return fmt.Sprintf("%s %s: %v", input.(*operation).route, input.(*operation).body, output)
	},
}

// New notes come up as the stamps rise, slowly enough for several clients to save each.
const stampsPerNote = 40

func draw(random *rand.Rand, stamp int) *operation {
	order, team := random.Perm(slots), random.IntN(teams)
	fresh, note := version{stamp: stamp, team: random.IntN(teams)}, stamp/stampsPerNote+random.IntN(2)
	choices := []*operation{
		put(order[0], fresh), putAll(order[:3], fresh),
		move(order[0], order[1], fresh), putIf(order[0], team, order[1], fresh),
		remove(order[0]), removeTeam(team), markTeam(team, stamp),
		listAll(), fetchAll(), nearestOf(team), searchFor(team), countOf(team),
		saveNote(note), findNote(note), findNote(random.IntN(note + 1)),
	}
	return choices[random.IntN(len(choices))]
}

func (v version) json(slot int) string {
	return fmt.Sprintf(`{"id": "%d", "text": %q, "metadata": {"stamp": %d, "team": %d}, "vector": [1, %d]}`,
		slot, v.text(), v.stamp, v.team, v.slope())
}

func (v version) text() string { return fmt.Sprintf("team%d stamp%d", v.team, v.stamp) }

func (v version) slope() int { return v.stamp % 10 }

// effect is a write's outcome.
type effect struct{ status, added, deleted, patched int }

func writing(kind, route, body string, apply func(documents *[slots]version) effect) *operation {
	return &operation{
		kind: kind, route: route, body: body, isWrite: true,
		outcome: func(reply enginetest.Reply) any {
			got := read(reply.Body)
			return effect{reply.Status, got.Added, got.Deleted, got.Patched}
		},
		rule: func(s *state, outcome any) bool { return apply(&s.documents) == outcome },
	}
}

func put(slot int, v version) *operation {
	return writing("put", putOne, v.json(slot), func(documents *[slots]version) effect {
		documents[slot] = v
		return effect{status: http.StatusOK, added: 1}
	})
}

func putAll(chosen []int, v version) *operation {
	var sent []string
	for _, slot := range chosen {
		sent = append(sent, v.json(slot))
	}
	return writing("batch", putBatch, "["+strings.Join(sent, ",")+"]", func(documents *[slots]version) effect {
		for _, slot := range chosen {
			documents[slot] = v
		}
		return effect{status: http.StatusOK, added: len(chosen)}
	})
}

func move(from, to int, v version) *operation {
	body := fmt.Sprintf(`{"delete": {"document_ids": ["%d"]}, "put": [%s]}`, from, v.json(to))
	return writing("delete and put", write, body, func(documents *[slots]version) effect {
		deleted := min(1, documents[from].stamp)
		documents[from], documents[to] = version{}, v
		return effect{status: http.StatusOK, added: 1, deleted: deleted}
	})
}

func putIf(required, team, slot int, v version) *operation {
	body := fmt.Sprintf(`{"require_ids": ["%d"], "require_filter": {"team": {"$ne": %d}}, "put": [%s]}`,
		required, team, v.json(slot))
	return writing("conditional put", write, body, func(documents *[slots]version) effect {
		if documents[required].stamp == 0 || documents[required].team == team {
			return effect{status: http.StatusConflict}
		}
		documents[slot] = v
		return effect{status: http.StatusOK, added: 1}
	})
}

func remove(slot int) *operation {
	return writing("delete", fmt.Sprint(deleteOne, slot), "", func(documents *[slots]version) effect {
		if documents[slot].stamp == 0 {
			return effect{status: http.StatusNotFound}
		}
		documents[slot] = version{}
		return effect{status: http.StatusOK}
	})
}

// eachOf visits a team's documents, and counts them.
func eachOf(documents *[slots]version, team int, visit func(*version)) (members int) {
	for slot := range documents {
		if v := &documents[slot]; v.stamp != 0 && v.team == team {
			visit(v)
			members++
		}
	}
	return members
}

func removeTeam(team int) *operation {
	body := fmt.Sprintf(`{"filter": {"team": %d}}`, team)
	return writing("delete by filter", deleteMany, body, func(documents *[slots]version) effect {
		return effect{status: http.StatusOK, deleted: eachOf(documents, team, func(v *version) { *v = version{} })}
	})
}

func markTeam(team, mark int) *operation {
	body := fmt.Sprintf(`{"filter": {"team": %d}, "set": {"mark": %d}}`, team, mark)
	return writing("patch", patch, body, func(documents *[slots]version) effect {
		return effect{status: http.StatusOK, patched: eachOf(documents, team, func(v *version) { v.mark = mark })}
	})
}

const everyTeam = -1

// reading is for a request that returns a team's documents. Each must be whole: its text, and what hasVector
// looks at, must be of the same write as its metadata.
func reading(kind, route, body string, team int, hasVector func(d document, slope float64) bool) *operation {
	return &operation{
		kind: kind, route: route, body: body,
		outcome: func(reply enginetest.Reply) any {
			var seen [slots]version
			got := read(reply.Body)
			for _, d := range slices.Concat(got.Documents, got.Matches, got.Hits) {
				slot, v := d.ID[0]-'0', version{d.Metadata["stamp"], d.Metadata["team"], d.Metadata["mark"]}
				if d.Text != v.text() || !hasVector(d, float64(v.slope())) || seen[slot].stamp != 0 {
					return string(reply.Body)
				}
				seen[slot] = v
			}
			if reply.Status != http.StatusOK {
				return string(reply.Body)
			}
			return seen
		},
		rule: func(s *state, outcome any) bool {
			want := s.documents
			for slot, v := range want {
				if team != everyTeam && v.team != team {
					want[slot] = version{}
				}
			}
			return outcome == want
		},
	}
}

func returnsVector(d document, slope float64) bool {
	return slices.Equal(d.Vector, []float64{1, slope})
}

func listAll() *operation {
	return reading("list", list, `{"include": ["text", "vector"]}`, everyTeam, returnsVector)
}

func fetchAll() *operation {
	return reading("fetch", fetch, `{"document_ids": ["0", "1", "2", "3", "4", "5"]}`, everyTeam, returnsVector)
}

func nearestOf(team int) *operation {
	body := fmt.Sprintf(`{"query_vector": [1, 0], "top_k": %d, "filter": {"team": %d}}`, slots, team)
	return reading("vector search", query, body, team, func(d document, slope float64) bool {
		return math.Abs(d.Score-1/math.Hypot(1, slope)) < 1e-5
	})
}

func searchFor(team int) *operation {
	body := fmt.Sprintf(`{"query": "team%d", "top_k": %d, "include": ["text", "metadata"]}`, team, slots)
	return reading("keyword search", search, body, team, func(document, float64) bool { return true })
}

func countOf(team int) *operation {
	return &operation{
		kind: "count", route: count, body: fmt.Sprintf(`{"filter": {"team": %d}}`, team),
		outcome: func(reply enginetest.Reply) any { return string(reply.Body) },
		rule: func(s *state, outcome any) bool {
			return outcome == fmt.Sprintf(`{"count":%d}`, eachOf(&s.documents, team, func(*version) {}))
		},
	}
}

// numberInReply is that of the one note in a tool's reply, or 0 if there is none.
func numberInReply(reply enginetest.Reply) any {
	got := read(reply.Body)
	numbers := append(got.noteNumbers(), 0)
	if reply.Status != http.StatusOK || got.Result.IsError || len(numbers) > 2 {
		return string(reply.Body)
	}
	return numbers[0]
}

func saveNote(n int) *operation {
	name := fmt.Sprint("note", n)
	return &operation{
		kind: "save a note", route: callTool, body: saveCall(name), isWrite: true, note: name, outcome: numberInReply,
		rule: func(s *state, outcome any) bool {
			number, _ := outcome.(int64)
			if s.note == 0 {
				s.note = number
			}
			return number != 0 && number == s.note
		},
	}
}

func findNote(n int) *operation {
	name := fmt.Sprint("note", n)
	return &operation{
		kind: "find a note", route: callTool, body: toolCall("search", `{"query": "`+name+`"}`),
		note: name, outcome: numberInReply,
		rule: func(s *state, outcome any) bool { return outcome == s.note },
	}
}
