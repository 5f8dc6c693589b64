package auth_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/auth"
)

var token = auth.NewToken("k1")

func entry(extra string) string {
	return fmt.Sprintf(`{"id": "k1", "hash": %q, "tenants": ["acme"], "scopes": ["read"]%s}`, auth.Hash(token), extra)
}

func file(entries ...string) string { return `{"keys": [` + strings.Join(entries, ",") + `]}` }

func TestATokenPassesOnlyWhileItsKeyIsValid(t *testing.T) {
	digits := strings.TrimPrefix(auth.Hash(token), "sha256:")
	upperCaseHash := strings.Replace(entry(""), digits, strings.ToUpper(digits), 1)
	for name, c := range map[string]struct {
		file, token string
		want        bool
	}{
		"its token":        {file(entry("")), token, true},
		"saved on Windows": {"\ufeff" + file(upperCaseHash) + "\r\n", token, true},
		"another secret":   {file(entry("")), auth.NewToken("k1"), false},
		"its hash":         {file(entry("")), auth.Hash(token), false},
		"no token":         {file(entry("")), "", false},
		"no keys":          {file(), token, false},
		"disabled":         {file(entry(`, "disabled": true`)), token, false},
		"first second":     {file(entry(`, "not_before": 100, "expires_at": 101`)), token, true},
		"not yet valid":    {file(entry(`, "not_before": 101`)), token, false},
		"expired":          {file(entry(`, "expires_at": 100`)), token, false},
		"expired at zero":  {file(entry(`, "expires_at": 0`)), token, false},
	} {
		ring := auth.NewKeyring("")
		if err := ring.Load([]byte(c.file)); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if _, got := ring.Authenticate(c.token, time.Unix(100, 0)); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestABadFileNamesItsFaultAndKeepsTheOldKeys(t *testing.T) {
	ring, good := auth.NewKeyring(""), file(entry(""))
	if err := ring.Load([]byte(good)); err != nil {
		t.Fatal(err)
	}
	with := func(old, changed string) string { return strings.Replace(good, old, changed, 1) }
	for content, want := range map[string]string{
		``:                            "line 1: unexpected EOF",
		"\xff\xfe{\x00}\x00":          "UTF-16",
		`{}`:                          "exactly one object",
		good + good:                   "after top-level value",
		file(entry(""), entry("")):    "used twice",
		file(entry(`, "expires": 1`)): `line 1: unknown field at "expires"`,
		file(entry(`, "disabled": true, "disabled": false`)):       "duplicate",
		with(`]}]`, `]}], "quotas": {"a.b": {}}`):                  "named by tenant ids",
		with(`]}]`, `]}], "quotas": {"a": {"bytes": -1}}`):         "quotas.a must not be negative",
		with(`]}]`, `]}], "quotas": {"a": {"record": 1}}`):         `"record"`,
		file(entry(`, "expires_at": 1900000000000`)):               "not milliseconds",
		"{\n\"" + token + `": ["a"]}`:                              "line 2: unknown field",
		with(`]}]`, `]}], "quotas": {"`+token+`": 1}`):             "wrong type",
		file(entry(""), strings.Replace(entry(""), "k1", "k2", 1)): "the same hash",
		with(`"k1"`, `"a.b"`):                                      "id must be",
		with(auth.Hash(token), token):                              "hash must be",
		with(`"acme"`, `"*", "a"`):                                 "tenants must be",
		with(`"read"`, `"sideways"`):                               "scopes must list",
	} {
		err := ring.Load([]byte(content))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), token) {
			t.Errorf("got %v, want %q and no token", err, want)
		}
		if _, ok := ring.Authenticate(token, time.Now()); !ok || ring.Digest() != auth.Hash(good) {
			t.Fatalf("the old keys were dropped for %s", content)
		}
	}
}

func TestATenantsKeyCannotAlsoBeTheMasterKey(t *testing.T) {
	err := auth.NewKeyring(token).Load([]byte(file(entry(""))))
	if err == nil || !strings.Contains(err.Error(), "WARM_API_KEY holds the key k1") {
		t.Errorf("got %v", err)
	}
}
