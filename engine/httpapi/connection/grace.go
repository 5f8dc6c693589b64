package connection

import "time"

// arrivalGrace is how long a new connection may keep the server waiting while others need its place. Nothing tells
// a slow client from one that will never speak, except how the others have turned out. So the grace is long while
// clients speak, and shrinks while they do not. A flood then drains fast.
type arrivalGrace struct {
	// suspicion rises with each silent connection, and falls with each that speaks.
	suspicion   int
	lastSilence time.Duration
}

const (
	// silenceWeight is how many connections that speak make up for a silent one.
	silenceWeight = 4
	maxSuspicion  = 50 * silenceWeight
	// floodMemory is how long after the last silent connection a flood counts as over.
	floodMemory = 5 * time.Second
)

func (g *arrivalGrace) current(at time.Duration) time.Duration {
	if at-g.lastSilence > floodMemory {
		g.suspicion = 0
	}
	return longGrace - (longGrace-shortGrace)*time.Duration(g.suspicion)/maxSuspicion
}

func (g *arrivalGrace) noteSilence(at time.Duration) {
	g.suspicion = min(g.suspicion+silenceWeight, maxSuspicion)
	g.lastSilence = at
}

func (g *arrivalGrace) noteSpeech() { g.suspicion = max(g.suspicion-1, 0) }
