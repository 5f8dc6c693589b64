package wire_test

import (
	"slices"
	"testing"

	"github.com/go-json-experiment/json"

	"crewmemory.dev/warm-operator/engine/wire"
)

// infoOfVersion020 is a reply of version 0.2.0 to GET /api/v1/info.
const infoOfVersion020 = `{"input_dim":2,"max_top_k":5,"embedding_model":"m","embedding_revision":"r",
	"limits":{"batch":1000,"page":1000,"document_ids":1000,"id_bytes":256,"text_bytes":65536,"metadata_bytes":65536,
	"body_bytes":33554432,"item_bytes":4194304,"nesting":128,"filter_bytes":1048576,"filter_conditions":1024,
	"in_values":1024},"tenant":"acme"}`

// Other versions of the operator read these names, so they are spelt out.
var (
	inVersion020    = []wire.Capability{"quotas", "own_keys", "metrics_keys", "erasure", "export", "notes"}
	sinceVersion020 = []wire.Capability{
		"long_text", "partial_query", "write_check", "recall", "children", "storage_guard", "jobs", "merge",
		"replaced_delete", "model_change", "touch", "postgres_ca",
		"accepted_loss", "history", "retention",
	}
)

func parseInfo(t *testing.T, reply string) (info wire.Info) {
	t.Helper()
	if err := json.Unmarshal([]byte(reply), &info); err != nil {
		t.Fatal(err)
	}
	return info
}

func encodeInfo(t *testing.T, info wire.Info) string {
	t.Helper()
	reply, err := json.Marshal(info)
	if err != nil {
		t.Fatal(err)
	}
	return string(reply)
}

func TestAServerHasWhatItListsOrElseWhatVersion020Had(t *testing.T) {
	current := slices.Concat(inVersion020, sinceVersion020)
	for name, c := range map[string]struct {
		reply string
		want  []wire.Capability
	}{
		"version 0.2.0":                {infoOfVersion020, inVersion020},
		"version 0.2.0, encoded again": {encodeInfo(t, parseInfo(t, infoOfVersion020)), inVersion020},
		"this version":                 {encodeInfo(t, wire.Info{Capabilities: wire.Capabilities()}), current},
		"an empty list":                {`{"capabilities":[]}`, nil},
		"a later version":              {`{"capabilities":["export","later"]}`, []wire.Capability{"export", "later"}},
	} {
		info := parseInfo(t, c.reply)
		got := slices.DeleteFunc(slices.Concat(current, []wire.Capability{"later"}), func(c wire.Capability) bool {
			return !info.Has(c)
		})
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: has %q, want %q", name, got, c.want)
		}
	}
}

func TestThisVersionListsEachCapabilityOnce(t *testing.T) {
	if got, want := wire.Capabilities(), slices.Concat(inVersion020, sinceVersion020); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
