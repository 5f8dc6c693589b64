package terminal

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/internal/terminal/terminaltest"
)

func TestATerminalGetsABarThatFitsAndIsCleared(t *testing.T) {
	t.Setenv("TERM", "xterm")
	for columns, want := range map[uint16]string{
		46: "Importing [=====     ]  50% 1Ki/2Ki",
		30: "Importing  50% 1Ki/2Ki",
		8:  "Importi",
	} {
		terminal, written := terminaltest.Open(t, columns)
		progress := NewProgress(terminal, "Importing", 2048)
		progress.now = func() time.Time { return time.Now().Add(barInterval) }
		progress.Set(1024)
		progress.End()
		if got := written(); !strings.HasSuffix(got, fmt.Sprintf("\r%-*s\r%[1]*[3]s\r", int(columns)-1, want, "")) {
			t.Errorf("%d columns: got %q", columns, got)
		}
	}
}
