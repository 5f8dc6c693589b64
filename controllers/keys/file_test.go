package keys

import (
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/capability"
	"crewmemory.dev/warm-operator/controllers/kube"
	"crewmemory.dev/warm-operator/controllers/rotation"
	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/wire"
)

func keyNamed(id string) rotation.Key { return rotation.Key{ID: id, Hash: auth.Hash(id)} }

// tenantWith reads a Secret's keys from words: "a" is current, "!a" revoked, "+a" next, and "-a" old.
func tenantWith(name, words string) Tenant {
	each := Tenant{MemoryTenant: &v1alpha1.MemoryTenant{}}
	each.Name = name
	keys := &each.ReadWrite
	for word := range strings.FieldsSeq(words) {
		switch key := keyNamed(strings.TrimLeft(word, "!+-")); word[0] {
		case '+':
			keys.Next = key
		case '-':
			keys.Old = append(keys.Old, rotation.OldKey{Key: key, ExpiresAt: 2e9})
		default:
			keys.Token, keys.Current, keys.IsRevoked = "token", key, word[0] == '!'
		}
	}
	return each
}

func oldKeyWords(count int) string {
	var words strings.Builder
	for i := range count {
		fmt.Fprint(&words, " -z", i)
	}
	return words.String()
}

// built is the result of buildKeysFile.
type built struct {
	// file is as an engine reads it, and size is its length.
	file     auth.File
	size     int
	problems map[string]error
}

// build fails the test if an engine would refuse the file.
func build(t *testing.T, shared []auth.Key, tenants []Tenant, current auth.File, engine capability.Set) built {
	t.Helper()
	file, problems := buildKeysFile(shared, tenants, entriesIn(current), engine)
	content, err := json.Marshal(file)
	if err != nil {
		t.Fatal(err)
	}
	parsed, err := auth.Parse(content)
	if err != nil {
		t.Fatalf("an engine would refuse the file: %v", err)
	}
	return built{parsed, len(content), problems}
}

// of gives a tenant's key ids, and then the reason of its problem.
func (b built) of(tenant string) string {
	var words []string
	for _, key := range entriesIn(b.file)[tenant].Keys {
		words = append(words, key.ID)
	}
	if problem := b.problems[tenant]; problem != nil {
		words = append(words, kube.Cause(problem).Reason)
	}
	return strings.Join(words, " ")
}

var anyEngine capability.Set

var operatorEntry = []auth.Key{fileKey(keyNamed("operator"), auth.AllTenants, auth.Admin)}

func TestEachTenantGetsTheKeysThatItMayHave(t *testing.T) {
	type pair = [2]string
	for name, c := range map[string]struct {
		// Each holds the older tenant's, and then the younger's.
		had, wants, gets pair
		otherOldKeys     int
		engine           capability.Set
	}{
		"each stage of a rotation":         {wants: pair{"a +b -c", "!d +e -f"}, gets: pair{"a c b", "e f"}},
		"no Secret yet":                    {wants: pair{"", "a"}, gets: pair{"", "a"}},
		"a damaged record":                 {wants: pair{"a -not.an.id", "b"}, gets: pair{"a KeyInvalid", "b"}},
		"the operator's key":               {wants: pair{"operator", "a"}, gets: pair{"KeyInvalid", "a"}},
		"a new key of both is the older's": {wants: pair{"a", "a"}, gets: pair{"a", "KeyInvalid"}},
		"a rotation takes no working key":  {wants: pair{"a +b", "b"}, gets: pair{"a KeyInvalid", "b"}},
		"a first key takes no held key": {
			had: pair{"", "b"}, wants: pair{"b", "b"}, gets: pair{"KeyInvalid", "b"},
		},
		"a revocation takes no held key": {
			had: pair{"a", "c -b"}, wants: pair{"!a +b", "c -b"}, gets: pair{"KeyInvalid", "c b"},
		},
		"a key that is given up is free": {had: pair{"a", "b"}, wants: pair{"a +b", "c"}, gets: pair{"a b", "c"}},
		"the last room is the older's": {
			otherOldKeys: maxExtraKeys - 1, wants: pair{"a +b", "c +d"}, gets: pair{"a b", "c TooManyOldKeys"},
		},
		"a rotation under way keeps room": {
			otherOldKeys: maxExtraKeys - 1, had: pair{"a", "c +d"}, wants: pair{"a +b", "c +d"},
			gets: pair{"a TooManyOldKeys", "c d"},
		},
		"a revocation needs no room": {
			otherOldKeys: maxExtraKeys, wants: pair{"!a +b", "c"}, gets: pair{"b", "c"},
		},
		"an engine that takes no user's key": {
			engine: capability.Listed("", []wire.Capability{}), wants: pair{"a +own-b", "own-c"},
			gets: pair{"a EngineOutdated", "EngineOutdated"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			other := tenantWith("other", "z"+oldKeyWords(c.otherOldKeys))
			among := func(keys pair) []Tenant {
				return []Tenant{tenantWith("older", keys[0]), tenantWith("younger", keys[1]), other}
			}
			current := build(t, operatorEntry, among(c.had), auth.File{}, anyEngine).file
			next := build(t, operatorEntry, among(c.wants), current, c.engine)
			if got := (pair{next.of("older"), next.of("younger")}); got != c.gets {
				t.Errorf("got %q, want %q", got, c.gets)
			}
		})
	}
}

