package history

import (
	"context"
	"fmt"
	"testing"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/test/enginetest"
)

// unchanging drops what is written, so that a benchmark measures this package alone.
type unchanging struct{ *memoryJournal }

func (unchanging) Write(context.Context, [][]byte, []store.Entry) error { return nil }

func BenchmarkRecordingAdds(b *testing.B) {
	for _, count := range []int{1, 1000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			s := newStore(b)
			s.write("run", store.EraseOld, "a=1")
			batch := store.Batch{Origin: s.origin("run", store.EraseOld)}
			for _, id := range numbered("%d", count) {
				batch.Puts = append(batch.Puts, document(id, "text"))
			}
			plan, err := store.NewPlanner(s.totals, 2).Plan(batch, map[record.Key]store.Row{})
			enginetest.Must(b, err)
			b.ReportAllocs()
			for b.Loop() {
				s.asked = s.asked[:0]
				recorder := NewRecorder(unchanging{s.memoryJournal}, batch)
				enginetest.Must(b, recorder.Record(b.Context(), batch, plan))
				_, err := recorder.Finish(b.Context(), plan, 2)
				enginetest.Must(b, err)
			}
		})
	}
}

func BenchmarkPlanningARevertOf100000Adds(b *testing.B) {
	s := newStore(b)
	s.write("run", store.EraseOld, numbered("%036d=text", 100_000)...)
	var reserved int64
	for b.Loop() {
		reserved, s.asked = 0, s.asked[:0]
		s.plan(RevertOptions{Run: "run", Reserve: func(bytes int64) error {
			reserved += bytes
			return nil
		}})
	}
	b.ReportMetric(float64(reserved)/1e6, "MB-reserved")
}
