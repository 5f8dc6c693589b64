package nearest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"crewmemory.dev/warm-operator/engine/vector"
)

// Saved codes are a series of segments, from the first of full size; the slots before that are
// quick to encode again. All numbers are little-endian:
//
//	labels    two int64 for each slot
//	axis      a float32 for each rotated coordinate
//	blocks    as package vector lays them out
//	checksum  the CRC-32C of the format, the store's id, the dimension, the segment's place, and all of the above
//
// So nothing is read from another store or format. The format must change whenever codes would.
const savedFormat = 1

// FirstSaved is the first slot whose code is saved.
const FirstSaved = segmentRows

// Label tells which vector a saved code was made from. It is zero for an empty slot.
type Label struct {
	// Number is the record's, and Stamp differs between its versions.
	Number, Stamp int64
}

const labelBytes = 16

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Codec writes and reads the saved form of one tenant's codes.
type Codec struct{ vectors *Vectors }

// Segments is how many segments there are to save.
func (c Codec) Segments() int { return max(0, len(c.vectors.segments)-smallSegments) }

// SegmentBytes is the size of each.
func (c Codec) SegmentBytes() int {
	width := c.vectors.cache.rotation.Width()
	return labelBytes*segmentRows + 4*width + segmentRows/vector.BlockRows*vector.BlockBytes(width) + crc32.Size
}

// Append appends the segment that is saved in this place. Each stands alone, so the vectors may change between calls.
func (c Codec) Append(data []byte, storeID string, place int, label func(slot uint32) Label) []byte {
	start := len(data)
	codes := c.vectors.segments[smallSegments+place]
	pairs := make([]int64, 2*segmentRows)
	for row := range segmentRows {
		l := label(uint32(FirstSaved + place*segmentRows + row)) //nolint:gosec // slots are 32-bit
		pairs[2*row], pairs[2*row+1] = l.Number, l.Stamp
	}
	// Neither can fail, as the types have fixed sizes.
	data, _ = binary.Append(data, binary.LittleEndian, pairs)
	data, _ = binary.Append(data, binary.LittleEndian, codes.Axis)
	data = append(data, codes.Blocks...)
	return binary.LittleEndian.AppendUint32(data, c.checksum(storeID, place, data[start:]))
}

func (c Codec) checksum(storeID string, place int, data []byte) uint32 {
	context := fmt.Appendf(nil, "%d %q %d %d", savedFormat, storeID, c.vectors.cache.dimension, place)
	return crc32.Update(crc32.Checksum(context, castagnoli), castagnoli, data)
}

// Restore reads saved segments into empty Vectors, up to the first that is not whole.
// It passes visit each slot that has a label.
func (c Codec) Restore(saved io.Reader, storeID string, visit func(slot uint32, label Label) error) error {
	data := make([]byte, c.SegmentBytes())
	pairs := make([]int64, 2*segmentRows)
	content, sum := data[:len(data)-crc32.Size], data[len(data)-crc32.Size:]
	for place := 0; ; place++ {
		if _, err := io.ReadFull(saved, data); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil || binary.LittleEndian.Uint32(sum) != c.checksum(storeID, place, content) {
			return ErrUnreadable
		}
		codes := vector.NewCodes(make([]float32, c.vectors.cache.rotation.Width()), segmentRows)
		// Neither can fail, as the lengths are fixed.
		axisAt, _ := binary.Decode(content, binary.LittleEndian, pairs)
		axisBytes, _ := binary.Decode(content[axisAt:], binary.LittleEndian, codes.Axis)
		copy(codes.Blocks, content[axisAt+axisBytes:])
		c.vectors.place(smallSegments+place, codes)
		for row := range segmentRows {
			if label := (Label{pairs[2*row], pairs[2*row+1]}); label.Number != 0 {
				if err := visit(uint32(FirstSaved+place*segmentRows+row), label); err != nil {
					return err
				}
			}
		}
	}
}

// ErrUnreadable means that saved codes are cut short, damaged, or of another format.
var ErrUnreadable = errors.New("the saved codes cannot be read")
