package rotation_test

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"crewmemory.dev/warm-operator/controllers/rotation"
	"crewmemory.dev/warm-operator/engine/auth"
)

func TestMain(m *testing.M) {
	// These are only defaults: the command line is parsed later.
	for name, value := range map[string]string{"seed": "1", "checks": "200", "nofailfile": "true"} {
		if os.Getenv("RAPID_"+strings.ToUpper(name)) != "" {
			continue
		}
		if err := flag.Set("rapid."+name, value); err != nil {
			panic(err)
		}
	}
	m.Run()
}

// A secret is Keys over time, stored and read again at each reconcile.
type secret struct {
	rotation.Keys
	spec rotation.Spec
	now  time.Time
}

func newSecret() *secret {
	return &secret{Keys: rotation.New(rotation.Spec{}), spec: rotation.Spec{Overlap: time.Hour}, now: time.Unix(1e9, 0)}
}

func (s *secret) reconcile(accepts bool) {
	staged := s.Next
	s.Keys = s.Advance(s.spec, func(key rotation.Key) bool { return accepts && key == staged }, s.now)
	s.Keys = rotation.Restore(s.Record(), s.Token, s.NextToken)
}

// working lists the hashes that an engine would be given.
func (s *secret) working() (hashes []string) {
	if !s.IsRevoked {
		hashes = append(hashes, s.Current.Hash)
	}
	if s.IsRotating() {
		hashes = append(hashes, s.Next.Hash)
	}
	for _, old := range s.Old {
		hashes = append(hashes, old.Hash)
	}
	return hashes
}

func (s *secret) describe(name func(rotation.Key) string) string {
	parts := []string{name(s.Current)}
	if s.IsRevoked {
		parts[0] += " revoked"
	}
	if s.IsRotating() {
		parts = append(parts, "next "+name(s.Next))
	}
	for _, old := range s.Old {
		parts = append(parts,
			fmt.Sprintf("%s for %.0fm", name(old.Key), time.Unix(old.ExpiresAt, 0).Sub(s.now).Minutes()))
	}
	return strings.Join(parts, ", ")
}

func TestAdvance(t *testing.T) {
	// Keys are lettered as they appear. A reconcile follows each step, and the overlap begins at 60m.
	for steps, want := range map[string]string{
		"accept":                                   "A",
		"raise":                                    "A, next B",
		"raise raise":                              "A, next C",
		"raise accept":                             "B, A for 60m",
		"raise 30m accept":                         "B, A for 60m",
		"raise accept 30m raise accept":            "C, A for 30m, B for 60m",
		"raise accept 30m 30m":                     "B",
		"raise accept lower":                       "B, A for 60m",
		"raise accept lower raise":                 "B, next C, A for 60m",
		"raise accept 30m overlap=40m":             "B, A for 10m",
		"raise accept overlap=40m overlap=2h":      "B, A for 40m",
		"raise accept overlap=0s":                  "B",
		"overlap=0s":                               "A",
		"overlap=0s raise":                         "A revoked, next B",
		"raise overlap=0s":                         "A revoked, next B",
		"overlap=0s raise overlap=1h lower":        "A revoked, next B",
		"overlap=0s raise overlap=1h raise accept": "C",
		"own=x accept raise":                       "B, A for 60m",
		"own=x accept own=y own=x":                 "B, A for 60m",
		"own=x accept own=y accept own=x accept":   "B, A for 60m, C for 60m",
		"own=x accept own= accept":                 "C, A for 60m, B for 60m",
		"overlap=0s own=x overlap=1h own=":         "A revoked, next C",
		"raise lose-next":                          "A, next C",
	} {
		s := newSecret()
		seen := []rotation.Key{s.Current}
		for step := range strings.FieldsSeq(steps) {
			switch verb, value, _ := strings.Cut(step, "="); verb {
			case "raise":
				s.spec.Generation++
			case "lower":
				s.spec.Generation--
			case "overlap":
				s.spec.Overlap, _ = time.ParseDuration(value)
			case "own":
				s.spec.OwnToken = value
			case "30m":
				s.now = s.now.Add(30 * time.Minute)
			case "lose-next":
				s.NextToken = ""
			}
			if s.reconcile(step == "accept"); s.IsRotating() && !slices.Contains(seen, s.Next) {
				seen = append(seen, s.Next)
			}
		}
		got := s.describe(func(key rotation.Key) string { return string(rune('A' + slices.Index(seen, key))) })
		if got != want {
			t.Errorf("%s: got %q, want %q", steps, got, want)
		}
	}
}

