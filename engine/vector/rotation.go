package vector

import "math/rand/v2"

const (
	// mixed is how many coordinates one Hadamard transform mixes.
	mixed = 64
	// leastWidth keeps the error of a short vector's code as small and as close to normal as a longer one's.
	leastWidth = 256
	// With fewer rounds, a sparse vector would not be spread evenly over the widest rotation.
	rounds = 4
)

// Rotation is a fixed, pseudo-random rotation, which makes the error of a code independent
// of how the vectors lie along the axes. Each round shuffles the coordinates, flips
// some signs, and applies a Hadamard transform to each run of 64.
type Rotation struct {
	sources [rounds][]uint32
	// factors are ±1/8, which also keeps the length.
	factors [rounds][]float32
}

// NewRotation returns the one rotation for vectors of this dimension.
func NewRotation(dimension int) *Rotation {
	width := max(leastWidth, (dimension+mixed-1)/mixed*mixed)
	// PCG's own output is specified, unlike that of the methods built on it.
	random := rand.NewPCG(0x5241424954, 0x51)
	r := &Rotation{}
	for round := range rounds {
		sources, factors := make([]uint32, width), make([]float32, width)
		for i := range uint32(width) { //nolint:gosec // a dimension is at most 65,536
			bits := random.Uint64()
			other := bits >> 1 % uint64(i+1)
			sources[i], sources[other] = sources[other], i
			factors[i] = float32(bits&1)/4 - 0.125
		}
		r.sources[round], r.factors[round] = sources, factors
	}
	return r
}

// Width is the length of a rotated vector, and the number of bits in its code.
func (r *Rotation) Width() int { return len(r.sources[0]) }

// Apply returns v rotated.
func (r *Rotation) Apply(v []float32) []float32 {
	rotated := make([]float32, r.Width())
	r.ApplyInto(rotated, make([]float32, r.Width()), v)
	return rotated
}

// ApplyInto is Apply with no allocation. rotated and spare must each have the Width.
func (r *Rotation) ApplyInto(rotated, spare, v []float32) {
	rotated, spare = rotated[:r.Width()], spare[:r.Width()]
	clear(rotated[copy(rotated, v):])
	for round := 0; round < rounds; round += 2 {
		mix(spare, rotated, r.sources[round], r.factors[round])
		mix(rotated, spare, r.sources[round+1], r.factors[round+1])
	}
}

// mixGo is one round. Its butterflies span 8, 16 and 32 places, and then 1, 2 and 4.
func mixGo(to, from []float32, sources []uint32, factors []float32) {
	for i, source := range sources {
		to[i] = from[source] * factors[i]
	}
	for ; len(to) > 0; to = to[mixed:] {
		x := (*[mixed]float32)(to)
		for i := range 8 {
			x[i], x[i+8], x[i+16], x[i+24], x[i+32], x[i+40], x[i+48], x[i+56] = hadamard8(
				x[i], x[i+8], x[i+16], x[i+24], x[i+32], x[i+40], x[i+48], x[i+56])
		}
		for i := 0; i < mixed; i += 8 {
			y := (*[8]float32)(x[i:])
			y[0], y[1], y[2], y[3], y[4], y[5], y[6], y[7] = hadamard8(y[0], y[1], y[2], y[3], y[4], y[5], y[6], y[7])
		}
	}
}

func hadamard8(a, b, c, d, e, f, g, h float32) (_, _, _, _, _, _, _, _ float32) {
	a, b, c, d, e, f, g, h = a+b, a-b, c+d, c-d, e+f, e-f, g+h, g-h
	a, c, b, d, e, g, f, h = a+c, a-c, b+d, b-d, e+g, e-g, f+h, f-h
	return a + e, b + f, c + g, d + h, a - e, b - f, c - g, d - h
}
