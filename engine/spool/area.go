// Package spool keeps a slow client from holding up whatever writes to it.
//
// A [Pipe] hands data straight to its reader while that keeps up. After that it puts the data in a file, so that the
// writer can finish at full speed and end its snapshot. The file has no name, so no crash leaves it behind.
// An [Area] is the room that the files of all pipes share.
//
// Pipe.mu is taken before Area.mu.
package spool

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"

	"crewmemory.dev/warm-operator/engine/record"
)

// MaxBytes bounds the files of an Area together.
const MaxBytes = 16 << 30

var errEvicted = fmt.Errorf("%w: the client reads slowly, and writes need the disk space that was holding its data; "+
	"read faster, or grow the volume", record.ErrBusy)

// Area is a directory's room for spooling. Its files take at most half of what would be free without them.
// It is safe for concurrent use.
type Area struct {
	dir     string
	hasRoom func(bytes int64) bool

	// mu guards the fields below.
	mu sync.Mutex
	// sizes has the pipes whose files are not empty, and total is their sum.
	sizes map[*Pipe]int64
	total int64
}

// NewArea returns an area in dir. hasRoom reports whether the disk can spare that many more bytes.
func NewArea(dir string, hasRoom func(bytes int64) bool) *Area {
	return &Area{dir: dir, hasRoom: hasRoom, sizes: map[*Pipe]int64{}}
}

// Bytes is the size of all the files.
func (a *Area) Bytes() int64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.total
}

// Evict frees all the files, by failing their pipes. It reports whether there were any.
func (a *Area) Evict() bool {
	a.mu.Lock()
	pipes := slices.Collect(maps.Keys(a.sizes))
	a.mu.Unlock()
	for _, p := range pipes {
		p.Fail(errEvicted)
	}
	return len(pipes) > 0
}

// grow reports whether a pipe's file may grow by this much, and counts that if so.
func (a *Area) grow(p *Pipe, bytes int64) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.total+bytes > MaxBytes || !a.hasRoom(a.total+2*bytes) {
		return false
	}
	a.sizes[p] += bytes
	a.total += bytes
	return true
}

func (a *Area) release(p *Pipe) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.total -= a.sizes[p]
	delete(a.sizes, p)
}

func (a *Area) newFile() (*os.File, error) {
	file, err := os.CreateTemp(a.dir, "warm-spool-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
