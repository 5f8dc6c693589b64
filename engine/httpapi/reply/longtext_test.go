package reply

import (
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/enginetest"
)

func TestALongTextIsEncodedAsAShortOneWouldBe(t *testing.T) {
	for padding := range 8 {
		text := strings.Repeat("x", padding) + strings.Repeat("😀\x00\"<é\u2029", textPiece/4)
		invalid := text[:textPiece-padding] + "\xff" + text
		reply := wire.Matches{Matches: []wire.Match{{Text: text}, {Text: "short"}, {Text: invalid}}}
		var got strings.Builder
		enginetest.Must(t, marshal(&got, reply, jsonOptions))
		want, err := json.Marshal(reply, jsonOptions)
		enginetest.Must(t, err)
		if got.String() != string(want) {
			t.Errorf("after %d bytes of padding, the encodings differ", padding)
		}
	}
}
