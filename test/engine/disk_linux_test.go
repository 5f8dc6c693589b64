//go:build privileged

package engine

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/enginetest"
)

func TestAFullDiskStillServesAndDeletingFreesIt(t *testing.T) {
	t.Parallel()
	everyOther := func(i, _ int) bool { return i%2 == 0 }
	olderHalf := func(i, all int) bool { return i < all/2 }
	for name, c := range map[string]diskCase{
		"older half":   {64, 384, 200, olderHalf},
		"every other":  {64, 384, 200, everyOther},
		"tiny records": {12, 4, 0, everyOther},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			enginetest.InPrivateMounts(t, func() { c.run(t) })
		})
	}
}

type diskCase struct {
	volumeMiB, dimension, textBytes int
	isDeleted                       func(i, all int) bool
}

func (c diskCase) run(t *testing.T) {
	volume := t.TempDir()
	enginetest.MountTmpfs(t, volume, fmt.Sprintf("size=%dm", c.volumeMiB))
	s := startIn(t, volume, c.dimension)
	big, small := s.as("big"), s.as("small")
	numbered := func(prefix string) func(int) document {
		return func(i int) document {
			return s.document(fmt.Sprintf("%s%07d", prefix, i), strings.Repeat("x", c.textBytes), object{})
		}
	}
	neighbours := generate(10, numbered("n"))
	small.ok(t, putBatch, neighbours)
	accepted := big.fill(t, "disk_full", 256, numbered("a"))

	s.kill()
	s.start(t)
	// A restart may give back a little, such as the log.
	accepted = append(accepted, big.fill(t, "disk_full", 16, numbered("b"))...)
	full := usedMiB(t, volume)
	t.Logf("%d records filled %.1f of %d MiB", len(accepted), full, c.volumeMiB)
	s.as("new").expectRefused(t, putBatch, generate(1000, numbered("n")), http.StatusInsufficientStorage, "disk_full")
	must(t, big.checkNearest(accepted[len(accepted)-1]))
	big.expectContents(t, contents{}.put(accepted...))
	must(t, small.checkNearest(neighbours[0]))
	small.ok(t, deleteOne+neighbours[0].ID, nil)
	small.expectContents(t, contents{}.put(neighbours[1:]...))

	kept := contents{}
	var unwanted []string
	for i, d := range accepted {
		if c.isDeleted(i, len(accepted)) {
			unwanted = append(unwanted, d.ID)
		} else {
			kept.put(d)
		}
	}
	for ids := range slices.Chunk(unwanted, 1000) {
		big.ok(t, deleteMany, object{"document_ids": ids})
	}
	// No wait comes first: a client that has deleted expects its next write to work.
	more := generate(len(unwanted)/10, numbered("c"))
	for batch := range slices.Chunk(more, 100) {
		big.ok(t, putBatch, batch)
	}
	fallsTo := func(share float64) {
		eventually(t, func() error {
			if used := usedMiB(t, volume); used > share*full {
				return fmt.Errorf("%.1f of %.1f MiB are still used, want %.1f at most", used, full, share*full)
			}
			return errors.Join(s.checkScrubbed("big"), s.checkScrubbed("small"))
		})
		t.Logf("%.1f MiB are used", usedMiB(t, volume))
	}
	fallsTo(0.85) // six tenths of the records are there, and the history of the deletes
	s.kill()
	s.start(t)
	big.expectContents(t, kept.put(more...))

	big.ok(t, deleteMany, object{"all": true})
	fallsTo(0.35) // a few bytes of history stay for each record, which for tiny ones is a large part
}

// A delete takes space for each record before it frees any. The tenant that fills the disk need not be the one that
// deletes.
func TestManyTinyRecordsCanBeDeletedFromADiskThatANeighbourFilled(t *testing.T) {
	t.Parallel()
	enginetest.InPrivateMounts(t, func() {
		volume := t.TempDir()
		enginetest.MountTmpfs(t, volume, "size=64m")
		s := startIn(t, volume, 1)
		tiny, big := s.as("tiny"), s.as("big")
		for batch := range 250 {
			tiny.ok(t, putBatch, generate(1000, func(i int) document {
				return s.document(fmt.Sprintf("%03d%03d", batch, i), "", object{})
			}))
		}
		// After a restart the reserve must cover a store that no request has opened.
		s.kill()
		s.start(t)
		accepted := big.fill(t, "disk_full", 64, func(i int) document {
			return s.document(fmt.Sprint(i), strings.Repeat("x", 5000), object{})
		})
		tiny.ok(t, deleteMany, object{"all": true})
		big.ok(t, deleteOne+accepted[0].ID, nil)
		eventually(t, func() error {
			_, err := big.send(putBatch, accepted[:100])
			return err
		})
	})
}

