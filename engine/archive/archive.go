// Package archive is the export file of one tenant. docs/reference/export.md gives its layout.
//
// Each frame has a CRC, so damage is reported as damage before the frame is decoded.
// The last frame has a SHA-256 of the rest, which catches frames that are lost or moved.
package archive

import (
	"encoding/binary"
	"hash"
	"hash/crc32"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
)

const (
	// FormatVersion is the newest layout. A file with no history is written in format 1, which lacks only that.
	FormatVersion = 2
	// Extension is the usual file name extension.
	Extension = ".warm"
	// MediaType is the Content-Type of a file in a request or a reply.
	MediaType = "application/octet-stream"
	// MaxNumber leaves room for later numbers below 2^53, where JSON's readers begin to round.
	MaxNumber = 1 << 52
	// MaxPayloadBytes holds the largest record, in a frame of its own or in an item of history.
	MaxPayloadBytes = record.MaxIDBytes + record.MaxTextBytes + record.MaxMetadataBytes + 4*record.MaxDimension + 128
)

// magic begins as PNG's does, so that a file that was mangled as text can be told from one of another kind.
const magic = "\x89WARM\r\n\x1a\n"

// The types of frame.
const (
	headerFrame  = 'H'
	recordFrame  = 'R'
	historyFrame = 'J'
	endFrame     = 'E'
	failureFrame = 'X'
)

const (
	frameStartBytes = 1 + 4
	// recordStartBytes covers the kind, the number and three lengths.
	recordStartBytes = 1 + 8 + 3*4
	bufferBytes      = 64 << 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// endPayload is the content of the last frame: the number of records, and the digest of all that precedes it.
func endPayload(records uint64, digest hash.Hash) []byte {
	return digest.Sum(binary.LittleEndian.AppendUint64(nil, records))
}

// Header says whose records follow, and which vectors they have.
type Header struct {
	Tenant    string    `json:"tenant"`
	StoreID   string    `json:"store"`
	Created   time.Time `json:"created"`
	Dimension int       `json:"dimension"`
	Model     string    `json:"model"`
	Revision  string    `json:"revision"`
	// Records and Bytes were counted just before the snapshot, so they are only estimates.
	Records int64 `json:"records"`
	Bytes   int64 `json:"bytes"`
	// HasHistory means that history may follow the records. The file's version says so.
	HasHistory bool `json:"-"`
}

// Item is a record, or if History is not nil, an item for history.Import.
type Item struct {
	record.Record
	History []byte
}

// Size estimates the size of the file.
func (h Header) Size() int64 {
	const headerAndEnd = 256
	return headerAndEnd + h.Bytes + h.Records*(frameStartBytes+recordStartBytes+crc32.Size)
}
