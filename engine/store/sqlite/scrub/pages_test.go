package scrub

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// The parent package tests erasing on real stores. These tests cover pages that SQLite rarely writes.

const leafTable, interiorTable, notATree = 13, 5, 0

// page has the byte stale at offset 1000.
func page(kind byte, cells, cellsStart uint16, stale byte) []byte {
	data := make([]byte, PageBytes)
	data[0] = kind
	binary.BigEndian.PutUint16(data[3:], cells)
	binary.BigEndian.PutUint16(data[5:], cellsStart)
	data[1000] = stale
	return data
}

func TestTheUnusedMiddleLiesBetweenPointersAndCells(t *testing.T) {
	for name, c := range map[string]struct {
		page []byte
		want int
	}{
		"a leaf":                      {page(leafTable, 3, 2000, 0), 2000 - 8 - 2*3},
		"an interior page":            {page(interiorTable, 3, 2000, 0), 2000 - 12 - 2*3},
		"another kind of page":        {page(notATree, 3, 2000, 0), 0},
		"pointers that overlap cells": {page(leafTable, 1500, 2000, 0), 0},
		"cells beyond the page":       {page(leafTable, 3, PageBytes+1, 0), 0},
		"no page":                     {nil, 0},
	} {
		if got := len(unusedMiddle(c.page)); got != c.want {
			t.Errorf("%s: got %d bytes, want %d", name, got, c.want)
		}
	}
}

func TestTheLogNamesThePagesWithStaleData(t *testing.T) {
	frame := func(number uint32, page []byte) []byte {
		header := make([]byte, frameHeaderBytes)
		binary.BigEndian.PutUint32(header, number)
		return append(header, page...)
	}
	stale, clean := page(leafTable, 1, 2000, 'x'), page(leafTable, 1, 2000, 0)
	log := slices.Concat(make([]byte, logHeaderBytes),
		frame(9, stale), frame(4, clean), frame(3, stale), frame(9, stale), frame(3, clean), frame(5, stale)[:2000])
	path := filepath.Join(t.TempDir(), "log")
	if err := os.WriteFile(path, log, 0o600); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string][]uint32{path: {3, 7, 9}, path + "-absent": {7}} {
		if got, err := appendSuspectPages([]uint32{7}, path); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %v and %v, want %v", filepath.Base(path), got, err, want)
		}
	}
}
