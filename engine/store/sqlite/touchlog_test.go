package sqlite

import (
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/storetest"
)

func TestADamagedTouchLogKeepsItsStartAndTakesMore(t *testing.T) {
	for name, c := range map[string]struct {
		harm func(log []byte) []byte
		want []int64
	}{
		"cut short":     {func(log []byte) []byte { return log[:len(log)-1] }, []int64{1, 2, 4}},
		"zeros":         {func(log []byte) []byte { return append(log, make([]byte, 4096)...) }, []int64{1, 2, 3, 4}},
		"a flipped bit": {func(log []byte) []byte { log[len(log)/2] ^= 1; return log }, []int64{1, 4}},
	} {
		t.Run(name, func(t *testing.T) {
			data := t.TempDir()
			directory, err := Lock(data, slog.Default())
			must(t, err)
			defer directory.Close()
			// Each call opens the store anew, and returns the numbers that the log then has.
			touch := func(numbers ...int64) (logged []int64) {
				s, err := directory.Open(t.Context(), "a", storetest.Space, true)
				must(t, err)
				defer s.Close()
				for _, number := range numbers {
					touches := slices.Values([]record.Touch{{Number: number, Time: "2026-01-01"}})
					for frame := range store.EncodeTouches(s.ID(), touches) {
						must(t, s.Touches().Append(t.Context(), frame))
					}
				}
				page, err := s.Touches().Read(t.Context(), store.TouchPosition{})
				must(t, err)
				for touch := range page.Touches(s.ID()) {
					logged = append(logged, touch.Number)
				}
				return logged
			}
			touch(1, 2, 3)
			path := filepath.Join(rootIn(data).pathOf("a"), "touches")
			log, err := os.ReadFile(path)
			must(t, err)
			must(t, os.WriteFile(path, c.harm(log), fileMode))

			touch(4)
			if got := touch(); !slices.Equal(got, c.want) {
				t.Errorf("the log has %v, want %v", got, c.want)
			}
		})
	}
}
