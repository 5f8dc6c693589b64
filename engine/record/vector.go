package record

import (
	"encoding/binary"
	"math"
	"slices"
	"unsafe"
)

var isLittleEndian = binary.NativeEndian.Uint16([]byte{1, 0}) == 1

// EncodeVector returns a vector as little-endian float32, the form that stores and base64 hold.
func EncodeVector(vector []float32) []byte { return AppendVector([]byte{}, vector) }

// AppendVector appends what EncodeVector returns.
func AppendVector(to []byte, vector []float32) []byte {
	start := len(to)
	to = append(to, memoryOf(vector)...)
	swapIfBigEndian(to[start:])
	return to
}

// ValidateFinite checks a vector that has come as bytes.
func ValidateFinite(vector []float32) error {
	// These are all set in NaN and the infinities, and in no other float32.
	const exponentBits = 0x7f800000
	for _, x := range vector {
		if math.Float32bits(x)&exponentBits == exponentBits {
			return Invalidf("a vector must not hold NaN or infinity")
		}
	}
	return nil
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
	//nolint:gosec // the same bytes, and no more
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(vector))), 4*len(vector))
}

func swapIfBigEndian(data []byte) {
	if !isLittleEndian {
		for number := range slices.Chunk(data, 4) {
			slices.Reverse(number)
		}
	}
}
