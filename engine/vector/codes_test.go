package vector

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func gaussian(source *rand.Rand, length int, mean float32) []float32 {
	v := make([]float32, length)
	for i := range v {
		v[i] = mean + float32(source.NormFloat64())
	}
	return Unit(v)
}

func sparse(source *rand.Rand, length, entries int) []float32 {
	v := make([]float32, length)
	for range entries {
		v[source.IntN(length)] = 1
	}
	return Unit(v)
}

func encoded(r *Rotation, axis []float32, units [][]float32) Codes {
	codes := NewCodes(r.Apply(axis), len(units))
	for row, unit := range units {
		codes.Set(row, r.Apply(unit), make([]float32, r.Width()))
	}
	return codes
}

func rowsOf(c Codes) int { return len(c.Blocks) / BlockBytes(len(c.Axis)) * BlockRows }

func upperBoundsOf(codes Codes, q *Query) []float32 {
	blocks := rowsOf(codes) / BlockRows
	upperBounds := make([]float32, rowsOf(codes))
	codes.Scan(q, slices.Repeat([]uint32{math.MaxUint32}, blocks), upperBounds, make([]float32, blocks))
	return upperBounds
}

func TestRotationKeepsDotProducts(t *testing.T) {
	source := rand.New(rand.NewPCG(1, 1))
	for _, dimension := range []int{1, 3, 256, 257, 1000, 1536} {
		r, a, b := NewRotation(dimension), gaussian(source, dimension, 1), gaussian(source, dimension, 1)
		reused := slices.Repeat([]float32{9}, r.Width())
		r.ApplyInto(reused, slices.Clone(reused), a)
		if got, want := Dot(reused, r.Apply(b)), Dot(a, b); math.Abs(float64(got-want)) > 1e-6 {
			t.Errorf("dimension %d: got %v, want %v", dimension, got, want)
		}
	}
}

func TestQuantisingKernelsAgreeToTheBit(t *testing.T) {
	source := rand.New(rand.NewPCG(2, 2))
	for _, width := range []int{256, 320, 1536, 4096, 4160, 65536} {
		r, v, axis := NewRotation(width), gaussian(source, width, 0), gaussian(source, width, 0)
		got, want := make([]float32, 2*width), make([]float32, 2*width)
		mix(got[:width], v, r.sources[0], r.factors[0])
		mixGo(want[:width], v, r.sources[0], r.factors[0])
		gotLines, wantLines := make([]byte, 4*width), make([]byte, 4*width)
		split(got[:width], got[width:], axis, 0.3, gotLines)
		splitGo(want[:width], want[width:], axis, 0.3, wantLines)
		if !slices.Equal(got, want) || !bytes.Equal(gotLines, wantLines) {
			t.Fatalf("width %d: the kernels encode differently", width)
		}

		// A query of equal magnitudes and a code of its signs give the highest sums that there can be.
		codes, flat := NewCodes(axis, 4*BlockRows), Unit(slices.Repeat([]float32{1}, width))
		for row := range rowsOf(codes) {
			codes.Set(row, r.Apply(gaussian(source, width, 0)), make([]float32, r.Width()))
		}
		codes.Set(5, slices.Clone(flat), make([]float32, width))
		for _, q := range []*Query{NewQuery(v), NewQuery(flat), NewQuery(make([]float32, width))} {
			masks, rows := []uint32{math.MaxUint32, 0, source.Uint32(), 1 << 31}, rowsOf(codes)
			got, want = make([]float32, rows+4), make([]float32, rows+4)
			codes.Scan(q, masks, got[:rows], got[rows:])
			q.pairTables()
			scanGo(codes.Blocks, q, codes.weights(q), masks, want[:rows], want[rows:])
			if !slices.Equal(got, want) {
				t.Fatalf("width %d: selected kernel gives %v, portable kernel %v", width, got, want)
			}
		}
	}
}

