package keyword

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"crewmemory.dev/warm-operator/test/enginetest"
)

// prose returns a source of texts in which a few words are common and most are rare.
func prose(seed, vocabulary uint64) func(words int) string {
	zipf := rand.NewZipf(rand.New(rand.NewPCG(seed, 0)), 1.1, 1, vocabulary)
	return func(words int) string {
		var text []byte
		for range words {
			text = append(strconv.AppendUint(append(text, ' '), zipf.Uint64(), 10), 'w')
		}
		return string(text)
	}
}

func put(x *Index, slot int, text string) {
	_ = x.Put(uint32(slot), text, func(int64) error { return nil })
}

func (x *Index) ScoreAll(q Query) *Scores {
	return x.Score(q, slices.Repeat([]uint64{math.MaxUint64}, len(x.entryOf)/64+1))
}

// scoresOf returns each BM25, and closes the scores.
func scoresOf(scores *Scores) map[int]float64 {
	defer scores.Close()
	bySlot := map[int]float64{}
	for slot := range scores.All() {
		bySlot[int(slot)] = scores.Of(slot).BM25
	}
	return bySlot
}

// bruteForce is BM25 as the manual has it, over texts of identifiers between spaces.
func bruteForce(texts map[int]string, query string) map[int]float64 {
	counts, lengths := map[string]map[int]float64{}, map[int]float64{}
	var average float64
	for slot, text := range texts {
		for word := range strings.FieldsSeq(text) {
			if counts[word] == nil {
				counts[word] = map[int]float64{}
			}
			counts[word][slot]++
			lengths[slot]++
			average += 1 / float64(len(texts))
		}
	}
	scores := map[int]float64{}
	for _, word := range slices.Compact(slices.Sorted(strings.FieldsSeq(query))) {
		holders := float64(len(counts[word]))
		idf := math.Log(1 + (float64(len(texts))-holders+0.5)/(holders+0.5))
		for slot, count := range counts[word] {
			scores[slot] += math.Pow(idf, 1.5) * count * 1.9 / (count + 0.9*(0.6+0.4*lengths[slot]/average))
		}
	}
	return scores
}

// only returns the selected texts, and a new index of them.
func only(selected []uint64, texts map[int]string) (map[int]string, *Index) {
	kept, x := map[int]string{}, New()
	for slot, text := range texts {
		if slot < len(selected)*64 && selected[slot/64]>>(slot%64)&1 != 0 {
			kept[slot] = text
			put(x, slot, text)
		}
	}
	return kept, x
}

func TestScoresMatchBruteForceThroughChurn(t *testing.T) {
	source, words := rand.New(rand.NewPCG(1, 2)), prose(3, 300)
	const watched = " 0w 7w 250w absent"
	full, narrow, texts := New(), NewFor(ParseQuery(watched)), map[int]string{}
	for round := range 60 {
		for range 150 {
			// Rounds of growth and of shrinking take turns, five at a time.
			if slot := source.IntN(500); source.IntN(10) < 1+round/5%2*8 {
				delete(texts, slot)
				full.Remove(uint32(slot))
				narrow.Remove(uint32(slot))
			} else {
				texts[slot] = words(source.IntN(12)) + strings.Repeat(" 7w", source.IntN(50)/49*200)
				put(full, slot, texts[slot])
				put(narrow, slot, texts[slot])
			}
		}
		// The bitmap is shorter than the slots, as a filter's may be.
		selected := make([]uint64, 6)
		for i := range selected {
			selected[i] = source.Uint64() | source.Uint64()
		}
		selectedTexts, fresh := only(selected, texts)
		for _, query := range []string{watched, words(1), words(6)} {
			q := ParseQuery(query)
			got, want := scoresOf(full.Score(q, selected)), bruteForce(selectedTexts, query)
			if !maps.EqualFunc(got, want, func(x, y float64) bool { return math.Abs(x/y-1) < 1e-5 }) {
				t.Fatalf("round %d, %q: got %v, want %v", round, query, got, want)
			}
			if !maps.Equal(got, scoresOf(fresh.ScoreAll(q))) {
				t.Fatalf("round %d, %q: an index of only the selected texts differs", round, query)
			}
			if query == watched && !maps.Equal(got, scoresOf(narrow.Score(q, selected))) {
				t.Fatalf("round %d: NewFor differs", round)
			}
		}
	}
}

func TestAFewTextsAmongManyScoreAsTheyWouldAlone(t *testing.T) {
	const slots = 4096
	source, words := rand.New(rand.NewPCG(3, 4)), prose(5, 300)
	x, texts := New(), map[int]string{}
	// Texts are replaced often enough for sweeps, which rebuild the skips.
	for round := range 12 {
		for range slots / 3 {
			slot := source.IntN(slots)
			texts[slot] = words(source.IntN(12)) + strings.Repeat(" 7w", source.IntN(50)/49*200) +
				strings.Repeat(" moved", source.IntN(2))
			put(x, slot, texts[slot])
		}
		for _, count := range []int{1, 5, 40, slots / sparseShare / 2} {
			selected := make([]uint64, slots/64)
			for range count {
				selected[source.IntN(len(selected))] |= 1 << source.IntN(64)
			}
			_, fresh := only(selected, texts)
			q := ParseQuery(" 0w 7w" + words(4))
			if got, want := scoresOf(x.Score(q, selected)), scoresOf(fresh.ScoreAll(q)); !maps.Equal(got, want) {
				t.Fatalf("round %d, %d texts: got %v, want %v", round, count, got, want)
			}
		}
		for slot, text := range texts {
			if x.TellsOfChange(uint32(slot)) != strings.HasSuffix(text, "moved") {
				t.Fatalf("round %d: TellsOfChange is wrong for %q", round, text)
			}
		}
	}
}

