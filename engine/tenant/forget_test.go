package tenant_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/registry"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/tenant"
)

func TestForgettingFindsWhatIsWrittenWhileItReadsTheNotes(t *testing.T) {
	backend := &hookedBackend{Backend: newBackend(t)}
	s := newServer(t, backend, registry.Config{})
	digest := record.UserDigest("ann")
	save := func(id, user string) error {
		saved := note(id, "text")
		saved.Metadata = fmt.Appendf(nil, `{"project":"p","source":"s","saved_at":1,"metadata":{"user":%q}}`, user)
		_, _, err := s.Tenant("acme").InsertNote(t.Context(), saved, tenant.WriteOptions{})
		return err
	}
	hers := numbered(0, 1)[0]
	hers.Metadata = fmt.Appendf(nil, `{%q:%q}`, record.UserKey, digest)
	must(t, errors.Join(s.Put("acme", hers), save("reused", "ann"), save("his", "bob"), save("early", "ann")))

	backend.onNth(1, "fetch", func() error {
		merging := tenant.WriteOptions{Origin: &tenant.Origin{History: store.KeepOld}, KeepHistory: time.Hour}
		acme := s.Tenant("acme")
		_, mergeErr := acme.Write(t.Context(), tenant.Change{Delete: &tenant.Selection{}}, merging)
		_, deleteErr := acme.DeleteNotes(t.Context(), tenant.NoteSelection{Numbers: []int64{2}}, tenant.WriteOptions{})
		return errors.Join(mergeErr, deleteErr, save("late", "ann"), save("reused", "bob"))
	})
	forgotten, _, err := s.Tenant("acme").ForgetUser(t.Context(), digest, false, tenant.WriteOptions{})
	must(t, err)
	left, err := s.Tenant("acme").ListNotes(t.Context(), "", tenant.NoteListing{Limit: 10})
	must(t, err)
	if forgotten.Notes != 2 || forgotten.History != 1 || left.Total != 2 ||
		left.Records[0].ID != "reused" || left.Records[1].ID != "his" {
		t.Errorf("got %+v, which left %+v", forgotten, left)
	}
}

func TestOnlyACommitThatLosesItsAnswerIsInDoubt(t *testing.T) {
	backend := &hookedBackend{Backend: newBackend(t)}
	s := newServer(t, backend, registry.Config{})
	must(t, s.Put("acme", numbered(0, 1)...))
	for _, c := range []struct {
		step      string
		cause     error
		isInDoubt bool
	}{
		{"committed", record.ErrUnavailable, true},
		{"commit", record.ErrDiskFull, false},
		{"version read", record.ErrUnavailable, false},
	} {
		backend.onNth(1, c.step, func() error { return c.cause })
		if err := s.Put("acme", numbered(0, 1)...); !errors.Is(err, c.cause) || tenant.IsInDoubt(err) != c.isInDoubt {
			t.Errorf("at %s: got %v, and in doubt: %t", c.step, err, tenant.IsInDoubt(err))
		}
	}
}
