package store

import (
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"

	"crewmemory.dev/warm-operator/engine/record"
)

func TestOnlyTheSameBatchIsReplayed(t *testing.T) {
	idempotency := IdempotencyRecord{Key: "key", Digest: []byte("digest")}
	saved, err := idempotency.Save(Result{Version: 2, Deleted: 1}, true)
	if err != nil || string(saved.JSON) != `{"version":2,"deleted":1}` {
		t.Fatalf("saved %s: %v", saved.JSON, err)
	}
	for name, c := range map[string]struct {
		saved SavedResult
		want  Result
		err   error
	}{
		"the same batch":   {saved, Result{Version: 2, Deleted: 1, Replayed: true}, nil},
		"an unknown key":   {SavedResult{}, Result{}, nil},
		"another batch":    {SavedResult{Digest: []byte("other"), JSON: saved.JSON}, Result{}, record.ErrKeyReused},
		"a damaged result": {SavedResult{Digest: saved.Digest, JSON: []byte("{")}, Result{}, record.ErrDamaged},
	} {
		if got, err := idempotency.Replay(c.saved); !errors.Is(err, c.err) || !cmp.Equal(got, c.want) {
			t.Errorf("%s: got %+v and %v, want %+v and %v", name, got, err, c.want, c.err)
		}
	}
}
