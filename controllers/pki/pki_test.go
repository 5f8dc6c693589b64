package pki

import (
	"bytes"
	"testing"
	"time"
)

func TestCertificatesAreKeptUntilTheyMustChange(t *testing.T) {
	must := func(pair Pair, err error) Pair {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return pair
	}
	start, hosts := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), []string{"a-warm.ns.svc"}
	ca, otherCA := must(Authority(Pair{}, "a", start)), must(Authority(Pair{}, "a", start))
	leaf := must(Leaf(Pair{}, ca, hosts, start))
	for name, c := range map[string]struct {
		before, after Pair
		kept          bool
	}{
		"CA in its ninth year":      {ca, must(Authority(ca, "a", start.AddDate(8, 6, 0))), true},
		"CA in its last year":       {ca, must(Authority(ca, "a", start.AddDate(9, 6, 0))), false},
		"leaf after seven months":   {leaf, must(Leaf(leaf, ca, hosts, start.AddDate(0, 7, 0))), true},
		"leaf after nine months":    {leaf, must(Leaf(leaf, ca, hosts, start.AddDate(0, 9, 0))), false},
		"leaf of another CA":        {leaf, must(Leaf(leaf, otherCA, hosts, start)), false},
		"leaf of another namespace": {leaf, must(Leaf(leaf, ca, []string{"a-warm.other.svc"}, start)), false},
	} {
		if kept := bytes.Equal(c.before.Cert, c.after.Cert); kept != c.kept {
			t.Errorf("%s: kept is %v, want %v", name, kept, c.kept)
		}
	}
}
