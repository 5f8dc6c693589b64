package commands

import (
	"strings"
	"testing"

	"crewmemory.dev/warm-operator/internal/terminal/terminaltest"
)

func TestATerminalIsNeitherWrittenToNorReadFrom(t *testing.T) {
	terminal, written := terminaltest.Open(t, 80)
	_, asOutput := createDestination(standardStream, terminal)
	_, byName := createDestination(terminal.Name(), nil)
	_, asInput := openSource(t.Context(), standardStream, terminal)
	for _, err := range []error{asOutput, byName, asInput} {
		if err == nil || !strings.Contains(err.Error(), "terminal") {
			t.Errorf("got %v", err)
		}
	}
	if got := written(); got != "" {
		t.Errorf("got %q", got)
	}
}
