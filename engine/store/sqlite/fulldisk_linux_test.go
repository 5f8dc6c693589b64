//go:build privileged

package sqlite

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/storetest"
	"crewmemory.dev/warm-operator/test/enginetest"
)

// A smallVolume has a data directory, and knows what each of its tenants should hold.
type smallVolume struct {
	*testing.T
	path   string
	d      *Directory
	opened map[string]testStore
	want   map[string]map[string]string
	serial int
}

func onSmallVolume(t *testing.T, test func(*smallVolume)) {
	t.Parallel()
	enginetest.InPrivateMounts(t, func() {
		v := &smallVolume{T: t, path: t.TempDir(), want: map[string]map[string]string{}}
		enginetest.MountTmpfs(t, v.path, "size=24m,nr_inodes=100")
		v.start()
		defer v.stop()
		test(v)
	})
}

func (v *smallVolume) start() {
	d, err := Lock(filepath.Join(v.path, "data"), slog.Default())
	must(v, err)
	v.d, v.opened = d, map[string]testStore{}
	d.Resume(storetest.Space)
}

func (v *smallVolume) stop() {
	for _, s := range v.opened {
		must(v, s.Close())
	}
	must(v, v.d.Close())
}

// crash leaves the tenants' files as they are now, but for the logs' indexes. It calls meanwhile before the restart.
func (v *smallVolume) crash(meanwhile func(), readers ...func()) {
	v.d.stop()
	v.d.background.Wait()
	root, image := string(v.d.catalog.root), v.TempDir()
	must(v, os.CopyFS(image, os.DirFS(root)))
	for _, end := range readers {
		end()
	}
	v.stop()
	indexes, err := filepath.Glob(filepath.Join(image, "*", "*-shm"))
	for _, index := range indexes {
		err = errors.Join(err, os.Remove(index))
	}
	must(v, errors.Join(err, os.RemoveAll(root), os.CopyFS(root, os.DirFS(image))))
	meanwhile()
	v.start()
}

func (v *smallVolume) store(tenant string) testStore {
	if _, isOpen := v.opened[tenant]; !isOpen {
		v.opened[tenant] = openTenant(v.T, v.d, tenant)
	}
	return v.opened[tenant]
}

// commit returns false if the disk is full.
func (v *smallVolume) commit(tenant string, batch store.Batch) bool {
	v.Helper()
	v.serial++
	if batch.Origin == nil {
		batch = storetest.InRun("", store.EraseOld, batch)
	}
	_, err := v.store(tenant).Commit(v.Context(), keyed(batch, v.serial, time.Hour))
	if errors.Is(err, record.ErrDiskFull) || errors.Is(err, errReadersRemain) {
		return false
	}
	must(v, err)
	if v.want[tenant] == nil {
		v.want[tenant] = map[string]string{}
	}
	for _, key := range batch.Deletes {
		delete(v.want[tenant], key.ID)
	}
	for _, r := range batch.Puts {
		v.want[tenant][r.ID] = r.Text
	}
	return true
}

func (v *smallVolume) save(tenant string, count int) bool {
	var batch store.Batch
	for i := range count {
		id := fmt.Sprint(v.serial, "-", i)
		batch.Puts = append(batch.Puts, document(id, strings.Repeat(id, 3000/len(id)), 2))
	}
	return v.commit(tenant, batch)
}

func (v *smallVolume) delete(tenant string, count int) bool {
	var batch store.Batch
	ids := slices.Sorted(maps.Keys(v.want[tenant]))
	for _, id := range ids[:min(count, len(ids))] {
		batch.Deletes = append(batch.Deletes, record.Key{Kind: record.Document, ID: id})
	}
	return v.commit(tenant, batch)
}

func (v *smallVolume) saveUntilRefused(tenant string) {
	for _, count := range []int{100, 10, 1} {
		for isSaved := true; isSaved; {
			isSaved = v.save(tenant, count)
		}
	}
}

func (v *smallVolume) expect(what string, holds bool) {
	v.Helper()
	if !holds {
		v.Fatalf("want that %s; %d bytes are free", what, v.free())
	}
}

func (v *smallVolume) free() int64 {
	found, err := measureVolume(v.path)
	must(v, err)
	return found.free
}

// pin begins a read, and makes it seem to have been going on for long.
func (v *smallVolume) pin(tenant string) (end func()) {
	pool := v.store(tenant).pool
	begun, release, ended := make(chan struct{}), make(chan struct{}), make(chan error)
	go func() {
		ended <- pool.read(v.Context(), func(c *connection) error {
			_, err := readVersion(c)
			close(begun)
			<-release
			return err
		})
	}()
	<-begun
	longAgo := time.Now().Add(-time.Hour)
	pool.mu.Lock()
	pool.began = slices.Insert(pool.began, 0, longAgo)
	pool.mu.Unlock()
	return sync.OnceFunc(func() {
		close(release)
		must(v, <-ended)
		pool.endRead(longAgo)
	})
}

