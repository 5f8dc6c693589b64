package audit

import (
	"log/slog"
	"strings"
	"testing"
)

func TestAnEventIsOneLineAtAnyLevelWhateverTheCallerClaims(t *testing.T) {
	var out strings.Builder
	log := slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{Level: slog.LevelError}))
	Write(t.Context(), log, Event{Actor: Actor{Tenant: "acme"}, Action: Expire, Count: 3})
	actor := Actor{Tenant: "acme", KeyID: "k", RequestID: "r", ClaimedCaller: "me\n\x1b[2Jkey_id=other"}
	Write(t.Context(), log, Event{Actor: actor, Action: Export, Count: 2, Outcome: Failed})

	want := []string{
		` level=INFO msg=audit action=expire outcome=done tenant=acme key_id="" count=3`,
		` level=INFO msg=audit action=export outcome=failed tenant=acme key_id=k count=2` +
			` claimed_caller="me\n\x1b[2Jkey_id=other" request_id=r`,
	}
	lines := strings.Split(strings.TrimSpace(out.String()), "\n")
	if len(lines) != 2 || !strings.HasSuffix(lines[0], want[0]) || !strings.HasSuffix(lines[1], want[1]) {
		t.Errorf("got %q\nwant %q", lines, want)
	}
}
