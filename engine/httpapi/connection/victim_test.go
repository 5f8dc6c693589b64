package connection

import (
	"slices"
	"testing"
	"time"
)

func TestWhichConnectionGivesWay(t *testing.T) {
	waiting := func(p phase, ownerSize int, waited time.Duration) candidate {
		return candidate{
			phase: p, groupSize: ownerSize, memberSize: ownerSize, waited: waited, waitingSince: time.Hour - waited,
		}
	}
	working := candidate{phase: serving, groupSize: 50, memberSize: 50, age: time.Minute}
	overShare := working
	overShare.isOverShare = true
	quiet, stalled := waiting(idle, 2, time.Minute), waiting(serving, 50, shortGrace)
	oneOfManyTenants := waiting(serving, 50, shortGrace)
	oneOfManyTenants.memberSize = 1
	burst := slices.Repeat([]candidate{waiting(arriving, 8, shortGrace)}, 8)
	silent := waiting(arriving, 8, longGrace)
	const none = -1
	for name, c := range map[string]struct {
		candidates []candidate
		want       int
	}{
		"a refused body first":                  {[]candidate{stalled, quiet, {phase: draining}}, 2},
		"the largest owner's":                   {[]candidate{quiet, stalled}, 1},
		"the largest key's":                     {[]candidate{quiet, oneOfManyTenants}, 1},
		"stalled before working":                {[]candidate{overShare, stalled}, 1},
		"working, if over its share":            {[]candidate{quiet, overShare}, 1},
		"not working, if within its share":      {[]candidate{working, quiet}, 1},
		"the longest idle among small owners":   {[]candidate{waiting(idle, 3, time.Second), quiet}, 1},
		"none while the largest is in grace":    {[]candidate{quiet, waiting(serving, 50, time.Millisecond)}, none},
		"not one handshake that has just begun": {[]candidate{waiting(arriving, 5, shortGrace), quiet}, 1},
		"none in a burst":                       {append([]candidate{quiet, stalled, overShare}, burst...), none},
		"a silent one in a burst":               {append([]candidate{quiet, silent}, burst...), 1},
	} {
		all := slices.Concat(c.candidates, slices.Repeat([]candidate{working}, 40))
		for i := range all {
			all[i].conn = &Conn{}
		}
		victim, found := chooseVictim(all, longGrace)
		got := slices.IndexFunc(all, func(each candidate) bool { return found && each.conn == victim.conn })
		if got != c.want {
			t.Errorf("%s: chose %d, want %d", name, got, c.want)
		}
	}
}

func TestTheGraceOfNewConnectionsShrinksOnlyDuringAFlood(t *testing.T) {
	var grace arrivalGrace
	for range 100 {
		grace.noteSilence(time.Minute)
		grace.noteSpeech()
	}
	during, after := grace.current(time.Minute), grace.current(time.Hour)
	if during > 2*shortGrace || after != longGrace {
		t.Errorf("the grace is %s during a flood, and %s after it", during, after)
	}
}