func (v *smallVolume) checkContents() {
	v.Helper()
	for tenant, want := range v.want {
		got := map[string]string{}
		_, err := v.store(tenant).Snapshot(v.Context(), nil, func(r record.Record) error {
			got[r.ID] = r.Text
			return nil
		})
		if err != nil || !maps.Equal(got, want) {
			v.Fatalf("%s has %d records, want %d: %v", tenant, len(got), len(want), err)
		}
	}
}

// takeBytes and takeInodes are something else that fills the volume.
func (v *smallVolume) takeBytes() {
	other, err := os.OpenFile(filepath.Join(v.path, "other"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, fileMode)
	must(v, err)
	defer other.Close()
	if _, err := other.Write(make([]byte, v.free()+1<<20)); !errors.Is(err, syscall.ENOSPC) {
		v.Fatalf("the disk did not fill: %v", err)
	}
}

func (v *smallVolume) takeInodes() {
	for i := 0; os.WriteFile(filepath.Join(v.path, fmt.Sprint("other", i)), nil, fileMode) == nil; i++ {
		v.expect("inodes run out", i < 100)
	}
}

func (v *smallVolume) remove(pattern string) {
	paths, err := filepath.Glob(filepath.Join(v.path, pattern))
	for _, path := range paths {
		err = errors.Join(err, os.Remove(path))
	}
	must(v, err)
}

func (v *smallVolume) awaitClean() {
	v.Helper()
	enginetest.Eventually(v.T, func() error {
		state := v.d.catalog.dir("a").state
		if state.files.measure().log > 0 || state.needsScrub.Load() {
			return fmt.Errorf("a is not clean, and %d bytes are free", v.free())
		}
		return nil
	})
}

func TestATenantWhoseLogIsPinnedLeavesRoomForItsCheckpointAndForOthers(t *testing.T) {
	onSmallVolume(t, func(v *smallVolume) {
		v.expect("both save", v.save("a", 500) && v.save("b", 10))
		v.d.Cleanup(t.Context())
		files, end := v.store("a").state.files, v.pin("a")
		v.saveUntilRefused("a")
		deletes := 0
		for v.delete("a", 1) {
			deletes++
			v.d.Cleanup(t.Context())
		}
		v.expect("a full disk allows deletes", deletes > 10)
		v.expect("the other tenant saves and deletes", v.save("b", 10) && v.delete("b", 1))

		free, before, room := v.free(), files.measure(), v.d.Room("a")
		v.crash(func() {}, end)
		v.d.stop()
		v.expect("a restart still counts the debt", v.d.Room("a") < room+1<<20)
		v.checkContents()
		must(t, v.store("a").Close())
		delete(v.opened, "a")
		growth := files.measure().database - before.database
		v.expect(
			"the file's growth had room beside most of the reserve",
			growth > 2<<20 && free-growth > minReserve*3/4,
		)
	})
}

// wedge leaves what version 0.2.0 could: no byte free, and a log that holds far more than its file.
func (v *smallVolume) wedge(alsoInodes bool) {
	v.expect("both save", v.save("a", 100) && v.save("b", 10))
	v.d.Cleanup(v.Context())
	end := v.pin("a")
	v.saveUntilRefused("a")
	v.crash(func() {
		v.remove("data/ballast*")
		v.takeBytes()
		if alsoInodes {
			v.takeInodes()
		}
	}, end)
}

func TestAWedgedVolumeRecoversAndLosesNothing(t *testing.T) {
	for name, remedy := range map[string]func(*smallVolume){
		"by itself":           func(*smallVolume) {},
		"by a delete":         func(v *smallVolume) { v.expect("a deletes", v.delete("a", 1)) },
		"by another's delete": func(v *smallVolume) { v.expect("b deletes", v.delete("b", 1)) },
		"by a reset":          func(v *smallVolume) { v.expect("a is reset", v.delete("a", 1e6)) },
		"by an erasure": func(v *smallVolume) {
			must(v, v.d.Delete(v.Context(), "a", ""))
			delete(v.want, "a")
		},
	} {
		t.Run(name, func(t *testing.T) {
			onSmallVolume(t, func(v *smallVolume) {
				v.wedge(false)
				remedy(v)
				v.awaitClean()
				v.checkContents()
				v.expect("b deletes", v.delete("b", 1))
				v.remove("other")
				v.expect("both save", v.save("a", 1) && v.save("b", 1))
				v.store("a").clean()
			})
		})
	}
}

func TestAWedgedVolumeWithNoInodeIsReadAndRecoversWhileItIsOpen(t *testing.T) {
	onSmallVolume(t, func(v *smallVolume) {
		v.wedge(true)
		v.checkContents()
		v.awaitClean()
		v.checkContents()
	})
}

func TestClosedStoresAreReadWithNothingFreeAndSeeLaterWrites(t *testing.T) {
	for name, fill := range map[string]func(*smallVolume){
		"no byte": (*smallVolume).takeBytes, "no inode": (*smallVolume).takeInodes,
	} {
		t.Run(name, func(t *testing.T) {
			onSmallVolume(t, func(v *smallVolume) {
				v.d.stop()
				v.expect("both save", v.save("closed", 10) && v.save("crashed", 10))
				must(t, v.store("closed").Close())
				v.crash(func() {
					v.remove("data/ballast*")
					fill(v)
				})
				v.d.stop()
				inventory, err := v.d.Inventory(t.Context(), storetest.Space)
				must(t, err)
				for _, found := range inventory.Stores {
					must(t, found.Refusal)
				}
				v.checkContents()
				v.expect("a save is refused", !v.save("closed", 1))
				v.checkContents()
				v.remove("other*")
				v.expect("both save", v.save("closed", 1) && v.save("crashed", 1))
				v.checkContents()
			})
		})
	}
}

func TestDeletesWorkOnAVolumeThatSomethingElseHasFilled(t *testing.T) {
	onSmallVolume(t, func(v *smallVolume) {
		v.expect("a saves", v.save("a", 300))
		v.stop()
		v.takeBytes()
		v.takeInodes()
		v.start()
		v.expect("a deletes", v.delete("a", 200))
		v.awaitClean()
		v.expect("that has freed space", v.free() > 500<<10)
		v.checkContents()
	})
}

func TestEachTenantThatFillsTheVolumeLeavesRoomForSmallerOnes(t *testing.T) {
	onSmallVolume(t, func(v *smallVolume) {
		v.saveUntilRefused("first")
		v.d.Cleanup(t.Context())
		ballast := v.d.cleaner.ballast.bytes
		v.expect("a lone tenant leaves only the reserve", v.free()+ballast < minReserve+400<<10)
		v.expect("a newcomer saves", v.save("quiet", 1))
		v.expect("the first is refused", !v.save("first", 1) && v.d.Disk().AvailableBytes == 0)
		must(t, v.d.CheckRoom(t.Context(), "quiet", 1000))
		v.expect("the first deletes", v.delete("first", 2000))
		v.saveUntilRefused("first")
		v.saveUntilRefused("second")
		v.expect("the quiet one saves", v.save("quiet", 5))
	})
}

func TestDeletesOnAFullDiskDoNotFillTheReserveWithIdempotencyRecords(t *testing.T) {
	onSmallVolume(t, func(v *smallVolume) {
		for range store.KeptEmptyResults {
			v.expect("a saves", v.save("a", 1))
		}
		v.saveUntilRefused("a")
		v.expect("b saves", v.save("b", 1))
		before, err := countIdempotencyRecords(filesOf(v.d))
		must(t, err)
		for range 20 {
			v.expect("a deletes", v.delete("a", 1))
		}
		after, err := countIdempotencyRecords(filesOf(v.d))
		must(t, err)
		v.expect("the deletes added no records", after <= before)
	})
}

func TestAReplacedStoreCountsAsItsTenants(t *testing.T) {
	onSmallVolume(t, func(v *smallVolume) {
		v.expect("both save", v.save("quiet", 1) && v.save("a", 500) && v.save("a", 500))
		v.stop()
		v.start()
		before := v.d.Room("quiet") - v.d.Room("a")
		publish(t, v.d, "new")
		for range 2 {
			v.expect("a must leave as much as before", v.d.Room("quiet")-v.d.Room("a") >= before*9/10 && before > 0)
			v.stop()
			v.start()
		}
	})
}

func TestAFoldThatWasCutShortIsFinishedAtTheNextStart(t *testing.T) {
	onSmallVolume(t, func(v *smallVolume) {
		v.d.stop()
		v.expect("a saves", v.save("a", 100) && v.delete("a", 10))
		files := v.store("a").state.files
		v.crash(func() {
			must(t, os.Rename(files.log, files.folding))
			v.takeBytes()
		})
		v.checkContents()
		v.awaitClean()
		v.store("a").clean()
	})
}

func TestNoMixOfWritesReadersFillsAndCrashesWedgesAVolume(t *testing.T) {
	onSmallVolume(t, func(v *smallVolume) {
		source, tenants := rand.New(rand.NewPCG(1, 1)), []string{"a", "b", "c"}
		readers := map[string]func(){}
		for _, tenant := range tenants {
			v.expect("each saves", v.save(tenant, 1))
		}
		for range 400 {
			tenant := tenants[source.IntN(1+source.IntN(len(tenants)))]
			switch choice := source.IntN(40); {
			case choice == 0:
				v.crash(func() {}, slices.Collect(maps.Values(readers))...)
				clear(readers)
				v.checkContents()
			case choice == 1:
				v.takeBytes()
				v.checkContents()
			case choice < 5:
				v.remove("other")
			case choice < 8 && readers[tenant] == nil:
				readers[tenant] = v.pin(tenant)
			case choice < 10 && readers[tenant] != nil:
				readers[tenant]()
				delete(readers, tenant)
			case choice < 12:
				v.d.Cleanup(t.Context())
			case choice < 22:
				v.delete(tenant, 1+source.IntN(100))
			default:
				v.save(tenant, 1+source.IntN(200))
			}
		}
		for _, end := range readers {
			end()
		}
		v.checkContents()
		v.remove("other")
		for _, tenant := range tenants {
			v.expect("each can be reset", v.delete(tenant, 1e6))
			v.store(tenant).clean()
		}
		v.expect("the volume is empty again", v.free() > 22<<20 && v.save("a", 100))
	})
}
