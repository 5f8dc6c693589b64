package nearest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"

	"crewmemory.dev/warm-operator/engine/vector"
)

// Saved codes are a series of segments, from the first of full size; the slots before that are
// quick to encode again. All numbers are little-endian:
//
//	labels    a uint64 for each slot
//	axis      a float32 for each rotated coordinate
//	blocks    as package vector lays them out
//	checksum  the CRC-32C of the format, the dimension and the segment's place, and all of the above
//
// So nothing is read from another format, which must change whenever codes would.
const savedFormat = 1

// FirstSaved is the first slot whose code is saved.
const FirstSaved = segmentRows

// Label tells which vector a saved code was made from. It is 0 for an empty slot.
type Label = uint64

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// SavedSegments is how many segments there are to save.
func (v *Vectors) SavedSegments() int { return max(0, len(v.segments)-smallSegments) }

// SavedSegmentBytes is the size of each.
func (v *Vectors) SavedSegmentBytes() int {
	width := v.cache.rotation.Width()
	return 8*segmentRows + 4*width + segmentRows/vector.BlockRows*vector.BlockBytes(width) + crc32.Size
}

// AppendSaved appends the segment that is saved in this place. Each stands alone, so Vectors may change between calls.
func (v *Vectors) AppendSaved(data []byte, place int, label func(slot uint32) Label) []byte {
	start, codes := len(data), v.segments[smallSegments+place]
	for row := range segmentRows {
		data = binary.LittleEndian.AppendUint64(data, label(uint32(FirstSaved+place*segmentRows+row))) //nolint:gosec // slots are 32-bit
	}
	for _, x := range codes.Axis {
		data = binary.LittleEndian.AppendUint32(data, math.Float32bits(x))
	}
	data = append(data, codes.Blocks...)
	return binary.LittleEndian.AppendUint32(data, v.checksum(place, data[start:]))
}

func (v *Vectors) checksum(place int, data []byte) uint32 {
	context := fmt.Appendf(nil, "%d %d %d", savedFormat, v.cache.dimension, place)
	return crc32.Update(crc32.Checksum(context, castagnoli), castagnoli, data)
}

// Restore reads saved segments into empty Vectors, up to the first that is not whole, and passes visit the labels of each.
func (v *Vectors) Restore(saved io.Reader, visit func(labels []Label) error) error {
	data, labels := make([]byte, v.SavedSegmentBytes()), make([]Label, segmentRows)
	content, sum := data[:len(data)-crc32.Size], data[len(data)-crc32.Size:]
	for place := 0; ; place++ {
		if _, err := io.ReadFull(saved, data); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil || binary.LittleEndian.Uint32(sum) != v.checksum(place, content) {
			return ErrUnreadable
		}
		codes := vector.NewCodes(make([]float32, v.cache.rotation.Width()), segmentRows)
		// Neither can fail, as the lengths are fixed.
		axisAt, _ := binary.Decode(content, binary.LittleEndian, labels)
		axisBytes, _ := binary.Decode(content[axisAt:], binary.LittleEndian, codes.Axis)
		copy(codes.Blocks, content[axisAt+axisBytes:])
		v.place(smallSegments+place, codes)
		if err := visit(labels); err != nil {
			return err
		}
	}
}

// ErrUnreadable means that saved codes are cut short, damaged, or of another format.
var ErrUnreadable = errors.New("the saved codes cannot be read")
