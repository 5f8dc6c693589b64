package history

import (
	"crypto/sha256"
	"encoding/binary"
	"math"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// hash stands for a name in the journal's keys. Zero means none.
type hash [16]byte

func hashOf(name string) hash {
	sum := sha256.Sum256([]byte(name))
	return hash(sum[:len(hash{})])
}

func hashOfKey(key record.Key) hash { return hashOf(string(rune(key.Kind)) + key.ID) }

// key is a journal key, or the start of some. The package comment lists them.
type key []byte

func table(letter byte) key { return append(make(key, 0, 34), letter) }

func (k key) letter(letter byte) key { return append(k, letter) }
func (k key) hash(h hash) key        { return append(k, h[:]...) }
func (k key) number(n int64) key     { return binary.BigEndian.AppendUint64(k, uint64(n)) } //nolint:gosec // same bits

// numberAt returns the number that begins this many bytes before the end of a key.
func numberAt(k []byte, fromEnd int) int64 {
	if len(k) < fromEnd {
		return 0
	}
	return int64(binary.BigEndian.Uint64(k[len(k)-fromEnd:])) //nolint:gosec // same bits
}

func lastNumberIn(k []byte) int64 { return numberAt(k, 8) }

// all is the keys that begin with k and go on. A number's first byte is below 0x80, and a hash has only 16 bytes.
func (k key) all() store.KeyRange {
	to := append(make([]byte, 0, len(k)+len(hash{})+1), k...)
	for len(to) < cap(to) {
		to = append(to, 0xff)
	}
	return store.KeyRange{From: k, To: to, Limit: pageEntries}
}

// The prefixes of keys.
func writes() key                       { return table('w') }
func runsData() key                     { return table('r') }
func runData(run hash) key              { return runsData().hash(run) }
func membersOf(run hash) key            { return runData(run).letter('w') }
func runList() key                      { return table('l') }
func runsOf(user string) key            { return table('u').hash(hashOf(user)) }
func traces() key                       { return table('k') }
func states() key                       { return table('s') }
func statesOf(lineage int64) key        { return states().number(lineage) }
func ownedBy(owner hash) key            { return table('o').hash(owner) }
func bodies() key                       { return table('b') }
func linksOf(lineage int64) key         { return table('e').number(lineage) }
func parties() key                      { return table('g') }
func partiesTo(merge int64, r role) key { return parties().number(merge).letter(byte(r)) }

// The whole keys.
func headKey() key                               { return table('x') }
func writeKey(seq int64) key                     { return writes().number(seq) }
func runKey(run hash) key                        { return runData(run).letter('x') }
func memberKey(run hash, highest, seq int64) key { return membersOf(run).number(highest).number(seq) }
func markKey(run hash, lineage int64) key        { return runData(run).letter('m').number(lineage) }
func traceKey(h hash) key                        { return traces().hash(h) }
func numberKey(number int64) key                 { return table('n').number(number) }
func stateKey(lineage, state int64) key          { return statesOf(lineage).number(state) }
func bodyKey(superseded, lineage int64) key      { return bodies().number(superseded).number(lineage) }
func linkKey(lineage, merge int64, r role) key {
	return linksOf(lineage).number(merge).letter(byte(r))
}

// allButHead is every other key of this package. A back end may use the empty key for itself.
func allButHead() store.KeyRange {
	return store.KeyRange{From: table('a'), To: headKey(), Limit: pageEntries}
}

// maxSeq is in the year 2255, which leaves room to count on.
const maxSeq = 9e18

func seqAt(t time.Time) int64 {
	switch {
	case t.Before(timeOf(0)):
		return 0
	case t.After(timeOf(maxSeq)):
		return maxSeq
	}
	return t.UnixNano()
}

func timeOf(seq int64) time.Time { return time.Unix(0, seq).UTC() }

// cutoffs are the highest seqs that are past their time.
type cutoffs struct{ states, writes int64 }

func cutoffsAt(now time.Time, keep time.Duration) cutoffs {
	c := cutoffs{states: math.MaxInt64, writes: seqAt(now.Add(-listedFor(keep)))}
	if keep > 0 {
		c.states = seqAt(now.Add(-keep))
	}
	return c
}

// listedFor is how long writes stay. Even with no kept states, a run can be seen, and what it added can be removed.
func listedFor(keep time.Duration) time.Duration { return max(keep, store.DefaultHistory) }
