package input

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestScanIgnoresWhatIsInStringsWhereverReadsEnd(t *testing.T) {
	piece := rapid.SampledFrom([]string{`\\`, `\"`, `\n`, `a`, `:`, `{`, `[`, `]`, `}`})
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOf(piece).Draw(t, "text"), "")
		var s structureScanner
		for data := fmt.Appendf(nil, `{"%s":["%[1]s",{"a":"%[1]s"}],"":1}`, text); len(data) > 0; {
			n := rapid.IntRange(0, len(data)).Draw(t, "read")
			s.scan(data[:n])
			data = data[n:]
		}
		if s.members != 3 || s.maxDepth != 3 || s.depth != 0 || s.inString {
			t.Fatalf("got %+v", s)
		}
	})
}
