package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"math"

	"crewmemory.dev/warm-operator/engine/record"
)

// Vector is a JSON array of numbers.
type Vector []float32

// Outside this range of largest magnitudes, float32 would lose a vector's direction.
const (
	smallestPeak = 1e-30
	largestPeak  = math.MaxFloat32
)

// UnmarshalJSON keeps the values as float32. A vector too large or too small for
// that is divided by its largest magnitude, which leaves its cosines as they are.
func (v *Vector) UnmarshalJSON(data []byte) error {
	var values []float64
	if err := json.Unmarshal(data, &values); err != nil {
		return err
	}
	// The decoder reads null as 0, and null is how JavaScript writes NaN.
	if values != nil && bytes.Contains(data, []byte("null")) {
		return errors.New("a vector must hold only numbers, not null")
	}
	peak, scale := 0.0, 1.0
	for _, x := range values {
		peak = max(peak, math.Abs(x))
	}
	if peak > largestPeak || (peak > 0 && peak < smallestPeak) {
		scale = peak
	}
	*v = make(Vector, len(values))
	for i, x := range values {
		(*v)[i] = float32(x / scale)
	}
	return nil
}

// Record converts a document that has an id.
func (d Document) Record() (record.Record, error) {
	var metadata bytes.Buffer
	if len(d.Metadata) == 0 || string(d.Metadata) == "null" {
		metadata.WriteString("{}")
	} else if err := json.Compact(&metadata, d.Metadata); err != nil || metadata.Bytes()[0] != '{' {
		return record.Record{}, record.Invalidf("metadata must be a JSON object")
	}
	return record.Record{
		Key:      record.Key{Kind: record.Document, ID: *d.ID},
		Text:     d.Text,
		Metadata: metadata.Bytes(),
		Vector:   d.Vector,
	}, nil
}
