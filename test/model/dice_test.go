package model

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"pgregory.net/rapid"
)

// dice make the parts of requests. They aim at what is stored, or few filters would meet an edge.
type dice struct {
	below  func(n int) int
	stored []document
}

// below is nearly uniform, where rapid's own ranges favour their first few values.
func below(t *rapid.T, n int) int { return int(rapid.Uint32().Draw(t, "choice") % uint32(n)) }

func (s step) below(n int) int { return below(s.T, n) }

// roll makes one draw of many choices, which keeps the log of a failure short.
func roll[V any](s step, part func(dice) V) V {
	return rapid.Custom(func(t *rapid.T) func() V {
		made := part(dice{func(n int) int { return below(t, n) }, s.documents})
		return func() V { return made }
	}).Draw(s.T, "part")()
}

func pick[T any](d dice, choices ...T) T { return choices[d.below(len(choices))] }

func times[T any](n int, one func() T) []T {
	items := make([]T, n)
	for i := range items {
		items[i] = one()
	}
	return items
}

func upTo[T any](d dice, most int, one func() T) []T { return times(d.below(most+1), one) }

func distinct(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }

var (
	numbers = strings.Fields(`0 -0 0.0 -0.0 1 1.0 1e0 10E-1 -1 -1.0 2 10 12 -10 -12 -1.2 -1.25 0.1 0.10000000000000001 0.05 1e-7 5e-324
		100 1e2 9007199254740992 9007199254740993 9007199254740993.0 -9007199254740993 1e23 100000000000000000000000
		99999999999999991611392 1.7976931348623157e308`)
	timestamps = []string{
		`"2026-03-01"`, `"2026-03-01T00:00"`, `"2026-03-01 00:00:00"`, `"2026-03-01T00:00:00.000Z"`, `"2026-03-01T05:30+05:30"`,
		`"2026-02-28T19:00:00-0500"`, `"2026-03-01T01:00:00+02"`, `"2026-02-28 23:30Z"`, `"2026-03-01T00:00:00.000000001"`,
		`"2026-03-01T00:00:00.5+00:00"`, `"1969-12-31T23:59:59.9Z"`, `"0001-01-01"`, `"9999-12-31T23:59:59-01:00"`,
	}
	texts = []string{
		`""`, `"a"`, `"a\u0000"`, `"ab"`, `"B"`, `"1"`, `"true"`, `"[1]"`, `"<é>"`, `"～"`, `"😀"`, `"2026"`, `"2026-03"`,
		`"2026-02-30"`, `"2026-03-01T"`, `"2026-03-01T25:00"`, `"2026-03-01Z"`, `"2026-03-01T1:02:03"`, `"2026-03-01  10:00:00"`,
	}
	containers = strings.Fields(`[] {} [1] [1.0] [[1]] [1,1,1e0] [1,"a"] ["a",1] [null,[]] {"x":1,"y":[2.0]} {"y":[2e0],"x":1} {"x":1} [{"x":1}]
		[true] [null] [[1e0]] [true,"a"] [1,"1"] [1,"1.0"] {"x":true,"y":[2]} {"x":1.5} [0,1e23] [false,99999999999999991611392] [-0.0,100000000000000000000000]`)
	words = strings.Fields("red green blue cyan pink gold")
)

// The few values of "shared" and "tags" have many rows each, and those of "unique" one or two.
// The other keys have values of every kind.
var keys = []string{"mixed", "unique", "shared", "tags", "a.b"}

func (d dice) key() string { return keys[d.below(len(keys)+2)%len(keys)] }

func (d dice) value(key string) string {
	switch {
	case key == "shared":
		return pick(d, `"a"`, `"a"`, `"a"`, `1`, `1.0`, `["a"]`)
	case key == "tags":
		return "[" + strings.Join(upTo(d, 3, func() string { return pick(d, `"a"`, `"a"`, `"b"`, d.scalar()) }), ",") + "]"
	case key == "unique":
		return d.unique()
	case d.below(3) == 0:
		return pick(d, containers...)
	}
	return d.scalar()
}

