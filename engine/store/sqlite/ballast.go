package sqlite

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
)

const (
	// The ballast is a 128th of the volume, up to what erasing the largest record takes.
	maxBallast = 2 << 20
	// ballastFiles is how many inodes a delete may need: for a log, its index and the marker of scrubbing.
	ballastFiles = 3
)

// ballast is files that hold nothing. Removing them makes room for deletes on a volume that something else has
// filled. They are part of the reserve, so they cost the tenants no space.
type ballast struct {
	disk *disk

	mu sync.Mutex
	// bytes is 0 while there is no ballast.
	bytes int64
}

func (b *ballast) path(i int) string { return filepath.Join(b.disk.path, fmt.Sprint("ballast-", i)) }

// restore makes the ballast, or takes up an earlier process's. It does nothing while space is short.
func (b *ballast) restore() {
	b.mu.Lock()
	defer b.mu.Unlock()
	found, err := measureVolume(b.disk.path)
	if err != nil || b.bytes > 0 {
		return
	}
	each := min(found.total/128, maxBallast) / ballastFiles
	canGrow := b.disk.peek("").room(floorForSmallDeletes) > min(found.total, minReserve)/2 &&
		found.freeInodes > 4*ballastFiles
	for i := range ballastFiles {
		if size, _ := sizeOf(b.path(i)); size < each && (!canGrow || writeNoise(b.path(i), each) != nil) {
			return
		}
	}
	b.bytes = each * ballastFiles
	b.disk.setBallast(b.bytes)
}

// drop reports whether there was any.
func (b *ballast) drop() (found bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.bytes = 0
	b.disk.setBallast(0)
	for i := range ballastFiles {
		found = os.Remove(b.path(i)) == nil || found
	}
	return found
}

// writeNoise writes what no file system can compress.
func writeNoise(path string, size int64) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY, fileMode)
	if err != nil {
		return err
	}
	_, err = io.CopyN(file, rand.Reader, size)
	return errors.Join(err, file.Close())
}