func usedMiB(t *testing.T, path string) float64 {
	var volume syscall.Statfs_t
	must(t, syscall.Statfs(path, &volume))
	return float64(volume.Blocks-volume.Bfree) * float64(volume.Bsize) / (1 << 20)
}

func TestTouchesGoOnAfterWritesAreRefusedAndNeverFail(t *testing.T) {
	t.Parallel()
	enginetest.InPrivateMounts(t, func() {
		volume := t.TempDir()
		enginetest.MountTmpfs(t, volume, "size=16m")
		s := startIn(t, volume, 4)
		r := newRecaller(t, s.as("a"), 20)
		text := strings.Repeat("x", 20<<10)
		nth := func(i int) document { return s.document(fmt.Sprint("f", i), text, object{}) }
		filled := r.fill(t, "disk_full", 16, nth)
		r.touch(t, 50)
		want := contents{}.put(filled...).put(r.stored...)
		r.expectContents(t, want)

		_ = os.WriteFile(filepath.Join(volume, "filler"), make([]byte, 16<<20), 0o600) // it takes every free byte
		r.touch(t, 50)
		r.expectContents(t, want)
	})
}

func TestStatsReportAFullDisk(t *testing.T) {
	t.Parallel()
	enginetest.InPrivateMounts(t, func() {
		volume := t.TempDir()
		enginetest.MountTmpfs(t, volume, "size=16m")
		s := startIn(t, volume, 4)
		a := s.as("a")
		expectRefusal := func(want string) {
			t.Helper()
			for _, c := range []caller{a, s.as("new")} {
				if got := c.ok(t, "GET /api/v1/stats", nil).WritesRefused; got.Code != want {
					t.Errorf("%s: got %+v, want %q", c.tenant, got, want)
				}
			}
		}
		a.ok(t, putOne, s.document("first", "", object{}))
		expectRefusal("")
		filler := filepath.Join(volume, "filler")
		must(t, os.WriteFile(filler, make([]byte, 9<<20), 0o600))
		expectRefusal("disk_full")
		a.expectRefused(t, putOne, s.document("second", "", object{}), http.StatusInsufficientStorage, "disk_full")
		must(t, os.Remove(filler))
		expectRefusal("")
		a.ok(t, putOne, s.document("second", "", object{}))
	})
}

func TestStatsAndAWriteGiveTheSameCauseWhenBothQuotaAndDiskAreFull(t *testing.T) {
	t.Parallel()
	enginetest.InPrivateMounts(t, func() {
		volume := t.TempDir()
		enginetest.MountTmpfs(t, volume, "size=16m")
		s := startIn(t, volume, 4, "--max-documents-per-tenant=1")
		a := s.as("a")
		a.ok(t, putOne, s.document("first", "", object{}))
		must(t, os.WriteFile(filepath.Join(volume, "filler"), make([]byte, 9<<20), 0o600))
		a.expectRefused(t, putOne, s.document("second", "", object{}), http.StatusTooManyRequests, "quota_exceeded")
		if got := a.ok(t, "GET /api/v1/stats", nil).WritesRefused; got.Code != "quota_exceeded" {
			t.Errorf("the stats give %+v", got)
		}
	})
}

func TestTheLongestTextsCanBeErasedFromAFullDisk(t *testing.T) {
	t.Parallel()
	enginetest.InPrivateMounts(t, func() {
		volume := t.TempDir()
		enginetest.MountTmpfs(t, volume, "size=48m")
		s := startIn(t, volume, 4)
		a := s.as("a")
		nth := func(textBytes int) func(int) document {
			return func(i int) document {
				return s.document(fmt.Sprint(textBytes, "-", i), strings.Repeat("x", textBytes), object{})
			}
		}
		long := a.fill(t, "disk_full", 2, nth(record.MaxTextBytes))
		kept := contents{}.put(a.fill(t, "disk_full", 16, nth(5000))...)
		full := usedMiB(t, volume)
		for i, d := range long {
			if i%2 == 0 {
				a.ok(t, deleteOne+d.ID, nil)
			} else {
				kept.put(d)
			}
		}
		eventually(t, func() error { return s.checkScrubbed("a") })
		if freed := full - usedMiB(t, volume); len(long) < 20 || freed < float64(len(long))/3 {
			t.Errorf("deleting half of %d texts freed %.1f MiB", len(long), freed)
		}
		a.expectContents(t, kept)
	})
}