func TestOneRotationTooManyEndsTheOldestKey(t *testing.T) {
	s := newSecret()
	first := s.Current
	for range rotation.MaxOld + 1 {
		s.spec.Generation++
		s.reconcile(false)
		s.reconcile(true)
	}
	if len(s.Old) != rotation.MaxOld || slices.Contains(s.working(), first.Hash) {
		t.Errorf("%d old keys work, from %s", len(s.Old), s.Old[0].ID)
	}
}

func TestRestoreKeepsOnlyATokenThatItCanVouchFor(t *testing.T) {
	s := newSecret()
	s.spec = rotation.Spec{Generation: 1}
	s.reconcile(false)
	for name, c := range map[string]struct {
		record, token, next string
		isKept              bool
	}{
		"as it was stored":            {s.Record(), s.Token, s.NextToken, true},
		"from the first release":      {"", auth.NewToken(strings.Repeat("a", 24)), "", true},
		"another token":               {s.Record(), auth.NewToken("other"), s.NextToken, false},
		"no record of a revocation":   {"", s.Token, s.NextToken, false},
		"no record of a user's token": {"", "a user's", "", false},
	} {
		if keys := rotation.Restore(c.record, c.token, c.next); (keys.Token == c.token) != c.isKept {
			t.Errorf("%s: got %s", name, keys.Record())
		}
	}
}

// A model knows, by hash, when each replaced key must stop working. A key that has stopped stays in it.
type model struct {
	*secret
	replacedAt, endsAt map[string]time.Time
}

func (m *model) step(t *rapid.T) {
	before, accepts := m.Keys, rapid.Bool().Draw(t, "accepts")
	m.reconcile(accepts)
	if m.Token != before.Token && (!accepts || m.Token != before.NextToken) {
		t.Fatal("a key was published that the engine had not accepted")
	}
	if m.Token != before.Token || (m.IsRotating() && m.spec.Overlap == 0) {
		m.replace(before.Current.Hash)
	}
	for hash, at := range m.replacedAt {
		if end := at.Add(m.spec.Overlap); end.Before(m.endsAt[hash]) {
			m.endsAt[hash] = end
		}
	}
	// Only the user, by bringing it again, gives a key a new life.
	delete(m.replacedAt, auth.Hash(m.spec.OwnToken))
	delete(m.endsAt, auth.Hash(m.spec.OwnToken))
	m.check(t)
}

func (m *model) replace(hash string) {
	if _, isReplaced := m.endsAt[hash]; !isReplaced {
		m.replacedAt[hash], m.endsAt[hash] = m.now, m.now.Add(m.spec.Overlap)
	}
}

func (m *model) check(t *rapid.T) {
	working := m.working()
	for hash, end := range m.endsAt {
		if slices.Contains(working, hash) != m.now.Before(end) {
			t.Fatalf("at %v, a key that ends at %v is wrong in %s", m.now, end, m.Record())
		}
	}
	if slices.Sort(working); len(working) == 0 || len(slices.Compact(working)) != len(working) {
		t.Fatalf("there is no key, or one twice, in %s", m.Record())
	}
	if m.NewestOwnToken() != m.spec.OwnToken || strings.Contains(m.Record(), m.Token) {
		t.Fatalf("%s is not for %+v, or holds its token", m.Record(), m.spec)
	}
	record := m.Record()
	if m.reconcile(false); m.Record() != record {
		t.Fatalf("a reconcile with nothing to do changed %s to %s", record, m.Record())
	}
}

func TestKeysWorkForExactlyAsLongAsWasAsked(t *testing.T) {
	durations := rapid.SampledFrom([]time.Duration{0, time.Minute, time.Hour, 24 * time.Hour})
	rapid.Check(t, func(t *rapid.T) {
		m := &model{newSecret(), map[string]time.Time{}, map[string]time.Time{}}
		t.Repeat(map[string]func(*rapid.T){
			"generation": func(t *rapid.T) { m.spec.Generation = rapid.Int64Range(0, 3).Draw(t, "generation") },
			"overlap":    func(t *rapid.T) { m.spec.Overlap = durations.Draw(t, "overlap") },
			"own": func(t *rapid.T) {
				m.spec.OwnToken = rapid.SampledFrom([]string{"", "first token", "second token"}).Draw(t, "own")
			},
			"wait": func(t *rapid.T) { m.now = m.now.Add(durations.Draw(t, "time")) },
			"":     m.step,
		})
	})
}
