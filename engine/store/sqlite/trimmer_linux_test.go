//go:build privileged

package sqlite

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/history"
	"crewmemory.dev/warm-operator/engine/store/storetest"
)

const stateBytes = 100_000

// rewrite replaces one of a tenant's documents again and again. Each time is a run, and keeps the old state.
func (v *smallVolume) rewrite(tenant string, times int) {
	v.Helper()
	for range times {
		text := fmt.Sprintf("<%s %d>%s", tenant, v.serial, strings.Repeat("x", stateBytes))
		v.expect(tenant+" rewrites", v.commit(tenant, keeping(fmt.Sprint(v.serial), document("!", text, 2))))
	}
}

func (v *smallVolume) close(tenant string) {
	must(v, v.store(tenant).Close())
	delete(v.opened, tenant)
}

func TestHistoryThatFillsAVolumeGivesWayOldestFirst(t *testing.T) {
	onSmallVolume(t, func(v *smallVolume) {
		v.rewrite("quiet", 5)
		v.rewrite("a", 300)
		kept := v.store("a").keptStates()
		v.expect("history uses most of the room", kept > 100 && kept < 200)
		v.expect("the other tenant keeps its history", v.store("quiet").keptStates() == 4)
		v.awaitClean()
		must(t, checkErased(v.path, "<a 50>"))
		v.expect("the newest is kept", checkErased(v.path, "<a 303>") != nil)
		v.expect("the volume is not called full", v.d.Room("a") > 10<<20 && v.d.Disk().AvailableBytes > 10<<20)
		must(t, v.d.CheckRoom(t.Context(), "a", 2<<20))
		v.expect("a write that can never fit is refused", !v.save("a", 10_000))
		v.expect("neither has cost any history", v.store("a").keptStates() == kept)
		v.checkContents()
	})
}

func TestOtherTenantsHistoryGivesWayToRecords(t *testing.T) {
	for name, leave := range map[string]func(*smallVolume){
		"open":   func(*smallVolume) {},
		"closed": func(v *smallVolume) { v.close("other") },
		"after a crash": func(v *smallVolume) {
			v.crash(func() {})
			v.d.cleaner.resume(storetest.Space)
		},
		"replaced": func(v *smallVolume) {
			v.close("other")
			draft, err := v.d.Draft(v.Context(), "other", storetest.Space)
			must(v, err)
			_, err = draft.Publish(v.Context(), true)
			must(v, err)
			must(v, draft.Close())
			delete(v.want, "other")
		},
	} {
		t.Run(name, func(t *testing.T) {
			onSmallVolume(t, func(v *smallVolume) {
				v.rewrite("other", 100)
				leave(v)
				v.expect("history counts as room", v.d.Room("a") > 12<<20)
				v.rewrite("a", 3)
				v.saveUntilRefused("a")
				v.expect("records have all the room", len(v.want["a"]) > 3000 && v.d.Room("a") < 100<<10)
				v.expect("no history is left", v.store("a").keptStates()+v.store("other").keptStates() == 0)
				v.checkContents()
			})
		})
	}
}

func TestAStoreThatIsRefusedKeepsItsHistoryUntouched(t *testing.T) {
	onSmallVolume(t, func(v *smallVolume) {
		v.rewrite("a", 100)
		v.awaitClean()
		path := filesOf(v.d).database
		v.stop()
		before, err := os.ReadFile(path)
		must(t, err)
		before = bytes.ReplaceAll(before, []byte("<a 50>"), []byte("damage"))
		must(t, os.WriteFile(path, before, fileMode))
		v.start()
		v.d.cleaner.resume(storetest.Space)
		v.saveUntilRefused("other")
		after, err := os.ReadFile(path)
		must(t, err)
		v.expect("the damaged store is as it was", bytes.Equal(before, after))
		v.expect("its history does not count as room", v.d.Room("other") < 100<<10)
	})
}

func TestAnImportDisplacesHistory(t *testing.T) {
	onSmallVolume(t, func(v *smallVolume) {
		v.rewrite("a", 170)
		draft, err := v.d.Draft(t.Context(), "a", storetest.Space)
		must(t, err)
		defer draft.Close()
		for i := range 80 {
			r := document(fmt.Sprint(i), strings.Repeat("x", stateBytes), 2)
			must(t, draft.Add(t.Context(), []record.Record{r}))
		}
	})
}

