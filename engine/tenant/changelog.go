package tenant

import (
	"slices"

	"crewmemory.dev/warm-operator/engine/record"
)

// A changeLog lists the records that were put or removed since a keyword index last took the list. That
// costs a write next to nothing, and leaves the reading of text to the next keyword search.
//
// A log that outgrows its limit stops, as it is before its first use. The index is then built again.
type changeLog struct {
	numbers []int64
	// limit is 0 while the log is stopped.
	limit int
}

// changeLogs has a log for each kind of record.
type changeLogs struct{ documents, notes changeLog }

func (l *changeLogs) of(kind record.Kind) *changeLog {
	if kind == record.Note {
		return &l.notes
	}
	return &l.documents
}

// changeLogLimit allows as many changes as there are records. After more, a rebuild costs little more than an update.
func changeLogLimit(records int) int { return max(records, 1024) }

// changeLogFootprint is the most that a log with this limit takes, with the room that append leaves.
func changeLogFootprint(limit int) int64 { return 12 * int64(limit) }

func (l *changeLog) add(number int64) {
	if len(l.numbers) == l.limit {
		l.stop()
		return
	}
	l.numbers = append(l.numbers, number)
}

func (l *changeLog) stop() { *l = changeLog{} }

// restart empties the log, and returns what it held, together with more, in order and without repeats.
// It reports false if the log had stopped.
func (l *changeLog) restart(limit int, more []int64) (numbers []int64, isComplete bool) {
	old := *l
	*l = changeLog{limit: limit}
	if old.limit == 0 {
		return nil, false
	}
	numbers = append(old.numbers, more...) //nolint:gocritic // the log has given up its slice
	slices.Sort(numbers)
	return slices.Compact(numbers), true
}
