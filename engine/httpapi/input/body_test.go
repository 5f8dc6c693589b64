package input

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/httpapi/throttle"
	"crewmemory.dev/warm-operator/engine/record"
)

type deadlineRecorder struct {
	http.ResponseWriter
	deadline time.Time
}

func (r *deadlineRecorder) SetReadDeadline(deadline time.Time) error {
	r.deadline = deadline
	return nil
}

// If the time had run out, the rest of the body could not be drained, and the client would not see the refusal.
func TestAWaitThatEndsInARefusalLeavesTheClientItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size, bodyTimeout, queueTimeout = 2 << 20, time.Second, time.Minute
		tenant := throttle.NewSet(budget.Divide(1<<30), queueTimeout, 0).Enter("a")
		if err := tenant.WriteBodies.Acquire(t.Context(), size); err != nil {
			t.Fatal(err)
		}
		response := &deadlineRecorder{}
		request := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(strings.Repeat(" ", size)))
		body := NewBody(NewStream(response, request, bodyTimeout), Limits{MaxBytes: size}, tenant, true)
		defer body.Release()
		if _, err := DecodeDocument(t.Context(), body); !errors.Is(err, record.ErrBusy) {
			t.Fatalf("got %v, want a refusal", err)
		}
		if left := time.Until(response.deadline); left != bodyTimeout {
			t.Errorf("the client has %v left, want %v", left, bodyTimeout)
		}
	})
}