func TestUsageShowsAFullDiskUntilTheVolumeGrows(t *testing.T) {
	t.Parallel()
	enginetest.InPrivateMounts(t, func() {
		volume := t.TempDir()
		enginetest.MountTmpfs(t, volume, "size=10m")
		s := startIn(t, volume, 2)
		s.as("a").ok(t, putOne, s.document("small", "", object{}))
		large := s.document("large", strings.Repeat("x", 1<<20), object{})
		s.as("a").expectRefused(t, putOne, large, http.StatusInsufficientStorage, "disk_full")
		full := s.usage(t)
		if full.Tenants["a"].WritesRefused != "disk_full" || full.Disk.TotalBytes != 10<<20 ||
			full.Disk.AvailableBytes > 2<<20 {
			t.Errorf("got %+v, with %+v", full, full.Disk)
		}
		must(t, syscall.Mount("", volume, "", syscall.MS_REMOUNT, "size=64m"))
		if grown := s.usage(t); grown.Tenants["a"].WritesRefused != "" {
			t.Errorf("got %+v, with %+v", grown, grown.Disk)
		}
		s.kill()
	})
}

func TestATenantThatFillsTheVolumeIsRefusedWhileASmallerOneWrites(t *testing.T) {
	t.Parallel()
	enginetest.InPrivateMounts(t, func() {
		volume := t.TempDir()
		enginetest.MountTmpfs(t, volume, "size=24m")
		s := startIn(t, volume, 4)
		nth := func(i int) document { return s.document(fmt.Sprint(i), strings.Repeat("x", 5000), object{}) }
		noisy, quiet := s.as("noisy"), s.as("quiet")
		quiet.ok(t, putOne, nth(0))
		noisy.fill(t, "disk_full", 64, nth)
		for i := range 50 {
			quiet.ok(t, putOne, nth(1+i))
		}
		s.as("new").ok(t, putOne, nth(0))
		// A delete of nothing is answered, and takes no room.
		noisy.ok(t, deleteMany, object{"document_ids": []string{"none"}}, wire.IdempotencyKeyHeader, "key")

		usage := s.usage(t)
		for c, want := range map[caller]string{noisy: "disk_full", quiet: ""} {
			inStats := c.ok(t, "GET /api/v1/stats", nil).WritesRefused.Code
			if inUsage := usage.Tenants[c.tenant].WritesRefused; inStats != want || inUsage != want {
				t.Errorf("%s: the stats give %q and the usage %q, want %q", c.tenant, inStats, inUsage, want)
			}
		}
		if usage.Disk.AvailableBytes != 0 {
			t.Errorf("got %+v", usage.Disk)
		}
	})
}

func TestAClosedTenantIsSearchedAndExportedWithNoByteFree(t *testing.T) {
	t.Parallel()
	enginetest.InPrivateMounts(t, func() {
		volume := t.TempDir()
		enginetest.MountTmpfs(t, volume, "size=16m")
		s := startIn(t, volume, 4)
		a, saved := s.as("a"), s.document("first", "some text", object{})
		a.ok(t, putOne, saved)
		must(t, s.Stop(syscall.SIGTERM))
		if err := os.WriteFile(filepath.Join(volume, "filler"), make([]byte, 16<<20), 0o600); err == nil {
			t.Fatal("the disk did not fill")
		}
		s.start(t)
		must(t, a.checkNearest(saved))
		if export := a.ok(t, "GET /api/v1/export", nil); !strings.Contains(string(export.Body), saved.Text) {
			t.Errorf("the export is %s", export.Body)
		}
		a.expectRefused(t, putOne, s.document("second", "", object{}), http.StatusInsufficientStorage, "disk_full")
		a.ok(t, deleteOne+saved.ID, nil)
		a.expectContents(t, contents{})
	})
}