func TestAnEntrySurvivesTheKeysFile(t *testing.T) {
	acme := tenantWith("acme", "a -b")
	acme.ReadOnly = tenantWith("", "c").ReadWrite
	acme.Spec.Quota = v1alpha1.Quota{Records: 1, Bytes: new(resource.MustParse("2Ki")), RequestsPerSecond: 3}
	expiring := fileKey(keyNamed("b"), "acme", auth.Read, auth.Write)
	expiring.ExpiresAt = new(int64(2e9))
	want := FileEntry{
		Keys: []auth.Key{
			fileKey(keyNamed("a"), "acme", auth.Read, auth.Write), expiring, fileKey(keyNamed("c"), "acme", auth.Read),
		},
		Quota: auth.Quota{Records: 1, Bytes: 2048, RequestsPerSecond: 3},
	}
	file := build(t, operatorEntry, []Tenant{acme}, auth.File{}, anyEngine).file
	for _, got := range []FileEntry{entriesIn(file)["acme"], acme.WantedEntry()} {
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	}
}

func TestTheTenantBeyondTheLimitDisplacesNone(t *testing.T) {
	var tenants []Tenant
	for i := range maxTenants + 1 {
		tenants = append(tenants, tenantWith(fmt.Sprint(i), fmt.Sprint("k", i)))
	}
	expect := func(b built, first, last string) {
		t.Helper()
		if b.of("0") != first || b.of("1000") != last || len(b.problems) != 1 {
			t.Errorf("the first gets %q and the last %q, with %d problems", b.of("0"), b.of("1000"), len(b.problems))
		}
	}
	expect(build(t, operatorEntry, tenants, auth.File{}, anyEngine), "k0", "TooManyTenants")
	// Creation times are in whole seconds, so a newcomer can sort first.
	current := build(t, operatorEntry, tenants[1:], auth.File{}, anyEngine).file
	expect(build(t, operatorEntry, tenants, current, anyEngine), "TooManyTenants", "k1000")
}

// largestFile has every tenant, each with the longest settings and with this many replaced keys.
func largestFile(t *testing.T, oldKeys int) built {
	// This is the longest form of a duration that the API server admits.
	longest := new(intstr.FromString("9999.99d99999.99h9999999m99999999s"))
	issued := 0
	// Users' keys have the longest ids that are issued.
	own := func() rotation.Key {
		issued++
		return rotation.New(rotation.Spec{OwnToken: fmt.Sprint(issued)}).Current
	}
	var tenants []Tenant
	for i := range maxTenants {
		each := tenantWith(fmt.Sprintf("%063d", i), "")
		each.Spec.Quota = v1alpha1.Quota{
			Records: math.MaxInt64, Bytes: new(resource.MustParse("1Pi")), RequestsPerSecond: math.MaxInt32,
		}
		each.Spec.Retention = v1alpha1.Retention{UnusedFor: longest, History: longest}
		// The longest id that a stored key can have is 24 hex digits.
		each.ReadWrite = rotation.Restore("", auth.NewToken(fmt.Sprintf("%024x", i)), "")
		each.ReadOnly = rotation.Keys{Token: "token", Current: own()}
		for range oldKeys {
			each.ReadWrite.Old = append(each.ReadWrite.Old,
				rotation.OldKey{Key: own(), ExpiresAt: time.Now().AddDate(100, 0, 0).Unix()})
		}
		tenants = append(tenants, each)
	}
	shared := append([]auth.Key{
		fileKey(own(), auth.AllTenants, auth.Metrics), fileKey(own(), auth.AllTenants, auth.Read),
		fileKey(own(), auth.AllTenants, auth.Read, auth.Write),
	}, operatorEntry...)
	return build(t, shared, tenants, auth.File{}, capability.Listed("", wire.Capabilities()))
}

func TestTheLargestKeysFileFitsInASecret(t *testing.T) {
	const sharedKeys = 4
	// A retention takes the room of a replaced key, and gives way to it. The entry for all tenants is one more.
	for oldKeys, retentions := range map[int]int{maxExtraKeys / maxTenants: 0, 1: maxTenants + 1} {
		largest := largestFile(t, oldKeys)
		file, size := largest.file, largest.size
		t.Logf("%d bytes of %d", size, corev1.MaxSecretSize)
		if len(file.Keys) != sharedKeys+(2+oldKeys)*maxTenants || len(file.Quotas) != maxTenants ||
			len(file.Retention) != retentions || (len(largest.problems) > 0) != (retentions == 0) ||
			size > corev1.MaxSecretSize {
			t.Errorf("%d keys, %d quotas and %d retentions take %d bytes, with %d problems",
				len(file.Keys), len(file.Quotas), len(file.Retention), size, len(largest.problems))
		}
	}
}
