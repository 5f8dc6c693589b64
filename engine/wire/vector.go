package wire

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"crewmemory.dev/warm-operator/engine/record"
)

// Vector is a JSON array of numbers, or a base64 string of little-endian float32.
type Vector []float32

// Base64Vectors makes Marshal write vectors in base64.
var Base64Vectors = json.WithMarshalers(json.MarshalToFunc(func(encoder *jsontext.Encoder, v Vector) error {
	return json.MarshalEncode(encoder, record.EncodeVector(v))
}))

// UnmarshalJSONFrom implements json.UnmarshalerFrom.
func (v *Vector) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	source, err := decoder.ReadValue()
	if err != nil {
		return err
	}
	switch source.Kind() {
	case 'n':
		*v = nil
	case '[':
		*v, err = parseNumbers(bytes.TrimSpace(source[1 : len(source)-1]))
	case '"':
		*v, err = parseBase64(source)
	default:
		err = errors.New("a vector is an array of numbers, or a base64 string")
	}
	return err
}

func parseBase64(source jsontext.Value) (Vector, error) {
	var onStack [4 * 3072]byte // enough for the usual models
	data, err := base64.StdEncoding.AppendDecode(onStack[:0], source[1:len(source)-1])
	if err != nil {
		// Some encoders escape the slash.
		var unescaped []byte
		err = json.Unmarshal(source, &unescaped)
		data = unescaped
	}
	if err != nil || len(data)%4 != 0 {
		return nil, record.Invalidf("a vector that is a string must be padded base64 of little-endian float32")
	}
	vector := record.DecodeVector(data)
	return vector, record.ValidateFinite(vector)
}

// parseNumbers keeps the values as float32. A vector too large or too small for
// that is divided by its largest magnitude, which leaves its cosines as they are.
func parseNumbers(list []byte) (Vector, error) {
	// Outside this range of largest magnitudes, float32 would lose a vector's direction.
	const smallestPeak, largestPeak = 1e-30, math.MaxFloat32
	if len(list) == 0 {
		return Vector{}, nil
	}
	count := bytes.Count(list, []byte{','}) + 1
	if count > record.MaxDimension {
		return nil, record.Invalidf("vector has %d dimensions; the limit is %d", count, record.MaxDimension)
	}
	vector := make(Vector, count)
	peak, err := vector.fill(list, 1)
	if err == nil && (peak > largestPeak || (peak > 0 && peak < smallestPeak)) {
		_, err = vector.fill(list, peak)
	}
	return vector, err
}

// fill takes the elements of a valid JSON array, where only numbers get past ParseFloat.
func (v Vector) fill(list []byte, scale float64) (peak float64, err error) {
	for i := range v {
		var element []byte
		element, list, _ = bytes.Cut(list, []byte{','})
		x, err := strconv.ParseFloat(string(bytes.TrimSpace(element)), 64)
		if errors.Is(err, strconv.ErrRange) {
			return 0, fmt.Errorf("%.40s is too large for a vector", bytes.TrimSpace(element))
		} else if err != nil {
			return 0, fmt.Errorf("a vector must hold only numbers, which element %d is not", i)
		}
		v[i] = float32(x / scale)
		peak = max(peak, math.Abs(x))
	}
	return peak, nil
}