// Saved codes outlive the process. If this changes, so must the format that package nearest saves.
func TestCodesAreTheSameOnEveryCPU(t *testing.T) {
	source, units := rand.New(rand.NewPCG(3, 3)), make([][]float32, BlockRows)
	for i := range units {
		units[i] = Unit(random(source, 300))
	}
	const want = 0x7b2ef675
	if got := crc32.ChecksumIEEE(encoded(NewRotation(300), units[0], units).Blocks); got != want {
		t.Fatalf("got checksum %#x, want %#x", got, want)
	}
}

func TestUpperBoundsHoldAndAreTight(t *testing.T) {
	for name, draw := range map[string]func(*rand.Rand, int) []float32{
		"isotropic":   func(s *rand.Rand, d int) []float32 { return gaussian(s, d, 0) },
		"shared mean": func(s *rand.Rand, d int) []float32 { return gaussian(s, d, 3) },
		"one-hot":     func(s *rand.Rand, d int) []float32 { return sparse(s, d, 1) },
		"sparse":      func(s *rand.Rand, d int) []float32 { return sparse(s, d, 8) },
	} {
		for _, dimension := range []int{2, 100, 384, 1000, 4200} {
			source, r, units := rand.New(rand.NewPCG(4, 4)), NewRotation(dimension), make([][]float32, 128)
			for i := range units {
				units[i] = draw(source, dimension)
			}
			codes, standardError := encoded(r, draw(source, dimension), units), 0.76/math.Sqrt(float64(r.Width()))
			const queries = 100
			above, room := 0, 0.0
			for range queries {
				query := draw(source, dimension)
				for row, upperBound := range upperBoundsOf(codes, NewQuery(r.Apply(query))) {
					gap := float64(upperBound - Cosine(query, units[row]))
					room += gap / queries / float64(len(units))
					if !(gap >= 0) {
						above++
					}
				}
			}
			if above > queries*len(units)/1000 || room > 1.15*standardErrors*standardError {
				t.Errorf("%s, dimension %d: %d cosines are above their upper bounds, which are %.1f errors up",
					name, dimension, above, room/standardError)
			}
		}
	}
}

func TestClearLeavesNothingAndHarmsNoOtherRow(t *testing.T) {
	source, r, units := rand.New(rand.NewPCG(5, 5)), NewRotation(300), make([][]float32, 2*BlockRows)
	for i := range units {
		units[i] = gaussian(source, 300, 0)
	}
	codes := encoded(r, units[0], units)
	want := NewCodes(codes.Axis, len(units))
	for row, unit := range units {
		if row%3 == 0 {
			codes.Clear(row)
		} else {
			want.Set(row, r.Apply(unit), make([]float32, r.Width()))
		}
	}
	if !bytes.Equal(codes.Blocks, want.Blocks) {
		t.Fatal("the blocks differ from those that never held the cleared rows")
	}
}

func BenchmarkScan100000(b *testing.B) {
	for _, dimension := range []int{384, 1536, 3072} {
		source, r := rand.New(rand.NewPCG(6, 6)), NewRotation(dimension)
		unit, codes := gaussian(source, dimension, 0), NewCodes(make([]float32, dimension), 100000)
		for i := range codes.Blocks {
			codes.Blocks[i] = byte(32 + source.IntN(32))
		}
		q, masks := NewQuery(r.Apply(unit)), slices.Repeat([]uint32{math.MaxUint32}, rowsOf(codes)/BlockRows)
		q.pairTables()
		upperBounds, highest := make([]float32, rowsOf(codes)), make([]float32, len(masks))
		rotated, spare := make([]float32, dimension), make([]float32, dimension)
		for name, work := range map[string]func(){
			"selected": func() { codes.Scan(q, masks, upperBounds, highest) },
			"portable": func() { scanGo(codes.Blocks, q, codes.weights(q), masks, upperBounds, highest) },
			"encode":   func() { r.ApplyInto(rotated, spare, unit); codes.Set(0, rotated, spare) },
			"query":    func() { NewQuery(r.Apply(Unit(unit))) },
		} {
			b.Run(fmt.Sprint(dimension, "/", name), func(b *testing.B) {
				for b.Loop() {
					work()
				}
			})
		}
	}
}
