package model

import (
	"strings"
	"time"
)

// The keys that most recalls boost by.
const timeKey, numberKey = "at", "importance"

// vocabulary is for both texts and queries. Each line is for one of the rules for words.
var vocabulary = strings.Split(strings.Join([]string{
	"red,green,blue,report",
	"café,CAFÉ,ｃａｆｅ",
	"deploy,deploys,deployed,deploying,plan,Plans",
	"TCK-40417,tck-40417,INC-40417,40417,E40417,v2.4.1,2.4.1,max_size,e-mail,42,ticket 42,#42,TCK-40417-login",
	"Robert Williams,William Roberts,robert williams,Williams",
	"東京,北京,東京都,京",
	"the,The,thé,what is,it,IT",
	"now,moved,correction",
}, ","), ",")

// started is what stored times are relative to, so that a seed gives the same ages on any day.
var started = time.Now().Truncate(time.Second)

func (g generator) phrase(most int) string {
	another := func() string { return pick(g, " ", " ", " ", " ", ", ", ". ") + pick(g, vocabulary...) }
	return pick(g, vocabulary...) + strings.Join(upTo(g, most-1, another), "")
}

// text is often a daily report, so that more texts match about equally than a recall has candidates.
func (g generator) text() string {
	text := pick(g, "", "daily report", "daily report "+g.phrase(1), g.phrase(2), g.phrase(3), g.phrase(6))
	return text + pick(g, "", "", " moved", " \x00\n", " <記憶>\u2028")
}

// moment is in one of a few episodes, and often just at a bound of the rules for context and corrections.
func (g generator) moment() string {
	const day = 24 * time.Hour
	episode := started.Add(pick(g, 2*day, -time.Hour, -3*day, -40*day, -400*day))
	at := episode.Add(pick(g, 0, time.Millisecond, 2*time.Millisecond, time.Minute, 5*time.Minute, 11*time.Minute))
	return at.In(time.FixedZone("", pick(g, 0, 7200))).Format(`"` + time.RFC3339Nano + `"`)
}

func (g generator) importance() string {
	return pick(g, "0", "0.25", "0.5", "0.5", "1", "7", "-1", `"1"`)
}

// boostMembers mostly has both keys.
func (g generator) boostMembers() (m metadata) {
	if g.intN(12) > 0 {
		at := g.moment()
		if g.intN(12) == 0 {
			at = pick(g, "null", "1772323200", "["+at+"]", `"unknown"`, `""`)
		}
		m = append(m, newMember(timeKey, raw(at)))
	}
	if g.intN(6) > 0 {
		m = append(m, newMember(numberKey, raw(g.importance())))
	}
	return m
}

// search often selects every document, as a random filter seldom leaves many.
func (g generator) search() recallRequest {
	r := recallRequest{TopK: pick(g, 0, 0, 1, 3, 20, 20, 40, 100)}
	r.Query = pick(g, "daily", "the daily reports", g.phrase(1), g.phrase(2), g.phrase(3), g.phrase(5))
	if g.intN(2) == 0 {
		r.selection = g.selection()
	}
	return r
}

func (g generator) recall() recallRequest {
	r := g.search()
	r.Explain = g.intN(5) > 0
	if g.intN(3) > 0 {
		r.Query = pick(g, r.Query, r.Query, r.Query, r.Query, "", "?")
		r.Vector = times(dimension, func() float64 { return float64(g.intN(1<<24))/(1<<23) - 1 })
		if g.intN(30) == 0 {
			clear(r.Vector)
		}
		r.MinCosine = pick(g, nil, nil, nil, nil, new(-0.2), new(0.5), new(0.9))
	}
	weight := func() *float64 { return pick(g, nil, nil, nil, new(0.0), new(0.125), new(0.5), new(5.0)) }
	if g.intN(4) > 0 {
		r.Time = boost{pick(g, timeKey, timeKey, timeKey, g.key()), weight(), pick(g, 0, 0, 2.5, 365)}
	}
	if g.intN(2) > 0 {
		r.Number = boost{Key: pick(g, numberKey, numberKey, g.key()), Weight: weight()}
	}
	return r
}
