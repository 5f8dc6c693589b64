package scrub

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// This file does a checkpoint that needs no free space.
//
// SQLite's own checkpoint grows the file before it shortens the log. A fold goes from the end of the log, and
// shortens it as it copies, so the log pays for the file's growth. That breaks the log's checksums, so the log is
// renamed first. From then on it is a set of frames, of which the last for each page counts, and one with the page
// number 0 is unused. After every step, and so after a crash, the file and those frames together are the store.

const (
	frameBytes = frameHeaderBytes + PageBytes
	// framesPerRound bounds the free space that a fold borrows.
	framesPerRound = 1024
)

// Files are the paths of a store. No connection may have the store open during a fold, or while Folding exists.
type Files struct{ Database, Log, Folding string }

// beginFold sets the committed part of the log aside.
func beginFold(files Files) error {
	log, err := os.OpenFile(files.Log, os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer log.Close()
	frames, err := countCommitted(log)
	if err != nil {
		return err
	}
	if frames == 0 {
		return truncate(log, 0)
	}
	if err := truncate(log, frameOffset(frames)); err != nil {
		return err
	}
	return os.Rename(files.Log, files.Folding)
}

// countCommitted returns how many frames SQLite would recover from a log.
func countCommitted(file io.Reader) (committed int, err error) {
	const littleEndianMagic, bigEndianMagic = 0x377f0682, 0x377f0683
	log := bufio.NewReaderSize(file, 64<<10)
	header, frame := make([]byte, logHeaderBytes), make([]byte, frameBytes)
	if _, err := io.ReadFull(log, header); err != nil {
		return 0, unlessEnd(err)
	}
	sum := logChecksum{order: binary.LittleEndian}
	magic := binary.BigEndian.Uint32(header)
	if magic == bigEndianMagic {
		sum.order = binary.BigEndian
	}
	sum.add(header[:24])
	if (magic != littleEndianMagic && magic != bigEndianMagic) || !sum.equals(header[24:]) {
		return 0, nil
	}
	if binary.BigEndian.Uint32(header[8:]) != PageBytes {
		return 0, errors.New("the log has another size of page")
	}
	for count := 1; ; count++ {
		if _, err := io.ReadFull(log, frame); err != nil {
			return committed, unlessEnd(err)
		}
		sum.add(frame[:8])
		sum.add(frame[frameHeaderBytes:])
		hasSalts := slices.Equal(frame[8:16], header[16:24])
		if !hasSalts || !sum.equals(frame[16:]) || isZero(frame[:4]) {
			return committed, nil
		}
		if endsCommit := !isZero(frame[4:8]); endsCommit {
			committed = count
		}
	}
}

func unlessEnd(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil
	}
	return err
}

type logChecksum struct {
	order         binary.ByteOrder
	first, second uint32
}

func (c *logChecksum) add(data []byte) {
	for pair := range slices.Chunk(data, 8) {
		c.first += c.order.Uint32(pair) + c.second
		c.second += c.order.Uint32(pair[4:]) + c.first
	}
}

func (c *logChecksum) equals(stored []byte) bool {
	return binary.BigEndian.Uint32(stored) == c.first && binary.BigEndian.Uint32(stored[4:]) == c.second
}

func frameOffset(frame int) int64 { return logHeaderBytes + int64(frame)*frameBytes }

