package storetest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// day is a timestamp that shows which touch it came from.
func day(n int) string { return fmt.Sprintf("%04d-01-01", 1000+n) }

func touchOf(number int64, version store.Version, time string) record.Touch {
	return record.Touch{Number: number, Version: version, Key: record.DigestOf("used"), Time: time}
}

// touchRun returns touches that share nothing, so that they take many bytes.
func touchRun(from, count int) []record.Touch {
	touches := make([]record.Touch, count)
	for i := range touches {
		touches[i] = touchOf(int64(1+from+i), 0, day(from+i))
	}
	return touches
}

func (f fixture) touch(touches ...record.Touch) {
	f.Helper()
	for frame := range store.EncodeTouches(f.store.ID(), slices.Values(touches)) {
		f.must(f.store.Touches().Append(f.Context(), frame))
	}
}

func (f fixture) touchesAfter(position store.TouchPosition) (touches []record.Touch, end store.TouchPosition) {
	f.Helper()
	for {
		page, err := f.store.Touches().Read(f.Context(), position)
		f.must(err)
		f.equal(true, page.Bytes() <= store.TouchPageBytes)
		touches = slices.AppendSeq(touches, page.Touches(f.store.ID()))
		position = page.Next
		if !position.Before(page.End) {
			return touches, position
		}
	}
}

func (f fixture) allTouches() []record.Touch {
	f.Helper()
	touches, _ := f.touchesAfter(store.TouchPosition{})
	return touches
}

func touchesAreReadInOrder(f fixture) {
	version := f.put(document("a", "")).Version
	var all []record.Touch
	var position store.TouchPosition
	for _, count := range []int{1, 1, 10, 4000, 1, 70} {
		added := touchRun(len(all), count)
		f.touch(added...)
		var read []record.Touch
		read, position = f.touchesAfter(position)
		f.equal(added, read)
		all = append(all, added...)
	}
	page, err := f.store.Touches().Read(f.Context(), position)
	f.must(err)
	f.equal(store.TouchPage{Next: position, End: position, Version: version}, page)

	f.must(f.store.Close())
	f.store = f.open("other")
	f.equal(0, len(f.allTouches()))
	f.store = f.open("acme")
	f.equal(all, f.allTouches())
}

func compactionKeepsWhatFollowsIt(f fixture) {
	f.touch(touchRun(0, 500)...)
	_, lagging := f.touchesAfter(store.TouchPosition{})
	for round := range 2 {
		f.touch(touchRun(500, 1000)...)
		last, late := touchRun(1500+round, 1), touchRun(1600+round, 1)
		f.touch(touchRun(0, 100)...)
		f.touch(last...)
		_, through := f.touchesAfter(store.TouchPosition{})

		live := append(touchRun(2000, 3000), last...)
		f.must(f.store.Touches().Compact(f.Context(), through, func(yield func([]byte) bool) {
			f.touch(late...)
			store.EncodeTouches(f.store.ID(), slices.Values(live))(yield)
		}))

		read, _ := f.touchesAfter(through)
		f.equal(late, read)
		for _, from := range []store.TouchPosition{{}, lagging} {
			read, _ = f.touchesAfter(from)
			// A store may keep the last of the old frames.
			f.equal(slices.Concat(live, late), slices.Compact(read))
		}
	}
}

func touchesGoWithTheirStore(f fixture) {
	f.put(document("a", ""))
	kept, oldID := touchRun(0, 3), f.store.ID()
	f.touch(kept...)
	imported := document("b", "")
	imported.Number = 1
	_, err := f.publish(true, imported)
	f.must(err)
	f.equal(0, len(f.allTouches()))

	_, err = f.restore(oldID)
	f.must(err)
	f.equal(kept, f.allTouches())

	f.must(f.store.Close())
	f.must(f.backend.Delete(f.Context(), "acme", ""))
	f.store = f.open("acme")
	f.equal(0, len(f.allTouches()))
}

