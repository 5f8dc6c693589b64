package index

import (
	"fmt"
	"testing"

	"crewmemory.dev/warm-operator/engine/nearest"
	"crewmemory.dev/warm-operator/engine/record"
)

// An import is refused at 4/3 of the budget, and a load at 3/2.
func TestAnEstimateLetsInAFullTenantAndNoneThatCannotLoad(t *testing.T) {
	const count, dimension = 20000, 64
	// Values that recur only far apart count once in each part,
	// so such a tenant fits its own backup only if it is not quite full.
	const worst = "far apart"
	for name, metadata := range map[string]func(int) string{
		"none":     func(int) string { return `{}` },
		"distinct": func(i int) string { return fmt.Sprintf(`{"at":%d,"source":"run %d"}`, i, i) },
		"shared": func(i int) string {
			return fmt.Sprintf(`{"scope":"/crew/%d","tags":["a","%d"],"private":false}`, i%20, i%7)
		},
		worst: func(i int) string {
			return fmt.Sprintf(`{"at":%d,"customer":"%036d","file":"%064d"}`, i, i%(count/8), i%(count/10))
		},
	} {
		cache := nearest.NewCache(dimension)
		whole, estimate := New(cache), NewEstimate(cache)
		for i := range count {
			parsed, err := Parse(record.Record{
				Key: record.Key{Kind: record.Document, ID: fmt.Sprintf("%036d", i)}, Number: int64(i + 1),
				Metadata: []byte(metadata(i)), Vector: make([]float32, dimension),
			})
			if err != nil {
				t.Fatal(err)
			}
			whole.Apply(&parsed)
			estimate.Add(parsed)
		}
		ratio := float64(estimate.Footprint()) / float64(whole.Footprint())
		if ratio < 8.0/9 || ratio > 1.5 || (ratio > 4.0/3 && name != worst) {
			t.Errorf("%s: the estimate is %.2f of the footprint", name, ratio)
		}
	}
}
