package auth_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/auth"
)

const day = 24 * time.Hour

func TestDurationsAreReadAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "0s": 0, "0d": 0, "90d": 90 * day, "12h": 12 * time.Hour, "1d12h": 36 * time.Hour,
		"1.5d": 36 * time.Hour, "1h30m": 90 * time.Minute, "2.5s": 2500 * time.Millisecond, "36500d": 36500 * day,
	} {
		got, err := auth.ParseDuration(text)
		if err != nil || time.Duration(got) != want {
			t.Errorf("%q is %v, %v; want %v", text, got, err, want)
		}
		if again, err := auth.ParseDuration(got.String()); err != nil || again != got {
			t.Errorf("%q is written as %q, which is read as %v, %v", text, got, again, err)
		}
	}
	invalid := []string{"", "90", "-1h", "d", "1w", "5ms", "12h1d", "36500d1s", "9999999999h", "1 d", "1d\n"}
	for _, text := range invalid {
		if got, err := auth.ParseDuration(text); err == nil {
			t.Errorf("%q is read as %v", text, got)
		}
	}
}

func TestHistoryIsKeptForAWeekUnlessTheFileSaysOtherwise(t *testing.T) {
	ring := auth.NewKeyring("")
	err := ring.Load([]byte(`{"keys": [], "retention": {
		"number": {"history": 0}, "text": {"history": "0"}, "month": {"history": "30d"},
		"rule": {"unused_for": "90d", "time_key": "used"}}}`))
	if err != nil {
		t.Fatal(err)
	}
	for tenant, want := range map[string]time.Duration{
		"number": 0, "text": 0, "month": 30 * day, "rule": 7 * day, "absent": 7 * day,
	} {
		if got := ring.Retention(tenant).KeepHistory(); got != want {
			t.Errorf("%s keeps history for %v, want %v", tenant, got, want)
		}
	}
}

func TestATenantTakesWhatItLeavesOutFromTheEntryForAll(t *testing.T) {
	ring := auth.NewKeyring("")
	err := ring.Load([]byte(`{"keys": [], "retention": {
		"*": {"history": "1d", "unused_for": "90d", "time_key": "used", "filter": {"k":1}},
		"brief": {"unused_for": "1d"}, "exempt": {"unused_for": 0, "history": 0},
		"own": {"time_key": "seen", "filter": {}}}}`))
	if err != nil {
		t.Fatal(err)
	}
	for tenant, want := range map[string]string{
		"absent": `24h0m0s 2160h0m0s used {"k":1}`, "brief": `24h0m0s 24h0m0s used {"k":1}`,
		"exempt": `0s 0s used {"k":1}`, "own": `24h0m0s 2160h0m0s seen {}`,
	} {
		r := ring.Retention(tenant)
		if got := fmt.Sprintf("%v %v %s %s", r.KeepHistory(), r.KeepUnused(), r.TimeKey, r.Filter); got != want {
			t.Errorf("%s has %s, want %s", tenant, got, want)
		}
	}
}

func TestABadRetentionIsRefusedWithItsCause(t *testing.T) {
	for retention, want := range map[string]string{
		`{"a": {"history": 7}}`:                          `such as "90d" or "1h30m", at "history"`,
		`{"a": {"history": "a week"}}`:                   `not a duration`,
		`{"a": {"unusedFor": "90d"}}`:                    `unknown field at "unusedFor"`,
		`{"a": {"unused_for": "90d"}}`:                   `retention.a: unused_for needs a time_key`,
		`{"a": {"unused_for": "0.1s", "time_key": "t"}}`: `at least 1s`,
		`{"a": {"filter": {"k": {"$near": 1}}}}`:         `retention.a: filter:`,
		`{"a b": {"history": "1d"}}`:                     `retention must be named by * or by tenant ids`,
	} {
		_, err := auth.Parse([]byte(`{"keys": [], "retention": ` + retention + `}`))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", retention, err, want)
		}
	}
}

func TestAddingAKeyKeepsTheRetention(t *testing.T) {
	path := filepath.Join(t.TempDir(), "keys.json")
	content := `{"keys": [],
		"retention": {"a": {"history": 0, "unused_for": "90d", "time_key": "t", "filter": {"k": 1}}}}`
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	key := auth.Key{ID: "k", Hash: auth.Hash("token"), Tenants: []string{"a"}, Scopes: []auth.Scope{auth.Read}}
	if err := auth.AddToFile(path, key); err != nil {
		t.Fatal(err)
	}
	written, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	want := `"retention":{"a":{"history":"0","unused_for":"90d","time_key":"t","filter":{"k":1}}}`
	if got := strings.Join(strings.Fields(string(written)), ""); !strings.Contains(got, want) {
		t.Errorf("the file is %s", got)
	}
}
