package model

import (
	"maps"
	"slices"
	"time"
)

// A fate says whether the engine may still have a state that is not live.
type fate int

const (
	kept fate = iota
	erased
	// either is for a state that a merge connects with an erased record. The engine may err on the side of erasing.
	// Once such a state is not live, an export settles its fate.
	either
)

// A state is what a document held at one time. Each has its own text. Nil stands for a document that is absent.
type state struct {
	text, user string
	isMemory   bool
	// from holds the states whose text may have gone into this one.
	from []*state
	fate fate
}

// ancestors includes the state itself.
func (s *state) ancestors(found map[*state]bool) map[*state]bool {
	if !found[s] {
		found[s] = true
		for _, source := range s.from {
			source.ancestors(found)
		}
	}
	return found
}

// A lineage is one document through all its changes, until it is deleted on purpose.
type lineage struct {
	id      string
	current *state
	states  []*state
	// merges holds the lineages with which it has been in a merge, on either side.
	merges   []*lineage
	hasEnded bool
	isUnused bool
	// isMergedAway means that the latest write to it has merged it into others.
	isMergedAway bool
}

func (l *lineage) connected(found map[*lineage]bool) map[*lineage]bool {
	if !found[l] {
		found[l] = true
		for _, other := range l.merges {
			other.connected(found)
		}
	}
	return found
}

type revision struct {
	*lineage
	before, after *state
}

type pastWrite struct {
	run string
	// sent is no later than the write, and later than the one before it.
	sent      time.Time
	revisions []revision
}

type historyModel struct {
	byID     map[string]*lineage
	lineages []*lineage
	writes   []*pastWrite
	// runs is oldest first, and userOf has their users.
	runs         []string
	userOf       map[string]string
	keepsHistory bool
}

func (m *historyModel) live() (lineages []*lineage) {
	for _, id := range slices.Sorted(maps.Keys(m.byID)) {
		if l := m.byID[id]; l.current != nil {
			lineages = append(lineages, l)
		}
	}
	return lineages
}

func (m *historyModel) lineageOf(id string) *lineage {
	if m.byID[id] == nil {
		m.byID[id] = &lineage{id: id}
		m.lineages = append(m.lineages, m.byID[id])
	}
	return m.byID[id]
}

func (m *historyModel) record(w *pastWrite, user string) {
	m.writes = append(m.writes, w)
	if w.run != "" && !slices.Contains(m.runs, w.run) {
		m.runs = append(m.runs, w.run)
		m.userOf[w.run] = user
	}
}

func (m *historyModel) revise(w *pastWrite, l *lineage, after *state) {
	w.revisions = append(w.revisions, revision{l, l.current, after})
	if l.current != nil && !m.keepsHistory {
		l.current.fate = erased
	}
	l.current, l.isMergedAway = after, false
	if after != nil && !slices.Contains(l.states, after) {
		l.states = append(l.states, after)
	}
}

// merge is a write that keeps what it supersedes. What it removes has gone into all that it puts.
func (m *historyModel) merge(w *pastWrite, removed []*lineage, puts map[string]*state) {
	for _, id := range slices.Sorted(maps.Keys(puts)) {
		l, after := m.lineageOf(id), puts[id]
		if l.current != nil {
			after.from = append(after.from, l.current)
		}
		for _, source := range removed {
			after.from = append(after.from, source.current)
			l.merges, source.merges = append(l.merges, source), append(source.merges, l)
		}
		m.revise(w, l, after)
	}
	for _, l := range removed {
		m.revise(w, l, nil)
		l.isMergedAway = len(puts) > 0
	}
}

// eraseHistory erases what a lineage has held, what went into that, and what that went into.
func (m *historyModel) eraseHistory(l *lineage) {
	sources := map[*state]bool{}
	for _, s := range l.states {
		if s.fate == kept {
			s.ancestors(sources)
		}
		sources[s] = true
	}
	for other := range l.connected(map[*lineage]bool{}) {
		for _, s := range other.states {
			ancestors := s.ancestors(map[*state]bool{})
			isSource := func(own *state) bool { return ancestors[own] && own.fate == kept }
			holdsItsText := slices.ContainsFunc(l.states, isSource)
			switch {
			case other == l:
			case s != other.current && (sources[s] || holdsItsText):
				s.fate = erased
			case s.fate == kept:
				s.fate = either
			}
		}
	}
	for _, s := range l.states {
		s.fate = erased
	}
}

func (m *historyModel) overwrite(w *pastWrite, id string, after *state) {
	l := m.lineageOf(id)
	if l.current != nil {
		m.eraseHistory(l)
	}
	m.revise(w, l, after)
}

func (m *historyModel) delete(id string) {
	if l := m.byID[id]; l != nil {
		m.eraseHistory(l)
		l.current, l.hasEnded = nil, true
		delete(m.byID, id)
	}
}

// deleteUser also erases the history of a document that was the user's, but has gone or is now someone else's.
func (m *historyModel) deleteUser(user string) {
	isUsers := func(s *state) bool { return s.user == user && s.fate == kept }
	selected := slices.DeleteFunc(slices.Clone(m.lineages), func(l *lineage) bool {
		return (l.current == nil || l.current.user != user) && !slices.ContainsFunc(l.states, isUsers)
	})
	for _, l := range selected {
		if l.current == nil || l.current.user == user {
			m.delete(l.id)
		} else {
			m.eraseHistory(l)
			l.current.fate = either
		}
	}
}

func (m *historyModel) dropHistory() {
	for _, l := range m.lineages {
		for _, s := range l.states {
			if s != l.current {
				s.fate = erased
			}
		}
	}
}

// A netChange is what some writes did to one lineage, taken together.
type netChange struct {
	revision
	// isInterrupted means that another write came between two of them.
	isInterrupted bool
}

func netChanges(writes []*pastWrite) (changes []netChange) {
	for _, w := range writes {
		for _, r := range w.revisions {
			i := slices.IndexFunc(changes, func(c netChange) bool { return c.lineage == r.lineage })
			if i < 0 {
				changes = append(changes, netChange{revision: r})
				continue
			}
			changes[i].isInterrupted = changes[i].isInterrupted || changes[i].after != r.before
			changes[i].after = r.after
		}
	}
	return changes
}

func (m *historyModel) writesOf(run string) []*pastWrite {
	return slices.DeleteFunc(slices.Clone(m.writes), func(w *pastWrite) bool { return w.run != run })
}

type counts struct{ Added, Changed, Removed int }

func (c *counts) add(before, after *state) {
	switch {
	case before == after:
	case before == nil:
		c.Added++
	case after == nil:
		c.Removed++
	default:
		c.Changed++
	}
}

// planRevert returns what a revert does, and why it leaves the rest.
func planRevert(writes []*pastWrite, force bool) (steps []revision, skipped map[string]string) {
	skipped = map[string]string{}
	for _, c := range netChanges(writes) {
		switch wanted := c.before; {
		case c.hasEnded:
		case wanted == nil && c.after != nil && c.isMergedAway && !force:
			skipped[c.id] = "changed_later"
		case c.current == wanted:
		case (c.current != c.after || c.isInterrupted) && !force:
			skipped[c.id] = "changed_later"
		case wanted != nil && wanted.fate == erased:
			skipped[c.id] = "not_kept"
		default:
			steps = append(steps, revision{c.lineage, c.current, wanted})
		}
	}
	return steps, skipped
}
