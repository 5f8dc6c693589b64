package model

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"pgregory.net/rapid"
)

// A generator makes the parts of requests.
// It often reuses stored ids and values, or few filters would hit an edge case.
type generator struct {
	intN   func(n int) int
	stored []document
}

// intN returns a number in [0, n). It is nearly uniform, where rapid's own ranges favour their first few values.
func intN(t *rapid.T, n int) int { return int(rapid.Uint32().Draw(t, "choice") % uint32(n)) }

func (s step) intN(n int) int { return intN(s.T, n) }

// generate makes many choices in one rapid draw, which keeps the log of a failure short.
func generate[V any](s step, part func(generator) V) V {
	return rapid.Custom(func(t *rapid.T) func() V {
		made := part(generator{func(n int) int { return intN(t, n) }, s.documents})
		return func() V { return made }
	}).Draw(s.T, "part")()
}

// seeded makes many choices from one number, since rapid could not shrink so many draws in time.
func (s step) seeded() generator {
	// The count of requests keeps steps apart, as rapid often draws the same few small numbers.
	source := rand.NewPCG(rapid.Uint64().Draw(s.T, "seed"), uint64(s.requests))
	return generator{rand.New(source).IntN, s.documents}
}

func pick[T any](g generator, choices ...T) T { return choices[g.intN(len(choices))] }

func times[T any](n int, one func() T) []T {
	items := make([]T, n)
	for i := range items {
		items[i] = one()
	}
	return items
}

func upTo[T any](g generator, most int, one func() T) []T { return times(g.intN(most+1), one) }

func distinct(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }

var (
	numbers = strings.Fields(`0 -0 0.0 -0.0 1 1.0 1e0 10E-1 -1 -1.0 2 10 12 -10 -12 -1.2 -1.25 0.1 0.10000000000000001
		0.05 1e-7 5e-324 100 1e2 9007199254740992 9007199254740993 9007199254740993.0 -9007199254740993
		1e23 100000000000000000000000 99999999999999991611392 1.7976931348623157e308`)
	timestamps = []string{
		`"2026-03-01"`, `"2026-03-01T00:00"`, `"2026-03-01 00:00:00"`, `"2026-03-01T00:00:00.000Z"`,
		`"2026-03-01T05:30+05:30"`, `"2026-02-28T19:00:00-0500"`, `"2026-03-01T01:00:00+02"`, `"2026-02-28 23:30Z"`,
		`"2026-03-01T00:00:00.000000001"`, `"2026-03-01T00:00:00.5+00:00"`,
		`"1969-12-31T23:59:59.9Z"`, `"0001-01-01"`, `"9999-12-31T23:59:59-01:00"`,
	}
	texts = []string{
		`""`, `"a"`, `"a\u0000"`, `"ab"`, `"B"`, `"1"`, `"true"`, `"[1]"`, `"<é>"`, `"～"`, `"😀"`,
		`"2026"`, `"2026-03"`, `"2026-02-30"`, `"2026-03-01T"`, `"2026-03-01T25:00"`, `"2026-03-01Z"`,
		`"2026-03-01T1:02:03"`, `"2026-03-01  10:00:00"`,
	}
	containers = strings.Fields(`[] {} [1] [1.0] [[1]] [1,1,1e0] [1,"a"] ["a",1] [null,[]]
		{"x":1,"y":[2.0]} {"y":[2e0],"x":1} {"x":1} [{"x":1}]
		[true] [null] [[1e0]] [true,"a"] [1,"1"] [1,"1.0"] {"x":true,"y":[2]} {"x":1.5}
		[0,1e23] [false,99999999999999991611392] [-0.0,100000000000000000000000]`)
	operators = strings.Fields("$eq $ne $equiv $equiv $in $nin $exists $gt $gte $lt $lte")
)

// The few values of "shared" and "tags" have many rows each, and those of "unique" one or two.
// The other keys have values of every kind.
var keys = []string{"mixed", "unique", "shared", "tags", "a.b"}

func (g generator) key() string { return keys[g.intN(len(keys)+2)%len(keys)] }