func TestPuttingTheSameTextAgainChangesNothing(t *testing.T) {
	x := New()
	put(x, 0, "red fox")
	put(x, 1, strings.Repeat("hen ", 100))
	put(x, 0, "red fox")
	if len(x.entries) != 2 || x.dead != 0 {
		t.Errorf("there are %d entries, and %d dead words", len(x.entries), x.dead)
	}
}

func fill(x *Index, count int, text func() string) *Index {
	for slot := range count {
		put(x, slot, text())
	}
	return x
}

func TestConcurrentSearchesAgree(t *testing.T) {
	words := prose(4, 100)
	x := fill(New(), 500, func() string { return words(10) })
	want := scoresOf(x.ScoreAll(ParseQuery("0ŵ 5w")))
	var searches sync.WaitGroup
	for range 8 {
		searches.Go(func() {
			if got := scoresOf(x.ScoreAll(ParseQuery("0ŵ 5w"))); len(got) < 20 || !maps.Equal(got, want) {
				t.Errorf("got %v, want %v", got, want)
			}
		})
	}
	searches.Wait()
}

// distinct returns a source of texts in which no word ever comes again.
func distinct(words, width int) func() string {
	next := 0
	return func() string {
		var text []byte
		for range words {
			next++
			text = fmt.Appendf(text, "%0*x ", width, next)
		}
		return string(text)
	}
}

func TestFootprintCoversTheHeap(t *testing.T) {
	source, words := rand.New(rand.NewPCG(5, 6)), prose(7, 20_000)
	sentence := func() string { return words(50) }
	chinese := func() string {
		text := make([]rune, 50)
		for i := range text {
			text[i] = '一' + source.Int32N(2000)
		}
		return string(text)
	}
	padded := func() string { return strings.ToLower(words(5)) + strings.Repeat(" ", 4096) }
	for _, c := range []struct {
		name  string
		build func() *Index
	}{
		{"prose", func() *Index { return fill(New(), 5000, sentence) }},
		{"distinct words, with full maps", func() *Index { return fill(New(), 1080, distinct(50, 6)) }},
		{"distinct words, with grown maps", func() *Index { return fill(New(), 1250, distinct(50, 6)) }},
		{"long words", func() *Index { return fill(New(), 1000, distinct(1, 3000)) }},
		{"Chinese", func() *Index { return fill(New(), 1000, chinese) }},
		{"no hold on the text", func() *Index { return fill(New(), 2000, padded) }},
		{"one query", func() *Index { return fill(NewFor(ParseQuery("9w 99w")), 8000, sentence) }},
		{"after churn", func() *Index {
			x := fill(New(), 2000, sentence)
			for range 10_000 {
				put(x, source.IntN(3000), sentence())
				x.Remove(source.Uint32N(3000))
			}
			return x
		}},
	} {
		before := enginetest.HeapBytes()
		x := c.build()
		held, estimate := enginetest.HeapBytes()-before, x.Footprint()
		t.Logf("%s: %d bytes held, footprint %.2f times that", c.name, held, float64(estimate)/float64(held))
		if estimate < held || estimate > 2*held {
			t.Errorf("%s: footprint %d is not between %d and twice that", c.name, estimate, held)
		}
	}
}

func TestFootprintFollowsTheLiveEntries(t *testing.T) {
	text := distinct(20, 6)
	x := fill(New(), 200, text)
	full := x.Footprint()
	for number := range 4000 {
		put(x, number%200, text())
		if x.Footprint() > 2*full {
			t.Fatalf("%d replacements took the footprint from %d to %d", number+1, full, x.Footprint())
		}
	}
	for number := range uint32(200) {
		x.Remove(number)
		if number == 150 && x.Footprint() > full/2 {
			t.Errorf("a quarter of the entries take %d of %d", x.Footprint(), full)
		}
	}
	if got, want := x.Footprint(), New().Footprint(); got != want {
		t.Errorf("emptied: got %d, want %d", got, want)
	}
}

func BenchmarkIndexOf100000Texts(b *testing.B) {
	const count = 100_000
	words, texts := prose(8, 50_000), make([]string, count)
	for i := range texts {
		texts[i] = words(50)
	}
	next := 0
	text := func() string { next++; return texts[next%count] }
	x := fill(New(), count, text)
	b.Run("build", func(b *testing.B) {
		for b.Loop() {
			x = fill(New(), count, text)
		}
		b.ReportMetric(float64(x.Footprint())/(1<<20), "MiB")
	})
	for _, query := range []string{"9000w", "0w", "0w 1w 2w 3w 4w"} {
		b.Run("score/"+query, func(b *testing.B) {
			for b.Loop() {
				x.ScoreAll(ParseQuery(query)).Close()
			}
		})
	}
	b.Run("replace", func(b *testing.B) {
		for b.Loop() {
			put(x, next%count, text()+" again")
		}
	})
	b.Run("sweep", func(b *testing.B) {
		for b.Loop() {
			x.sweep()
		}
	})
}
