package index

import (
	"encoding/binary"
	"iter"
	"strings"
)

const termIDBytes = 4

// A row is a document. Bitmaps know it by its slot, which is reused once it has gone.
type row struct {
	// packed is the id and then the ids of the row's terms, which so share an allocation and a header.
	packed          string
	number, version int64
	size            int32
	// These are narrow so that a row stays at 40 bytes.
	idBytes, textKiB uint16
}

func newRow(p *Parsed, terms []uint32) row {
	var packed strings.Builder
	packed.Grow(len(p.ID) + termIDBytes*len(terms))
	packed.WriteString(p.ID)
	for _, id := range terms {
		var encoded [termIDBytes]byte
		binary.LittleEndian.PutUint32(encoded[:], id)
		packed.Write(encoded[:])
	}
	return row{
		packed: packed.String(), number: p.Number, version: p.Version,
		size: int32(p.size), idBytes: uint16(len(p.ID)), textKiB: uint16(p.textSize >> 10), //nolint:gosec // a record has less than 2 MiB
	}
}

// isEmpty reports whether the row's slot is free. No document has an empty id.
func (r *row) isEmpty() bool { return r.packed == "" }

func (r *row) id() string { return r.packed[:r.idBytes] }

func (r *row) ref() Ref { return Ref{ID: r.id(), Size: r.size, TextSize: int32(r.textKiB) << 10} }

func (r *row) terms() iter.Seq[uint32] {
	return func(yield func(uint32) bool) {
		for rest := r.packed[r.idBytes:]; rest != ""; rest = rest[termIDBytes:] {
			if !yield(binary.LittleEndian.Uint32([]byte(rest[:termIDBytes]))) {
				return
			}
		}
	}
}