func (d dice) scalar() string {
	if d.below(10) == 0 {
		return pick(d, "null", "true", "false")
	}
	return d.ordered()
}

func (d dice) ordered() string { return pick(d, pick(d, numbers, timestamps, texts)...) }

func (d dice) unique() string {
	n := d.below(400) - 200
	at := time.Date(2026, 3, 1, n, 0, 0, 0, time.UTC).In(time.FixedZone("", 3600*(d.below(25)-12)))
	return pick(d, fmt.Sprint(n), fmt.Sprintf("%de-1", n*5), at.Format(`"`+time.RFC3339+`"`), fmt.Sprintf(`"%d"`, 2026+n))
}

func (d dice) metadata(members int) (m metadata) {
	for range members {
		if key := d.key(); m.index(key) < 0 {
			m = append(m, newMember(key, raw(d.value(key))))
		}
	}
	return m
}

func (d dice) newID() string {
	return pick(d, "d", "a/b~", "記 %") + fmt.Sprint(d.below(everything/4))
}

func (d dice) id() string {
	if len(d.stored) > 0 && d.below(3) > 0 {
		return pick(d, d.stored...).ID
	}
	return d.newID()
}

func (d dice) ids() []string { return upTo(d, pick(d, 3, 12, 60), d.id) }

func (d dice) word() string { return pick(d, words...) }

func (d dice) vector() []float64 {
	return times(dimension, func() float64 { return pick(d, 0, 0, 1, -1, 2, 0.25) })
}

func (d dice) document() document {
	text := strings.Join(upTo(d, 2, d.word), " ") + pick(d, "", " \x00\n", " <記憶>\u2028")
	return document{ID: d.id(), Text: text, Metadata: d.metadata(d.below(16)), Vector: d.vector()}
}

func (d dice) documents() []document { return times(1+d.below(8), d.document) }

func (d dice) selection() (s selection) {
	if d.below(6) > 0 {
		s.Filter = raw(encode(d.filter(2)))
	}
	if d.below(4) == 0 {
		s.IDs = d.ids()
	}
	return s
}

func (d dice) filter(depth int) object {
	filter := object{}
	for range pick(d, 1, 1, 1, 1, 1, 2, 2, 0) {
		switch key := d.key(); {
		case depth == 0 || d.below(4) > 0:
			filter[key] = d.term(key)
		case d.below(3) == 0:
			filter["$not"] = d.filter(depth - 1)
		default:
			filter[pick(d, "$or", "$and")] = upTo(d, 3, func() object { return d.filter(depth - 1) })
		}
	}
	return filter
}

func (d dice) term(key string) any {
	if d.below(5) == 0 {
		return d.operand(key, "")
	}
	term := object{}
	for range pick(d, 1, 1, 2) {
		switch operator := pick(d, "$eq", "$ne", "$equiv", "$equiv", "$in", "$nin", "$exists", "$gt", "$gte", "$lt", "$lte"); operator {
		case "$eq", "$ne", "$equiv":
			term[operator] = d.operand(key, "")
		case "$in", "$nin":
			term[operator] = upTo(d, 4, func() raw { return d.operand(key, "[{") })
		case "$exists":
			term[operator] = pick(d, true, false)
		default:
			term[operator] = d.operand(key, "[{ntf")
		}
	}
	return term
}

// operand returns JSON that does not begin with one of the characters in refused.
func (d dice) operand(key, refused string) raw {
	operand := raw(d.value(pick(d, key, "mixed")))
	if len(d.stored) > 0 && d.below(2) == 0 {
		operand = pick(d, d.stored...).Metadata.get(key).source
	}
	if operand == "" || strings.ContainsAny(string(operand[:1]), refused) {
		return raw(d.ordered())
	}
	return operand
}