func (g generator) value(key string) string {
	switch {
	case key == "shared":
		return pick(g, `"a"`, `"a"`, `"a"`, `1`, `1.0`, `["a"]`)
	case key == "tags":
		tags := upTo(g, 3, func() string { return pick(g, `"a"`, `"a"`, `"b"`, g.scalar()) })
		return "[" + strings.Join(tags, ",") + "]"
	case key == "unique":
		return g.unique()
	case g.intN(3) == 0:
		return pick(g, containers...)
	}
	return g.scalar()
}

func (g generator) scalar() string {
	if g.intN(10) == 0 {
		return pick(g, "null", "true", "false")
	}
	return g.ordered()
}

func (g generator) ordered() string { return pick(g, pick(g, numbers, timestamps, texts)...) }

func (g generator) unique() string {
	n := g.intN(400) - 200
	at := time.Date(2026, 3, 1, n, 0, 0, 0, time.UTC).In(time.FixedZone("", 3600*(g.intN(25)-12)))
	quotedTime := at.Format(`"` + time.RFC3339 + `"`)
	return pick(g, fmt.Sprint(n), fmt.Sprintf("%de-1", n*5), quotedTime, fmt.Sprintf(`"%d"`, 2026+n))
}

// path has pieces that sort on either side of a slash.
func (g generator) path(mostPieces int) string {
	piece := func() string { return pick(g, "/", "/", "/a", "/a", "/a", "a", "b", "-", "記") }
	return strings.Join(upTo(g, mostPieces, piece), "")
}

func (g generator) metadata(members int) (m metadata) {
	for range members {
		if key := g.key(); m.index(key) < 0 {
			m = append(m, newMember(key, raw(g.value(key))))
		}
	}
	return m
}

func (g generator) newID() string {
	return pick(g, "d", "a/b~", "記 %") + fmt.Sprint(g.intN(maxDocuments/4))
}

func (g generator) id() string {
	if len(g.stored) > 0 && g.intN(3) > 0 {
		return pick(g, g.stored...).ID
	}
	return g.newID()
}

func (g generator) ids() []string { return upTo(g, pick(g, 3, 12, 60), g.id) }

func (g generator) vector() []float64 {
	return times(dimension, func() float64 { return pick(g, 0, 0, 1, -1, 2, 0.25) })
}

func (g generator) document() document {
	members := append(g.metadata(g.intN(16)), g.boostMembers()...)
	members = append(members, newMember("path", raw(encode(g.path(7)))))
	return document{ID: g.id(), Text: g.text(), Metadata: members, Vector: g.vector()}
}

func (g generator) documents() []document { return times(1+g.intN(8), g.document) }

func (g generator) selection() (s selection) {
	if g.intN(6) > 0 {
		s.Filter = raw(encode(g.filter(2)))
	}
	if g.intN(4) == 0 {
		s.IDs = g.ids()
	}
	return s
}

func (g generator) filter(depth int) object {
	filter := object{}
	for range pick(g, 1, 1, 1, 1, 1, 2, 2, 0) {
		switch key := g.key(); {
		case depth == 0 || g.intN(4) > 0:
			filter[key] = g.term(key)
		case g.intN(3) == 0:
			filter["$not"] = g.filter(depth - 1)
		default:
			filter[pick(g, "$or", "$and")] = upTo(g, 3, func() object { return g.filter(depth - 1) })
		}
	}
	return filter
}

func (g generator) term(key string) any {
	if g.intN(5) == 0 {
		return g.operand(key, "")
	}
	term := object{}
	for range pick(g, 1, 1, 2) {
		switch operator := pick(g, operators...); operator {
		case "$eq", "$ne", "$equiv":
			term[operator] = g.operand(key, "")
		case "$in", "$nin":
			term[operator] = upTo(g, 4, func() raw { return g.operand(key, "[{") })
		case "$exists":
			term[operator] = pick(g, true, false)
		default:
			term[operator] = g.operand(key, "[{ntf")
		}
	}
	return term
}

// operand returns JSON that does not begin with one of the characters in refused.
func (g generator) operand(key, refused string) raw {
	operand := raw(g.value(pick(g, key, "mixed")))
	if len(g.stored) > 0 && g.intN(2) == 0 {
		operand = pick(g, g.stored...).Metadata.get(key).source
	}
	if operand == "" || strings.ContainsAny(string(operand[:1]), refused) {
		return raw(g.ordered())
	}
	return operand
}
