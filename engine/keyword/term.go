package keyword

import (
	"hash/maphash"
	"sync/atomic"

	"github.com/blevesearch/snowballstem"
	"github.com/blevesearch/snowballstem/english"
)

// A term is the hash of a word's stem. So the index keeps no text, and a long word costs no more than a short one.
type term uint64

// forms says how a term was written. It keeps apart the words that only look alike to an English stemmer,
// such as the names William and Williams, or Spanish ante and antes.
type forms uint32

const (
	asStem forms = 1 << iota
	withS
	withOtherEnding
	formBits = iota
)

var seed = maphash.MakeSeed()

// termOf takes a folded word.
func termOf(word string) (term, forms) {
	own := term(maphash.String(seed, word))
	if !mayBeEnglish(word) {
		return own, asStem
	}
	stem := stems.get(own, word)
	switch {
	case stem == own:
		return stem, asStem
	case word[len(word)-1] == 's':
		return stem, withS
	}
	return stem, withOtherEnding
}

// mayBeEnglish leaves identifiers and other alphabets as they are.
func mayBeEnglish(word string) bool {
	const longestWord = 32
	if len(word) > longestWord {
		return false
	}
	for i := range len(word) {
		if !isLetter(word[i]) {
			return false
		}
	}
	return true
}

// A stemCache remembers the stems of recent words, since stemming takes far longer than the rest of indexing.
// It has no lock. A place holds a stem, and that xor its word's hash, so a torn read is only a miss.
type stemCache []struct{ stem, check atomic.Uint64 }

const stemPlaces = 1 << 16

// stems is on the heap, so that it counts against the collector's limit.
var stems = make(stemCache, stemPlaces)

func (c stemCache) get(hash term, word string) term {
	place := &c[hash%stemPlaces]
	if stem := place.stem.Load(); stem^place.check.Load() == uint64(hash) {
		return term(stem)
	}
	env := snowballstem.NewEnv(word)
	english.Stem(env)
	stem := maphash.String(seed, env.Current())
	place.stem.Store(stem)
	place.check.Store(stem ^ uint64(hash))
	return term(stem)
}
