package sqlite

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
)

// This file reads SQLite's own format: https://www.sqlite.org/fileformat2.html.

const (
	// pageBytes is SQLite's default, which every store has.
	pageBytes        = 4096
	logHeaderBytes   = 32
	frameHeaderBytes = 24
	checkpointBytes  = 2 << 20
	// roomyLogBytes is for a disk with plenty of room. A bulk load changes the same pages of
	// the index of ids in batch after batch, and a longer log lets it copy them once.
	roomyLogBytes = 32 << 20
)

var errLogInUse = errors.New("a reader still needs the log")

// checkpointIfLarge leaves errors to the janitor, which meets them again and reports them.
func (s *fileStore) checkpointIfLarge() {
	// The file grows by as much as the log, and other stores may be putting that off too.
	const plenty = 32
	size := s.home.logBytes()
	if size < s.checkpointAt || (size < roomyLogBytes && s.home.directory.disk.hasRoom(plenty*size)) {
		return
	}
	if s.checkpoint() != nil {
		s.checkpointAt = 2 * size
	}
}

// checkpoint moves the log into the file and empties it.
//
// secure_delete zeroes a row where it stands. But when SQLite rebuilds a page, it leaves copies
// of live rows in the page's unused middle, and those would outlast the rows. Every changed
// page passes through the log, so this is where such copies are found and wiped.
func (s *fileStore) checkpoint() error {
	suspects, err := pagesWithRemnants(s.home.log(), s.home.unwiped)
	if err != nil {
		return err
	}
	var wipeErr error
	if s.home.unwiped = suspects; len(suspects) > 0 {
		// If there is no room to wipe, emptying the log may make some for the next try.
		if wipeErr = s.writer.write(func() error { return wipeRemnants(s.writer, suspects) }); wipeErr == nil {
			s.home.unwiped = nil
		}
	}
	var isBusy bool
	if err := s.writer.get([]any{&isBusy, new(int), new(int)}, `PRAGMA wal_checkpoint(TRUNCATE)`); err != nil {
		return classify(err)
	} else if isBusy {
		return errLogInUse
	}
	s.checkpointAt = checkpointBytes
	return wipeErr
}

// pagesWithRemnants adds to pages those of which the log has some version that looks unwiped.
func pagesWithRemnants(path string, pages []uint32) ([]uint32, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return pages, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close() // safe: SQLite holds its locks on the other two files
	log, frame := bufio.NewReaderSize(file, 64<<10), make([]byte, frameHeaderBytes+pageBytes)
	for _, err = log.Discard(logHeaderBytes); err == nil; {
		if _, err = io.ReadFull(log, frame); err == nil && !isZero(unusedMiddle(frame[frameHeaderBytes:])) {
			pages = append(pages, binary.BigEndian.Uint32(frame))
		}
	}
	if !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, err
	}
	slices.Sort(pages)
	return slices.Compact(pages), nil
}

func wipeRemnants(c *connection, pages []uint32) error {
	for _, number := range pages {
		page, err := treePage(c, number)
		if err != nil {
			return err
		}
		if unused := unusedMiddle(page); !isZero(unused) {
			clear(unused)
			if err := c.exec(`UPDATE sqlite_dbpage SET data = ? WHERE pgno = ?`, page, number); err != nil {
				return err
			}
		}
	}
	return nil
}

// treePage returns a page only if the pointer map says that it is of a B-tree. Others can look like one.
func treePage(c *connection, number uint32) ([]byte, error) {
	const (
		entryBytes          = 5
		firstMap, mapStride = 2, pageBytes/entryBytes + 1
		lockBytePage        = 1<<30/pageBytes + 1
		root, branch        = 1, 5
	)
	if number <= firstMap {
		return nil, nil
	}
	mapNumber := (number-firstMap)/mapStride*mapStride + firstMap
	if mapNumber == lockBytePage {
		mapNumber++
	}
	if number <= mapNumber {
		return nil, nil
	}
	var pointers, page []byte
	err := c.get([]any{&pointers, &page},
		`SELECT map.data, page.data FROM sqlite_dbpage AS map, sqlite_dbpage AS page WHERE map.pgno = ? AND page.pgno = ?`, mapNumber, number)
	if err != nil || page == nil {
		return nil, err
	}
	if kind := pointers[entryBytes*(number-mapNumber-1)]; kind != root && kind != branch {
		return nil, nil
	}
	return page, nil
}

// unusedMiddle returns what lies between a B-tree page's cell pointers and its cells.
func unusedMiddle(page []byte) []byte {
	const interiorIndex, interiorTable, leafIndex, leafTable = 2, 5, 10, 13
	var start int
	switch {
	case len(page) != pageBytes:
		return nil
	case page[0] == leafIndex || page[0] == leafTable:
		start = 8
	case page[0] == interiorIndex || page[0] == interiorTable:
		start = 12
	default:
		return nil
	}
	start += 2 * int(binary.BigEndian.Uint16(page[3:]))
	if end := int(binary.BigEndian.Uint16(page[5:])); start <= end && end <= pageBytes {
		return page[start:end]
	}
	return nil
}

func isZero(data []byte) bool { return bytes.Count(data, []byte{0}) == len(data) }
