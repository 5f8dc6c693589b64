package scrub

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

// PageBytes is SQLite's default page size, which every store has.
const PageBytes = 4096

const (
	logHeaderBytes   = 32
	frameHeaderBytes = 24
)

// appendSuspectPages adds the pages that seem to have data in their unused middle, in any of their versions in the
// log. The result is sorted and has no repeats.
func appendSuspectPages(pages []uint32, logPath string) ([]uint32, error) {
	file, err := os.Open(logPath)
	if errors.Is(err, fs.ErrNotExist) {
		return pages, nil
	} else if err != nil {
		return nil, err
	}
	// Closing a file drops the process's POSIX locks on it. That is safe here, as SQLite takes none on the log.
	defer file.Close()
	log := bufio.NewReaderSize(file, 64<<10)
	frame := make([]byte, frameHeaderBytes+PageBytes)
	_, err = log.Discard(logHeaderBytes)
	for err == nil {
		_, err = io.ReadFull(log, frame)
		if err == nil && !isZero(unusedMiddle(frame[frameHeaderBytes:])) {
			pages = append(pages, binary.BigEndian.Uint32(frame))
		}
	}
	if !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, err
	}
	slices.Sort(pages)
	return slices.Compact(pages), nil
}

// wipePages zeroes the unused middle of those pages that belong to a B-tree.
func wipePages(c Conn, pages []uint32) error {
	for _, number := range pages {
		page, err := readTreePage(c, number)
		if err != nil {
			return err
		}
		unused := unusedMiddle(page)
		if isZero(unused) {
			continue
		}
		clear(unused)
		if err := c.Exec(`UPDATE sqlite_dbpage SET data = ? WHERE pgno = ?`, page, number); err != nil {
			return err
		}
	}
	return nil
}

// readTreePage returns nil unless the pointer map says that the page belongs to a B-tree.
// An overflow page can look like one, and wiping it would destroy live data.
func readTreePage(c Conn, number uint32) ([]byte, error) {
	const (
		entryBytes   = 5
		firstMap     = 2
		mapStride    = PageBytes/entryBytes + 1
		lockBytePage = 1<<30/PageBytes + 1
		root, branch = 1, 5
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
	err := c.Get([]any{&pointers, &page}, `SELECT map.data, page.data FROM sqlite_dbpage AS map, sqlite_dbpage AS page
		WHERE map.pgno = ? AND page.pgno = ?`, mapNumber, number)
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
	case len(page) != PageBytes:
		return nil
	case page[0] == leafIndex || page[0] == leafTable:
		start = 8
	case page[0] == interiorIndex || page[0] == interiorTable:
		start = 12
	default:
		return nil
	}
	start += 2 * int(binary.BigEndian.Uint16(page[3:]))
	if end := int(binary.BigEndian.Uint16(page[5:])); start <= end && end <= PageBytes {
		return page[start:end]
	}
	return nil
}

func isZero(data []byte) bool { return bytes.Count(data, []byte{0}) == len(data) }
