package terminal

import (
	"strings"
	"testing"
	"time"
)

func TestALogGetsALineNowAndThen(t *testing.T) {
	var log strings.Builder
	progress := NewProgress(&log, "Exporting", 4096)
	now := progress.shownAt
	progress.now = func() time.Time { return now }
	for range 5 {
		now = now.Add(lineInterval * 2 / 3)
		_, _ = progress.Write(make([]byte, 1536))
	}
	progress.End()
	now = now.Add(time.Hour)
	progress.Set(1)
	if got := log.String(); got != "Exporting: 75% 3Ki/4Ki\nExporting: 100% 6Ki/6Ki\n" {
		t.Errorf("got %q", got)
	}
}
