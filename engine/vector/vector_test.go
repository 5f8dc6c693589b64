package vector

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func random(source *rand.Rand, length int) []float32 {
	v := make([]float32, length)
	for i := range v {
		v[i] = float32(source.IntN(2001)-1000) / 977
	}
	return v
}

func TestKernelsAgreeToTheBit(t *testing.T) {
	source := rand.New(rand.NewPCG(1, 2))
	for length := 0; length <= 8192; length += lanes {
		// Dropping the first value takes the slices off their alignment.
		a, b := random(source, length+1)[1:], random(source, length+1)[1:]
		if got, want := dotBlocks(a, b), dotBlocksGo(a, b); math.Float32bits(got) != math.Float32bits(want) {
			t.Fatalf("length %d: selected kernel gives %v, portable kernel %v", length, got, want)
		}
	}
}

func TestScalingKernelsAgreeToTheBit(t *testing.T) {
	source := rand.New(rand.NewPCG(9, 9))
	for length := range 40 {
		v, got, want := random(source, length), make([]float32, length), make([]float32, length)
		scale(got, v, 1/math.Pi)
		scaleGo(want, v, 1/math.Pi)
		if !slices.Equal(got, want) {
			t.Fatalf("selected kernel gives %v, portable kernel %v", got, want)
		}
	}
}

func TestDotIsTheSameOnEveryCPU(t *testing.T) {
	source := rand.New(rand.NewPCG(3, 4))
	const want = 0xc0e8ab81
	if got := math.Float32bits(Dot(random(source, 1555), random(source, 1555))); got != want {
		t.Fatalf("got bits %#x, want %#x", got, want)
	}
}

func TestDotMatchesFloat64(t *testing.T) {
	source := rand.New(rand.NewPCG(5, 6))
	for length := range 200 {
		a, b := random(source, length), random(source, length)
		var want float64
		for i := range a {
			want += float64(a[i]) * float64(b[i])
		}
		if got := Dot(a, b); math.Abs(float64(got)-want) > 1e-5 {
			t.Fatalf("length %d: got %v, want %v", length, got, want)
		}
	}
}

func TestCosineIgnoresScale(t *testing.T) {
	for _, c := range []struct {
		a    []float32
		want float32
	}{
		{[]float32{3, 4}, 0.6},
		{[]float32{3e37, 4e37}, 0.6},
		{[]float32{-3e-37, 4e-37}, -0.6},
		{[]float32{0, 0}, 0},
	} {
		if got := Cosine(Unit(c.a), Unit([]float32{2, 0})); !(math.Abs(float64(got-c.want)) < 1e-6) {
			t.Errorf("%v: got %v, want %v", c.a, got, c.want)
		}
	}
}

func BenchmarkDot1536(b *testing.B) {
	source := rand.New(rand.NewPCG(7, 8))
	x, y := random(source, 1536), random(source, 1536)
	for name, kernel := range map[string]func(a, b []float32) float32{"selected": dotBlocks, "portable": dotBlocksGo} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				kernel(x, y)
			}
		})
	}
}