func scansShowTouchesInAnyMemory(f fixture) {
	documents := make([]record.Record, 60)
	for i := range documents {
		documents[i] = document(fmt.Sprint(i), "")
		documents[i].Metadata = fmt.Appendf(nil, `{"used":%q,"n":1e0}`, day(0))
	}
	documents[1].Metadata = []byte(`{"used":"never"}`)
	documents[2].Metadata = fmt.Appendf(nil, `{"used":%q,"n":"%s"}`, day(0), strings.Repeat("x", 64<<10-28))
	version := f.put(documents...).Version
	var want []string
	for round := range 3 {
		for i := len(documents) - 1; i >= 0; i -= 1 + round {
			f.touch(touchOf(int64(i+1), version, day(i+round)+"T00:00"))
		}
	}
	f.put(documents[0])
	for i, d := range documents {
		round := 0
		if back := len(documents) - 1 - i; back%3 == 0 {
			round = 2
		} else if back%2 == 0 {
			round = 1
		}
		if i > 2 {
			d.Metadata = fmt.Appendf(nil, `{"used":"%sT00:00","n":1e0}`, day(i+round))
		}
		want = append(want, string(d.Metadata))
	}
	for _, bytes := range []int64{0, 2000, store.OverlayBytes(60)} {
		var got []string
		f.must(f.store.Export(f.Context(), bytes, func(r record.Record) error {
			got = append(got, string(r.Metadata))
			return nil
		}, func(store.JournalReader) error { return nil }))
		f.equal(want, got)
	}

	_, err := f.publish(true)
	f.must(err)
	var got []string
	_, err = f.backend.ScanReplaced(f.Context(), "acme", nil, 2000, func(r record.Record) {
		got = append(got, string(r.Metadata))
	})
	f.must(err)
	f.equal(want, got)
}

func patchesAreToldFromPuts(f fixture) {
	at := f.put(withVector("a", 1, 2), withVector("b", 3, 4)).Version
	patch := func(id string) store.Patch { return store.Patch{Key: key(id), Metadata: []byte(`{"n":1}`)} }
	f.put(withVector("b", 5, 6))
	f.commit(store.Batch{Patches: []store.Patch{patch("a"), patch("b")}})

	vectors, err := f.store.Vectors(f.Context(), []int64{1}, at)
	f.must(err)
	f.equal([][]float32{{1, 2}}, vectors)
	isPatch := func() map[string]bool {
		changes, _, err := f.changes(at)
		f.must(err)
		byID := map[string]bool{}
		for _, change := range changes {
			byID[change.Record.ID] = change.IsPatch
		}
		return byID
	}
	f.equal(map[string]bool{"a": true, "b": false}, isPatch())

	f.must(f.store.Close())
	f.store = f.open("acme")
	f.equal(false, isPatch()["b"])
	_, err = f.store.Vectors(f.Context(), []int64{2}, at)
	f.failsWith(store.ErrConflict, err)
}

func aScanThatACompactionOvertakesLosesNoTouch(f fixture) {
	const count = 4000
	touches := touchRun(0, count)
	f.touch(touches...)
	compact := sync.OnceFunc(func() {
		f.touch(touches[:500]...)
		_, through := f.touchesAfter(store.TouchPosition{})
		frames := store.EncodeTouches(f.store.ID(), slices.Values(touches))
		f.must(f.store.Touches().Compact(f.Context(), through, frames))
	})
	read := func(ctx context.Context, after store.TouchPosition) (store.TouchPage, error) {
		defer compact()
		return f.store.Touches().Read(ctx, after)
	}
	visit := store.WithTouches(f.Context(), read, f.store.ID(), store.OverlayBytes(count), func(r record.Record) error {
		f.equal(fmt.Sprintf(`{"used":%q}`, day(count-1)), string(r.Metadata))
		return nil
	})
	f.must(visit(record.Record{Number: count, Metadata: []byte(`{"used":"2000-01-01"}`)}))
}
