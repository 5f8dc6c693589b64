package sqlite

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"sync"

	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/sqlite/scrub"
)

// touchLog is a store.TouchLog in a file beside the store. The file is the compacted frames and then the appended
// ones, and ends at the first frame that is not sound. A position's At counts the bytes that have been appended.
type touchLog struct {
	// path is the log's, and newPath is written and then renamed to it.
	path, newPath string
	storeID       string
	state         *storeState
	version       func() store.Version

	// mu guards the file and the fields below. It is not held during a sync.
	mu sync.Mutex
	// size is where the sound frames end, once isMeasured.
	size       int64
	isMeasured bool
	// The first compactedBytes of the file stand for all that was appended up to compactedAt.
	compactedBytes, compactedAt int64
}

func newTouchLog(state *storeState, storeID string, w *writer) *touchLog {
	path := filepath.Join(state.files.dir, "touches")
	return &touchLog{
		path: path, newPath: path + ".new", storeID: storeID, state: state,
		version: func() store.Version { return w.totals().Version },
	}
}

func (l *touchLog) positionOf(offset int64) store.TouchPosition {
	if offset < l.compactedBytes {
		return store.TouchPosition{At: l.compactedAt, Offset: offset}
	}
	return store.TouchPosition{At: l.compactedAt + offset - l.compactedBytes, Offset: store.AppendedOffset}
}

func (l *touchLog) offsetOf(position store.TouchPosition) int64 {
	switch {
	case position.At < l.compactedAt:
		return 0
	case position.Offset < store.AppendedOffset:
		return position.Offset
	}
	return l.compactedBytes + position.At - l.compactedAt
}

// measureLocked finds the end of the sound frames, once.
func (l *touchLog) measureLocked() error {
	for !l.isMeasured {
		frames, err := l.readFrames(l.size, store.TouchPageBytes)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		l.size += int64(len(frames))
		l.isMeasured = len(frames) == 0
	}
	return nil
}

// readFrames opens the file each time, so that an open store needs no descriptor for it.
func (l *touchLog) readFrames(offset, maxBytes int64) ([]byte, error) {
	file, err := os.Open(l.path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data := make([]byte, maxBytes)
	count, err := file.ReadAt(data, offset)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return store.SoundFrames(data[:count], l.storeID), nil
}

// Read returns no frames if the file cannot be read, because that must not fail the reads of the store.
// The next Append returns the error.
func (l *touchLog) Read(_ context.Context, after store.TouchPosition) (store.TouchPage, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	page := store.TouchPage{Next: after, End: after, Version: l.version()}
	if offset := l.offsetOf(after); l.measureLocked() == nil && offset < l.size {
		if frames, _ := l.readFrames(offset, min(store.TouchPageBytes, l.size-offset)); len(frames) > 0 {
			page.Chunks = [][]byte{frames}
			page.Next = l.positionOf(offset + int64(len(frames)))
			page.End = l.positionOf(l.size)
		}
	}
	return page, nil
}

func (l *touchLog) Append(_ context.Context, frame []byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.measureLocked(); err != nil {
		return err
	}
	file, err := os.OpenFile(l.path, os.O_CREATE|os.O_WRONLY, fileMode)
	if err != nil {
		return classify(err)
	}
	// What follows a damaged frame must go, or it could come back once that frame has been overwritten.
	if info, statErr := file.Stat(); statErr != nil || info.Size() != l.size {
		err = file.Truncate(l.size)
	}
	if err == nil {
		err = l.write(file, l.size, frame, floorForTouches)
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return classify(err)
	}
	l.size += int64(len(frame))
	return nil
}

func (l *touchLog) write(file *os.File, offset int64, frames []byte, keep floor) error {
	bytes := int64(len(frames))
	if err := l.state.disk.claim(bytes, keep); err != nil {
		return err
	}
	defer l.state.disk.release(bytes)
	_, err := file.WriteAt(frames, offset)
	if offset == 0 || offset/scrub.PageBytes != (offset+bytes)/scrub.PageBytes {
		l.state.measure()
	}
	return err
}

func (l *touchLog) Compact(_ context.Context, through store.TouchPosition, frames iter.Seq[[]byte]) error {
	if through.Offset < store.AppendedOffset {
		return nil
	}
	file, err := os.OpenFile(l.newPath, os.O_CREATE|os.O_TRUNC|os.O_WRONLY, fileMode)
	if err != nil {
		return classify(err)
	}
	defer l.state.measure()
	defer file.Close()
	if err := l.compactInto(file, through, frames); err != nil {
		return errors.Join(classify(err), os.Remove(l.newPath))
	}
	return nil
}

func (l *touchLog) compactInto(file *os.File, through store.TouchPosition, frames iter.Seq[[]byte]) error {
	var compacted int64
	for frame := range frames {
		if err := l.write(file, compacted, frame, floorForCompaction); err != nil {
			return err
		}
		compacted += int64(len(frame))
	}
	// Without this, a power cut after the rename could lose every touch, and not only the last few.
	if err := file.Sync(); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	size := compacted
	for offset := l.offsetOf(through); offset < l.size; {
		rest, err := l.readFrames(offset, min(store.TouchPageBytes, l.size-offset))
		if err == nil && len(rest) == 0 {
			break // it has been damaged since it was written
		}
		if err == nil {
			err = l.write(file, size, rest, floorForCompaction)
		}
		if err != nil {
			return err
		}
		offset += int64(len(rest))
		size += int64(len(rest))
	}
	if err := os.Rename(l.newPath, l.path); err != nil {
		return err
	}
	l.size, l.compactedBytes, l.compactedAt = size, compacted, through.At
	return nil
}
