package connection

import (
	"container/list"
	"context"
	"sync"
	"time"
)

// seatsPerPlace is how many connections the lobby holds for each place in the table.
const seatsPerPlace = 5

// A lobby holds new connections until their clients have sent something whole. There one costs only a small
// goroutine, so the lobby can be large, and those that stay silent are in nobody's way.
type lobby struct {
	config Config
	// seats has an element for each connection that is held.
	seats chan struct{}
	// ready passes connections on, in the order in which their clients spoke.
	ready chan socket

	// mu guards the fields below. No other lock is taken under it.
	mu sync.Mutex
	// silent has a guest for each connection that is not ready, oldest first.
	silent list.List
	grace  arrivalGrace
}

type guest struct {
	socket
	arrived time.Duration
}

func newLobby(config Config, places int) *lobby {
	seats := min(seatsPerPlace*places, maxOpenFiles()/4)
	return &lobby{config: config, seats: make(chan struct{}, seats), ready: make(chan socket)}
}

// add waits for a seat. The connection is closed if the context ends before it has been passed on.
func (l *lobby) add(ctx context.Context, s socket) {
	if !l.takeSeat(ctx) {
		_ = s.Close()
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	go l.hold(ctx, s, l.silent.PushBack(guest{s, now()}))
}

func (l *lobby) takeSeat(ctx context.Context) bool {
	for {
		if len(l.seats) == cap(l.seats) {
			l.closeOldest()
		}
		select {
		case l.seats <- struct{}{}:
			return true
		case <-time.After(minWait):
		case <-ctx.Done():
			return false
		}
	}
}

// closeOldest closes the connection that has been silent longest, if its grace is over.
func (l *lobby) closeOldest() {
	l.mu.Lock()
	defer l.mu.Unlock()
	entry, at := l.silent.Front(), now()
	if entry == nil {
		return
	}
	oldest := entry.Value.(guest)
	if at-oldest.arrived < l.grace.current(at) || oldest.hasOpening(l.config.TLS != nil) {
		return
	}
	l.silent.Remove(entry)
	l.grace.noteSilence(at)
	l.config.OnEvict(stateNew)
	oldest.interrupt()
}

func (l *lobby) hold(ctx context.Context, s socket, entry *list.Element) {
	defer func() { <-l.seats }()
	err := s.awaitOpening(l.config.TLS != nil)
	l.mu.Lock()
	l.silent.Remove(entry)
	if err == nil {
		l.grace.noteSpeech()
	}
	l.mu.Unlock()
	if err == nil {
		select {
		case l.ready <- s:
			return
		case <-ctx.Done():
		}
	}
	_ = s.Close()
}

// close ends the wait of every silent connection.
func (l *lobby) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for entry := l.silent.Front(); entry != nil; entry = entry.Next() {
		entry.Value.(guest).interrupt()
	}
}
