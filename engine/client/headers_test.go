package client

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/wire"
)

func TestAUserWhoseNameDoesNotFitAHeaderIsSentAsADigestToo(t *testing.T) {
	long := strings.Repeat("é", wire.MaxLabelBytes/2-1) + "a"
	shown := map[string]string{"": "", "a+b c\r\n%": "a+b c\r\n%", "a\xff": "a\ufffd", long + "é": long}
	for name, want := range shown {
		header := http.Header{}
		WriteOptions{User: &name}.addTo(header)
		values := header.Values(wire.RunUserHeader)
		if len(values) != 1 {
			t.Fatalf("%q: got %q", name, values)
		}
		if got, err := url.PathUnescape(values[0]); err != nil || got != want {
			t.Errorf("%q: got %q, %v", name, got, err)
		}
		if hasDigest := header.Get(wire.RunUserDigestHeader) == record.UserDigest(name); hasDigest != (name != want) {
			t.Errorf("%q: got %q", name, header)
		}
	}
}