// FinishFold does nothing unless a fold has begun. It must succeed before the store is opened.
func FinishFold(files Files) error {
	log, err := os.OpenFile(files.Folding, os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer log.Close()
	database, err := os.OpenFile(files.Database, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer database.Close()
	// The log must have its new name for good before it is changed.
	if err := SyncDirectory(filepath.Dir(files.Folding)); err != nil {
		return err
	}
	if err := (&fold{log: log, database: database}).run(); err != nil {
		return err
	}
	if err := os.Remove(files.Folding); err != nil {
		return err
	}
	return SyncDirectory(filepath.Dir(files.Folding))
}

// SyncDirectory makes the changes to a directory's entries durable.
func SyncDirectory(path string) error {
	directory, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(directory.Sync(), directory.Close())
}

// file is an os.File, or one that a test cuts off.
type file interface {
	io.ReaderAt
	io.WriterAt
	Stat() (fs.FileInfo, error)
	Truncate(size int64) error
	Sync() error
}

func truncate(f file, size int64) error {
	if err := f.Truncate(size); err != nil {
		return err
	}
	return f.Sync()
}

type fold struct {
	log, database file
	// pages has the page number of each frame, or 0 once the frame is not needed.
	pages []uint32
}

func (f *fold) run() error {
	if err := f.keepLastVersions(); err != nil {
		return err
	}
	// The pages that the file already has take no more space. Every commit changes some, so this frees some frames.
	info, err := f.database.Stat()
	if err != nil {
		return err
	}
	if err := f.copyFrames(0, info.Size()/PageBytes); err != nil {
		return err
	}
	if err := f.compact(); err != nil {
		return err
	}
	for len(f.pages) > 0 {
		before := len(f.pages)
		if err := f.copyFrames(max(0, before-framesPerRound), math.MaxUint32); err != nil {
			return err
		}
		if err := f.compact(); err != nil {
			return err
		}
		if len(f.pages) == before {
			return syscall.ENOSPC
		}
	}
	return f.trimDatabase()
}

// keepLastVersions marks every other frame as unused. Otherwise it would count again once the last had been copied.
func (f *fold) keepLastVersions() error {
	info, err := f.log.Stat()
	if err != nil {
		return err
	}
	f.pages = make([]uint32, max(0, info.Size()-logHeaderBytes)/frameBytes)
	seen, number := map[uint32]bool{}, make([]byte, 4)
	for i := range slices.Backward(f.pages) {
		if _, err := f.log.ReadAt(number, frameOffset(i)); err != nil {
			return err
		}
		if page := binary.BigEndian.Uint32(number); !seen[page] {
			seen[page] = true
			f.pages[i] = page
		} else if err := f.setNumber(i, 0); err != nil {
			return err
		}
	}
	return f.log.Sync()
}

func (f *fold) setNumber(frame int, page uint32) error {
	_, err := f.log.WriteAt(binary.BigEndian.AppendUint32(nil, page), frameOffset(frame))
	return err
}

// copyFrames copies the frames from one onwards, if their pages are not beyond lastPage and there is room for them.
func (f *fold) copyFrames(from int, lastPage int64) error {
	data := make([]byte, PageBytes)
	for i := from; i < len(f.pages); i++ {
		page := int64(f.pages[i])
		if page == 0 || page > lastPage {
			continue
		}
		if _, err := f.log.ReadAt(data, frameOffset(i)+frameHeaderBytes); err != nil {
			return err
		}
		_, err := f.database.WriteAt(data, (page-1)*PageBytes)
		if err == nil {
			f.pages[i] = 0
		} else if !errors.Is(err, syscall.ENOSPC) && !errors.Is(err, syscall.EDQUOT) {
			return err
		}
	}
	return f.database.Sync()
}

// compact moves the last frames into the places of those that are not needed, and cuts off the rest.
func (f *fold) compact() error {
	needed := 0
	for _, page := range f.pages {
		if page != 0 {
			needed++
		}
	}
	type move struct{ from, to int }
	var moves []move
	from := needed
	for to, page := range f.pages[:needed] {
		if page == 0 {
			for f.pages[from] == 0 {
				from++
			}
			moves = append(moves, move{from, to})
			from++
		}
	}
	data := make([]byte, PageBytes)
	// Each stage is synced before the next, so that no frame ever has one page's number and another's data.
	for _, stage := range []func(move) error{
		func(m move) error { return f.setNumber(m.to, 0) },
		func(m move) error {
			if _, err := f.log.ReadAt(data, frameOffset(m.from)+frameHeaderBytes); err != nil {
				return err
			}
			_, err := f.log.WriteAt(data, frameOffset(m.to)+frameHeaderBytes)
			return err
		},
		func(m move) error {
			f.pages[m.to] = f.pages[m.from]
			return f.setNumber(m.to, f.pages[m.to])
		},
	} {
		for _, m := range moves {
			if err := stage(m); err != nil {
				return err
			}
		}
		if err := f.log.Sync(); err != nil {
			return err
		}
	}
	f.pages = f.pages[:needed]
	return truncate(f.log, frameOffset(needed))
}

// trimDatabase gives the file the size that its header says, as the log may have held commits that shrank it.
func (f *fold) trimDatabase() error {
	const changeCounter, pageCount, validFor = 24, 28, 92
	header := make([]byte, 100)
	if _, err := f.database.ReadAt(header, 0); err != nil {
		return err
	}
	pages := int64(binary.BigEndian.Uint32(header[pageCount:]))
	if pages == 0 || !slices.Equal(header[changeCounter:][:4], header[validFor:][:4]) {
		return nil
	}
	return truncate(f.database, pages*PageBytes)
}
