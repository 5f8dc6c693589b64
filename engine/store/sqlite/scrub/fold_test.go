package scrub

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
)

var errPowerLost = errors.New("the power is lost")

// A fakeVolume has no free page at first, and loses its power after some number of changes.
type fakeVolume struct {
	free, changesLeft int
}

// A fakeFile takes space for each page that has been written, and keeps its changes apart until they are synced.
type fakeFile struct {
	fs.FileInfo
	volume       *fakeVolume
	data, synced []byte
	unsynced     []func([]byte) []byte
	allocated    map[int64]bool
}

func newFakeFile(volume *fakeVolume, data []byte) *fakeFile {
	f := &fakeFile{volume: volume, data: data, synced: slices.Clone(data), allocated: map[int64]bool{}}
	for page := range (int64(len(data)) + PageBytes - 1) / PageBytes {
		if !isZero(data[page*PageBytes:min(int64(len(data)), (page+1)*PageBytes)]) || page == 0 {
			f.allocated[page] = true
			volume.free--
		}
	}
	return f
}

func (f *fakeFile) Stat() (fs.FileInfo, error) { return f, nil }
func (f *fakeFile) Size() int64                { return int64(len(f.data)) }

func (f *fakeFile) ReadAt(to []byte, at int64) (int, error) {
	return bytes.NewReader(f.data).ReadAt(to, at)
}

func (f *fakeFile) change(apply func([]byte) []byte) error {
	f.volume.changesLeft--
	if f.volume.changesLeft == 0 {
		return errPowerLost
	}
	f.data = apply(f.data)
	f.unsynced = append(f.unsynced, apply)
	return nil
}

func resize(data []byte, size int64) []byte {
	return append(data, make([]byte, max(0, size-int64(len(data))))...)[:size]
}

func (f *fakeFile) WriteAt(from []byte, at int64) (int, error) {
	if page := at / PageBytes; !f.allocated[page] {
		if f.volume.free <= 0 {
			return 0, syscall.ENOSPC
		}
		f.volume.free--
		f.allocated[page] = true
	}
	from = slices.Clone(from)
	return len(from), f.change(func(data []byte) []byte {
		data = resize(data, max(int64(len(data)), at+int64(len(from))))
		copy(data[at:], from)
		return data
	})
}

func (f *fakeFile) Truncate(size int64) error {
	for page := range f.allocated {
		if page*PageBytes >= size {
			delete(f.allocated, page)
			f.volume.free++
		}
	}
	return f.change(func(data []byte) []byte { return resize(data, size) })
}

func (f *fakeFile) Sync() error {
	err := f.change(func(data []byte) []byte { return data })
	if err == nil {
		f.synced, f.unsynced = slices.Clone(f.data), nil
	}
	return err
}

// afterPowerLoss has any of the changes that were not synced.
func (f *fakeFile) afterPowerLoss(source *rand.Rand, volume *fakeVolume) *fakeFile {
	data := f.synced
	for _, apply := range f.unsynced {
		if source.IntN(2) == 0 {
			data = apply(data)
		}
	}
	return newFakeFile(volume, data)
}

// wedgedStore returns a file of 4 pages, a log that rewrites some and adds many, and the file that they amount to.
func wedgedStore(source *rand.Rand) (database, log, want []byte) {
	const pages = 16
	randomPage := func() []byte {
		page := bytes.Repeat([]byte{byte(source.Int()), byte(source.Int())}, PageBytes/2)
		binary.BigEndian.PutUint32(page[28:], pages)
		copy(page[92:96], page[24:])
		return page
	}
	database = slices.Concat(randomPage(), randomPage(), randomPage(), randomPage())
	log, want = make([]byte, logHeaderBytes), resize(slices.Clone(database), pages*PageBytes)
	numbers := []int{1, 1, 2}
	for page := 5; page <= pages; page++ {
		numbers = append(numbers, page)
		if source.IntN(4) == 0 {
			numbers = append(numbers, 5+source.IntN(pages-4))
		}
	}
	source.Shuffle(len(numbers), func(i, j int) { numbers[i], numbers[j] = numbers[j], numbers[i] })
	for _, number := range numbers {
		header, page := make([]byte, frameHeaderBytes), randomPage()
		binary.BigEndian.PutUint32(header, uint32(number))
		log = append(append(log, header...), page...)
		copy(want[(number-1)*PageBytes:], page)
	}
	return database, log, want
}

func TestAFoldNeedsNoFreeSpaceAndSurvivesPowerLossAtAnyPoint(t *testing.T) {
	t.Parallel()
	for seed := range uint64(8) {
		for changes, isDone := 1, false; !isDone; changes++ {
			source, volume := rand.New(rand.NewPCG(seed, 0)), &fakeVolume{changesLeft: changes}
			databaseBytes, logBytes, want := wedgedStore(source)
			database, log := newFakeFile(volume, databaseBytes), newFakeFile(volume, logBytes)
			size := -volume.free
			volume.free = 0
			err := (&fold{log: log, database: database}).run()
			isDone = err == nil
			if errors.Is(err, errPowerLost) {
				source, volume = rand.New(rand.NewPCG(seed, uint64(changes))), &fakeVolume{free: size}
				database, log = database.afterPowerLoss(source, volume), log.afterPowerLoss(source, volume)
				err = (&fold{log: log, database: database}).run()
			}
			if err != nil || !bytes.Equal(database.synced, want) || len(log.synced) != logHeaderBytes {
				t.Fatalf("seed %d, with power for %d changes: the file is not the store: %v", seed, changes, err)
			}
		}
	}
}
