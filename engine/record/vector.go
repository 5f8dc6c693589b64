package record

import (
	"encoding/binary"
	"slices"
	"unsafe"
)

var isLittleEndian = binary.NativeEndian.Uint16([]byte{1, 0}) == 1

// EncodeVector returns a vector as little-endian float32, the form that stores and base64 hold.
func EncodeVector(vector []float32) []byte {
	data := append([]byte{}, memoryOf(vector)...)
	swapIfBigEndian(data)
	return data
}

// DecodeVector undoes EncodeVector. No data gives nil.
func DecodeVector(data []byte) []float32 {
	if len(data) == 0 {
		return nil
	}
	vector := make([]float32, len(data)/4)
	copy(memoryOf(vector), data)
	swapIfBigEndian(memoryOf(vector))
	return vector
}

func memoryOf(vector []float32) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(vector))), 4*len(vector)) //nolint:gosec // the same bytes, and no more
}

func swapIfBigEndian(data []byte) {
	if !isLittleEndian {
		for number := range slices.Chunk(data, 4) {
			slices.Reverse(number)
		}
	}
}
