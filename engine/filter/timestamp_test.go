package filter

import (
	"cmp"
	"strings"
	"testing"
)

// FuzzTimestamp checks that the usual spelling is special only in its size: timestamps keep
// their spelling, and are in order of instant and then of spelling.
func FuzzTimestamp(f *testing.F) {
	spellings := strings.Split("2026-03-01|2026-03-01 00:00|2026-03-01T00:00:00|"+
		"2026-03-01T00:00:00.000000|2026-03-01T00:00:00Z|"+
		"2026-03-01T01:00+01|2026-03-01T00:00:00.000001|2026-03-01T00:00:00.0000011|"+
		"2026-03-01T00:00:00,000001|2024-02-29T23:59:59|"+
		"2026-02-29T00:00:00|2026-13-01T00:00:00|2026-03-00T00:00:00|2026-03-01T24:00:00|"+
		"2026-03-01T00:00:60|2026-03-01T00:00:00.00000x|"+
		"0000-01-01T00:00:00|0000-01-01T00:00+01|9999-12-31T23:59:59.999999", "|")
	for _, a := range spellings {
		for _, b := range spellings[:9] {
			f.Add(a, b)
		}
	}
	f.Fuzz(func(t *testing.T, a, b string) {
		p, isTimestamp := parseAnySpelling(a)
		got, isUsual := parseUsual(a)
		if isUsual != (isTimestamp && a == usualSpelling(p)) || (isUsual && !got.Equal(p)) {
			t.Fatalf("%s: got %v, %v; want %v", a, got, isUsual, p)
		}
		q, isOtherTimestamp := parseAnySpelling(b)
		if !isTimestamp || !isOtherTimestamp {
			return
		}
		x, y := Value(appendString(nil, []byte(a))), Value(appendString(nil, []byte(b)))
		if timestampText(x) != a {
			t.Errorf("%s is spelt %s", a, timestampText(x))
		}
		if cmp.Compare(x.Rank(), y.Rank()) != p.Compare(q) ||
			cmp.Compare(x, y) != cmp.Or(p.Compare(q), cmp.Compare(a, b)) {
			t.Errorf("%s and %s are out of order", a, b)
		}
	})
}
