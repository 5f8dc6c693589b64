package keyword

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestALongTextHasTheWordsThatItWouldIfFoldedWhole(t *testing.T) {
	for _, unit := range []string{"Déjà vu, straße ", "東京の天気。", "e\u0301a \u0301b-c "} {
		text := strings.Repeat(unit, 3*pieceBytes/len(unit))
		if !slices.Equal(slices.Collect(words(text)), slices.Collect(split(text, true))) {
			t.Errorf("the terms of a run of %q differ", unit)
		}
	}
}

func TestALongTextWithNoSpacesIsCutBetweenCharacters(t *testing.T) {
	const characters = pieceBytes
	var found int
	for term := range words(strings.Repeat("記", characters)) {
		if term == "記" {
			found++
		}
	}
	if found != characters {
		t.Errorf("got %d characters, want %d", found, characters)
	}
}

func TestATextOfManyWordsIsStoppedSoonAfterItPassesABound(t *testing.T) {
	const bound = 1 << 20
	var text strings.Builder
	for i := 0; text.Len() < 1<<20; i++ {
		fmt.Fprintf(&text, "%x ", i)
	}
	x, errFull := New(), errors.New("full")
	err := x.Put(1, text.String(), func(footprint int64) error {
		if footprint > bound {
			return errFull
		}
		return nil
	})
	if !errors.Is(err, errFull) || x.Footprint() > bound+bound/4 {
		t.Errorf("got %v at %d bytes", err, x.Footprint())
	}
}
