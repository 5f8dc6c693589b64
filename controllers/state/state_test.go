package state

import (
	"reflect"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"crewmemory.dev/warm-operator/engine/wire"
)

func TestEachStorageReadsOnlyItsOwnEntries(t *testing.T) {
	secret := &corev1.Secret{Data: map[string][]byte{
		"image": []byte("old"), "engine-level": []byte("2"), "erase.b": nil, "erase.a": nil,
		"postgres.x.image": []byte("new"), "postgres.x.capabilities": []byte(`["quotas"]`), "postgres.x.erase.c": nil,
		"postgres.y.capabilities": []byte(`[]`), "postgres.y.upgrading-to": []byte("newer"),
	}}
	for schema, want := range map[string]struct {
		engine   Engine
		erasures []string
	}{
		"":  {Engine{Image: "old"}, []string{"a", "b"}},
		"x": {Engine{Image: "new", Capabilities: []wire.Capability{wire.CapabilityQuotas}}, []string{"c"}},
		"y": {Engine{Capabilities: []wire.Capability{}, UpgradingTo: "newer"}, nil},
		"z": {},
	} {
		engine, erasures := engineIn(secret, prefixOf(schema)), erasuresIn(secret, prefixOf(schema))
		if !reflect.DeepEqual(engine, want.engine) || !slices.Equal(erasures, want.erasures) {
			t.Errorf("schema %q has %+v and the erasures %q", schema, engine, erasures)
		}
	}
}
