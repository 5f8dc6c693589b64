package store

import (
	"cmp"
	"context"
	"encoding/binary"
	"iter"
	"math"
	"slices"

	"crewmemory.dev/warm-operator/engine/record"
)

// TouchLog keeps a store's touches, outside its rows and its numbered format. A touch changes a few scattered
// records, and rewriting those would cost a page each. Appending costs about a hundred bytes.
//
// Of a Store's own methods, only Export shows them. The log goes wherever its store does. It holds the frames that
// EncodeTouches makes, and its reader must expect damaged ones.
type TouchLog interface {
	// Append waits for no commit and no sync. The frame survives this process, but may not survive the machine.
	Append(ctx context.Context, frame []byte) error
	// Read returns the next frames after a position. It takes no more round trips than Store.Version.
	Read(ctx context.Context, after TouchPosition) (TouchPage, error)
	// Compact puts frames in the place of those up to a position, all at once. A reader that has not reached
	// that position reads them next. It may keep some of the old frames, after the new. Calls must not overlap.
	Compact(ctx context.Context, through TouchPosition, frames iter.Seq[[]byte]) error
}

// TouchPosition is a place in an open store's TouchLog. The zero value is the start.
type TouchPosition struct {
	// At rises as frames are appended. Compacted frames share the At that they reach to.
	At int64
	// Offset counts bytes, from 0 in compacted frames and from AppendedOffset in others.
	Offset int64
}

// AppendedOffset puts appended frames after the compacted ones that have the same At.
const AppendedOffset = 1 << 40

// Before reports whether p comes earlier in the log than other.
func (p TouchPosition) Before(other TouchPosition) bool {
	return cmp.Or(cmp.Compare(p.At, other.At), cmp.Compare(p.Offset, other.Offset)) < 0
}

// TouchPageBytes is the most that a TouchPage holds. It is more than any frame.
const TouchPageBytes = 32 << 10

// TouchPage is a part of a TouchLog.
type TouchPage struct {
	// Chunks holds one or more frames each.
	Chunks [][]byte
	// Next is the position after them, and End is the log's. Both are the position asked for if nothing follows it.
	Next, End TouchPosition
	// Version is the store's, as Store.Version has it. None of the page's touches is later.
	Version Version
}

// Bytes is the size of the page's frames.
func (p TouchPage) Bytes() (bytes int64) {
	for _, chunk := range p.Chunks {
		bytes += int64(len(chunk))
	}
	return bytes
}

// Reaches reports whether a reader now has every touch up to an End that the log had earlier.
// Frames that were compacted since then all have later positions, but hold those touches too.
func (p TouchPage) Reaches(end TouchPosition) bool {
	return len(p.Chunks) == 0 || (p.Next.Offset >= AppendedOffset && !p.Next.Before(end))
}

// Touches yields the page's touches in order. It leaves out a chunk's rest after a damaged frame.
func (p TouchPage) Touches(storeID string) iter.Seq[record.Touch] {
	return func(yield func(record.Touch) bool) {
		for _, chunk := range p.Chunks {
			for size := frameSize(chunk, storeID); size > 0; size = frameSize(chunk, storeID) {
				if !decodeRuns(chunk[frameHeaderBytes:size], yield) {
					return
				}
				chunk = chunk[size:]
			}
		}
	}
}

// A frame has these parts. Fixed-size numbers are little-endian, and the others are uvarints.
//
//	length    2 bytes: that of the runs
//	checksum  4 bytes: the CRC-32C of touchFormat, the store's id and the runs
//	runs      each a version, a key's digest of 8 bytes, a timestamp after its length, record numbers, and a 0
//
// So nothing is read from another store or format.
const (
	touchFormat      = "touches 1 "
	frameHeaderBytes = 6
	// maxRunBytes is the most that one touch adds to a frame.
	maxRunBytes = 2*binary.MaxVarintLen64 + 8 + 1 + record.MaxTimestampBytes + 1
	// MaxFrameBytes lets a frame hold the largest touch that a request can make.
	MaxFrameBytes = 12 << 10
)

// UsualTouchBytes is about what one touch takes in a log, if it shares its run with no other.
const UsualTouchBytes = 48

// EncodeTouches yields as few frames as hold the touches.
func EncodeTouches(storeID string, touches iter.Seq[record.Touch]) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		var runs []byte
		var last record.Touch
		for touch := range touches {
			if frameHeaderBytes+len(runs)+maxRunBytes > MaxFrameBytes {
				if !yield(newFrame(storeID, runs)) {
					return
				}
				runs = runs[:0]
			}
			runs = appendTouch(runs, last, touch)
			last = touch
		}
		if len(runs) > 0 {
			yield(newFrame(storeID, runs))
		}
	}
}

//nolint:gosec // versions and numbers are not negative
func appendTouch(runs []byte, last, touch record.Touch) []byte {
	last.Number = touch.Number
	if len(runs) > 0 && last == touch {
		runs = runs[:len(runs)-1] // the run goes on
	} else {
		runs = binary.AppendUvarint(runs, uint64(touch.Version))
		runs = binary.LittleEndian.AppendUint64(runs, uint64(touch.Key))
		runs = append(binary.AppendUvarint(runs, uint64(len(touch.Time))), touch.Time...)
	}
	return append(binary.AppendUvarint(runs, uint64(touch.Number)), 0)
}

func newFrame(storeID string, runs []byte) []byte {
	header := binary.LittleEndian.AppendUint16(nil, uint16(len(runs))) //nolint:gosec // it is below MaxFrameBytes
	return slices.Concat(binary.LittleEndian.AppendUint32(header, frameChecksum(storeID, runs)), runs)
}

func frameChecksum(storeID string, runs []byte) uint32 {
	return uint32(Checksum([]byte(touchFormat+storeID), runs)) //nolint:gosec // it has 32 bits
}

// frameSize is 0 unless data begins with a sound frame.
func frameSize(data []byte, storeID string) int {
	if len(data) < frameHeaderBytes {
		return 0
	}
	size := frameHeaderBytes + int(binary.LittleEndian.Uint16(data))
	if size > len(data) || binary.LittleEndian.Uint32(data[2:]) != frameChecksum(storeID, data[frameHeaderBytes:size]) {
		return 0
	}
	return size
}

// SoundFrames returns the whole and undamaged frames that data begins with.
func SoundFrames(data []byte, storeID string) []byte {
	end := 0
	for size := frameSize(data, storeID); size > 0; size = frameSize(data[end:], storeID) {
		end += size
	}
	return data[:end]
}

// decodeRuns reports false if yield does.
func decodeRuns(runs []byte, yield func(record.Touch) bool) bool {
	next := func() int64 {
		value, size := binary.Uvarint(runs)
		if size <= 0 || value > math.MaxInt64 {
			runs = nil
			return 0
		}
		runs = runs[size:]
		return int64(value)
	}
	for {
		touch := record.Touch{Version: next()}
		if len(runs) < 8 {
			return true
		}
		touch.Key = record.KeyDigest(binary.LittleEndian.Uint64(runs))
		runs = runs[8:]
		length := next()
		length = min(length, int64(len(runs)))
		touch.Time, runs = string(runs[:length]), runs[length:]
		for touch.Number = next(); touch.Number != 0; touch.Number = next() {
			if !yield(touch) {
				return false
			}
		}
	}
}