func TestAWriteWhoseOldStatesDoNotFitKeepsNoneAndDropsNoOthers(t *testing.T) {
	onSmallVolume(t, func(v *smallVolume) {
		v.rewrite("other", 20)
		v.rewrite("a", 5)
		merge := keeping("merge")
		for i := range 80 {
			r := document(fmt.Sprint(i), strings.Repeat("x", stateBytes), 2)
			v.expect("a saves", v.commit("a", store.Batch{Puts: []record.Record{r}}))
			merge.Deletes = append(merge.Deletes, r.Key)
		}
		merge.Puts = []record.Record{document("merged", "short", 2)}
		v.expect("the merge succeeds", v.commit("a", merge))
		v.expect("history is as it was", v.store("a").keptStates() == 4 && v.store("other").keptStates() == 19)
		must(t, v.store("a").ReadJournal(t.Context(), func(journal store.JournalReader) error {
			view := history.View{Journal: journal, Now: merge.Origin.Time, Keep: store.DefaultHistory}
			_, err := view.Changes(t.Context(), "merge", history.Page{Limit: 1})
			return err
		}))
		v.checkContents()
	})
}

func TestHistoryStaysWhileDroppingItWouldFreeNothing(t *testing.T) {
	onSmallVolume(t, func(v *smallVolume) {
		v.rewrite("other", 100)
		end := v.pin("other")
		v.saveUntilRefused("a")
		v.expect("a store that is being exported keeps its history", v.store("other").keptStates() == 99)
		end()
		v.expect("it gives way afterwards", v.save("a", 200))
	})
}

func TestMuchHistoryCanBeErasedFromAVolumeThatSomethingElseHasFilled(t *testing.T) {
	for name, c := range map[string]struct{ documents, textBytes, states, deleted int }{
		"long states":  {1, stateBytes, 100, 1},
		"short states": {1000, 200, 5, 1000},
		"some of many": {1000, 200, 5, 200},
	} {
		t.Run(name, func(t *testing.T) {
			onSmallVolume(t, func(v *smallVolume) {
				for state := range c.states {
					batch := keeping(fmt.Sprint(state))
					for i := range c.documents {
						id := fmt.Sprintf("<%04d>", i)
						batch.Puts = append(batch.Puts, document(id, id+strings.Repeat("x", c.textBytes), 2))
					}
					v.expect("a saves", v.commit("a", batch))
				}
				v.awaitClean()
				v.stop()
				v.takeBytes()
				v.start()
				v.expect("a deletes", v.delete("a", c.deleted))
				v.awaitClean()
				must(t, checkErased(v.path, "<0000>"))
				v.checkContents()
			})
		})
	}
}

func TestAStoreWithoutAJournalIsUsedOnAVolumeWithNothingFree(t *testing.T) {
	onSmallVolume(t, func(v *smallVolume) {
		fixture, err := os.ReadFile(fixturePath(2))
		must(t, err)
		files := filesOf(v.d)
		v.stop()
		must(t, os.MkdirAll(files.dir, directoryMode))
		must(t, os.WriteFile(files.database, fixture, fileMode))
		v.takeBytes()
		v.start()
		s, err := v.d.Open(t.Context(), "a", fixtureSpace, false)
		must(t, err)
		defer s.Close()
		var keys []record.Key
		must(t, s.(*tenantStore).Export(t.Context(), store.OverlayBytes(3), func(r record.Record) error {
			keys = append(keys, r.Key)
			return nil
		}, func(journal store.JournalReader) error {
			_, err := history.ReadStats(t.Context(), journal)
			return err
		}))
		v.expect("reading needed no room", len(keys) == 3 && v.free() == 0)
		for i, mode := range []store.HistoryMode{store.EraseOld, store.KeepOld} {
			result, err := s.Commit(t.Context(), storetest.InRun("run", mode, store.Batch{Deletes: keys[i : i+1]}))
			must(t, err)
			v.expect("a deletes", result.Deleted == 1)
		}
		v.awaitClean()
		must(t, checkErased(v.path, "replaced"))
	})
}
