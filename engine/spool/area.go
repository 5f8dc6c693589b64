// Package spool keeps a slow client from holding up whatever writes to it.
//
// A [Pipe] hands data straight to its reader while that keeps up. After that it puts the data in a file, so that the
// writer can finish at full speed and end its snapshot. The file has no name, so no crash leaves it behind.
// An [Area] is the room that the files of all pipes share.
//
// Pipe.mu is taken before Area.mu.
package spool

import (
	"cmp"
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

// Bytes is the size of the files of some owners.
func (a *Area) Bytes(of func(owner string) bool) int64 {
	_, bytes := a.largest(of, MaxBytes)
	return bytes
}

// Evict frees this many bytes, by failing as few as it can of some owners' pipes. It reports whether it has.
// If they do not have so many, it fails none.
func (a *Area) Evict(of func(owner string) bool, wanted int64) bool {
	pipes, bytes := a.largest(of, wanted)
	if bytes < wanted {
		return false
	}
	for _, p := range pipes {
		p.Fail(errEvicted)
	}
	return true
}

// largest returns some owners' pipes, from the largest down, until they have the bytes that are wanted.
func (a *Area) largest(of func(owner string) bool, wanted int64) (pipes []*Pipe, bytes int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	bySize := func(p, q *Pipe) int { return cmp.Compare(a.sizes[q], a.sizes[p]) }
	for _, p := range slices.SortedFunc(maps.Keys(a.sizes), bySize) {
		if bytes < wanted && of(p.owner) {
			pipes = append(pipes, p)
			bytes += a.sizes[p]
		}
	}
	return pipes, bytes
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
