package keyword

import (
	"cmp"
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
			text = strconv.AppendUint(append(text, " Word"...), zipf.Uint64(), 10)
		}
		return string(text)
	}
}

// idOf scrambles the numbers, so that ties cannot come out right by their order.
func idOf(number int64) string { return fmt.Sprintf("%036x", uint32(number*2654435761)) }

// bruteForce is BM25 as the textbook has it, over texts of words between spaces.
func bruteForce(texts map[int64]string, query string) map[string]float64 {
	counts, lengths := map[string]map[int64]float64{}, map[int64]float64{}
	var average float64
	for number, text := range texts {
		for word := range strings.FieldsSeq(text) {
			if counts[word] == nil {
				counts[word] = map[int64]float64{}
			}
			counts[word][number]++
			lengths[number]++
			average += 1 / float64(len(texts))
		}
	}
	scores := map[string]float64{}
	for _, word := range slices.Compact(slices.Sorted(strings.FieldsSeq(query))) {
		holders := float64(len(counts[word]))
		idf := math.Log(1 + (float64(len(texts))-holders+0.5)/(holders+0.5))
		for number, count := range counts[word] {
			scores[idOf(number)] += idf * count * 2.2 / (count + 1.2*(0.25+0.75*lengths[number]/average))
		}
	}
	return scores
}

func checkRanking(t *testing.T, hits []Hit, want map[string]float64) {
	t.Helper()
	got := map[string]float64{}
	for _, hit := range hits {
		got[hit.ID] = hit.Score
	}
	near := func(x, y float64) bool { return math.Abs(x-y) < 1e-9 }
	if len(hits) != len(want) || !maps.EqualFunc(got, want, near) {
		t.Fatalf("got %v, want %v", hits, want)
	}
	bestFirst := func(x, y Hit) int { return cmp.Or(cmp.Compare(y.Score, x.Score), cmp.Compare(x.ID, y.ID)) }
	if !slices.IsSortedFunc(hits, bestFirst) {
		t.Fatalf("out of order: %v", hits)
	}
}

func TestSearchMatchesBruteForceThroughChurn(t *testing.T) {
	source, words := rand.New(rand.NewPCG(1, 2)), prose(3, 300)
	const watched = " Word0 Word7 Word250 absent"
	full, narrow, texts := New(), NewFor(ParseQuery(watched)), map[int64]string{}
	for round := range 60 {
		for range 150 {
			// Rounds of growth and of shrinking take turns, five at a time.
			if number := source.Int64N(500) - 100; source.IntN(10) < 1+round/5%2*8 {
				delete(texts, number)
				full.Remove(number)
				narrow.Remove(number)
			} else {
				texts[number] = words(source.IntN(12)) + strings.Repeat(" Word7", source.IntN(50)/49*200)
				full.Put(number, idOf(number), texts[number])
				narrow.Put(number, idOf(number), texts[number])
			}
		}
		fresh := New()
		for number, text := range texts {
			fresh.Put(number, idOf(number), text)
		}
		for _, query := range []string{watched, words(1), words(6)} {
			q := ParseQuery(query)
			all := full.Search(q, 10_000)
			checkRanking(t, all, bruteForce(texts, query))
			for _, k := range []int{0, 1, 2, 17, len(all)} {
				want := all[:min(k, len(all))]
				if got := fresh.Search(q, k); !slices.Equal(got, want) {
					t.Fatalf("round %d, %q, k %d: a fresh index gives %v, want %v", round, query, k, got, want)
				}
				if got := narrow.Search(q, k); query == watched && !slices.Equal(got, want) {
					t.Fatalf("round %d, k %d: NewFor gives %v, want %v", round, k, got, want)
				}
			}
		}
	}
}

func fill(x *Index, count int64, text func() string) *Index {
	for number := range count {
		x.Put(number, idOf(number), text())
	}
	return x
}

func TestConcurrentSearchesAgree(t *testing.T) {
	words := prose(4, 100)
	x := fill(New(), 500, func() string { return words(10) })
	want := x.Search(ParseQuery("wörd0 word5"), 20)
	var searches sync.WaitGroup
	for range 8 {
		searches.Go(func() {
			if got := x.Search(ParseQuery("wörd0 word5"), 20); len(got) != 20 || !slices.Equal(got, want) {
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
		{"long words", func() *Index { return fill(New(), 100, distinct(1, 33_000)) }},
		{"Chinese", func() *Index { return fill(New(), 1000, chinese) }},
		{"no hold on the text", func() *Index { return fill(New(), 2000, padded) }},
		{"one query", func() *Index { return fill(NewFor(ParseQuery("word9 word99")), 8000, sentence) }},
		{"after churn", func() *Index {
			x := fill(New(), 2000, sentence)
			for range 10_000 {
				number := source.Int64N(3000)
				x.Put(number, idOf(number), sentence())
				x.Remove(source.Int64N(3000))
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
	for number := range int64(4000) {
		x.Put(number%200, idOf(number), text())
		if x.Footprint() > 2*full {
			t.Fatalf("%d replacements took the footprint from %d to %d", number+1, full, x.Footprint())
		}
	}
	for number := range int64(200) {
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
	for _, query := range []string{"word9000", "word0", "word0 word1 word2 word3 word4"} {
		for _, k := range []int{10, 10_000} {
			b.Run(fmt.Sprintf("search/%s/k=%d", query, k), func(b *testing.B) {
				for b.Loop() {
					x.Search(ParseQuery(query), k)
				}
			})
		}
	}
	b.Run("replace", func(b *testing.B) {
		for b.Loop() {
			x.Put(int64(next%count), "id", text())
		}
	})
	b.Run("sweep", func(b *testing.B) {
		for b.Loop() {
			x.sweep()
		}
	})
}
