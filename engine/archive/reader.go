package archive

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"crewmemory.dev/warm-operator/engine/record"
)

// Reader reads a file, and holds one frame at a time. Any fault in the file is a record.ErrInvalid.
type Reader struct {
	Header Header

	in     *bufio.Reader
	digest hash.Hash
	// frame is the last that was read. It begins at offset, and is not yet in the digest.
	frame  []byte
	offset int64

	records, lastNumber int64
	isInHistory         bool
	// err is io.EOF or a failure, once there is no more to read.
	err error
}

// NewReader reads a file's header.
func NewReader(from io.Reader) (*Reader, error) {
	r := &Reader{in: bufio.NewReaderSize(from, bufferBytes), digest: sha256.New()}
	if err := r.readPreamble(); err != nil {
		return nil, err
	}
	frameType, payload, err := r.readFrame()
	if err != nil {
		return nil, err
	}
	if frameType != headerFrame || json.Unmarshal(payload, &r.Header) != nil {
		return nil, r.damaged("it has no header")
	}
	return r, nil
}

func (r *Reader) readPreamble() error {
	if _, err := r.in.Peek(1); errors.Is(err, io.EOF) {
		return record.Invalidf("the file is empty")
	} else if err != nil {
		return fmt.Errorf("read the file: %w", err)
	}
	err := r.extend(len(magic) + 4)
	start := string(r.frame)
	switch {
	case err != nil && !errors.Is(err, record.ErrInvalid):
		return err
	case compressionOf(start) != "":
		return record.Invalidf("the file is compressed with %s; unpack it first", compressionOf(start))
	case strings.HasPrefix(start, magic) || strings.HasPrefix(magic, start):
		// It is an export, though err may say that it is truncated.
	case strings.Contains(strings.ReplaceAll(start, "\x00", ""), "WARM"):
		return record.Invalidf("the file has been changed by a program that took it for text; " +
			"export it again, straight to a file")
	default:
		return record.Invalidf("the file is not a warm-server export")
	}
	if err != nil {
		return err
	}
	version := binary.LittleEndian.Uint32(r.frame[len(magic):])
	if version < 1 || version > FormatVersion {
		return record.Invalidf("the file has format version %d, but this program reads up to version %d; "+
			"run a newer one", version, FormatVersion)
	}
	r.Header.HasHistory = version > 1
	return nil
}

// Next returns the next item. It returns io.EOF only once the whole file has been verified.
func (r *Reader) Next() (found Item, err error) {
	if r.err == nil {
		found, r.err = r.next()
	}
	return found, r.err
}

func (r *Reader) next() (Item, error) {
	frameType, payload, err := r.readFrame()
	switch {
	case err != nil:
		return Item{}, err
	case frameType == recordFrame && r.isInHistory:
		return Item{}, r.damaged("a record follows the history")
	case frameType == recordFrame:
		found, err := r.decodeRecord(payload)
		return Item{Record: found}, err
	case frameType == historyFrame && r.Header.HasHistory:
		r.isInHistory = true
		return Item{History: bytes.Clone(payload)}, nil
	case frameType == endFrame:
		return Item{}, r.checkEnd(payload)
	case frameType == failureFrame:
		return Item{}, record.Invalidf("the export failed after %d records: %.500q", r.records, payload)
	}
	return Item{}, r.damaged("a frame is of an unknown type")
}

// NextRecord is Next for a caller that has no use for history, which it only verifies.
func (r *Reader) NextRecord() (record.Record, error) {
	for {
		if item, err := r.Next(); item.History == nil {
			return item.Record, err
		}
	}
}

func (r *Reader) decodeRecord(payload []byte) (found record.Record, err error) {
	if len(payload) < recordStartBytes {
		return found, r.damaged("a record is too short")
	}
	found.Kind = record.Kind(payload[0])
	found.Number = int64(binary.LittleEndian.Uint64(payload[1:])) //nolint:gosec // checked below
	rest := payload[1+8:]
	var fields [3][]byte // the id, the text and the metadata
	for i := range fields {
		if len(rest) < 4 || int(binary.LittleEndian.Uint32(rest)) > len(rest)-4 {
			return found, r.damaged("a record is too short")
		}
		end := 4 + binary.LittleEndian.Uint32(rest)
		fields[i] = rest[4:end]
		rest = rest[end:]
	}
	isDocument := found.Kind == record.Document && len(rest) == 4*r.Header.Dimension
	isNote := found.Kind == record.Note && len(rest) == 0
	switch {
	case found.Number <= r.lastNumber || found.Number > MaxNumber:
		return found, r.damaged("a record's number is out of order or out of range")
	case !isDocument && !isNote:
		return found, r.damaged("a record is neither a document of the header's dimension nor a note")
	}
	found.ID = string(fields[0])
	found.Text = string(fields[1])
	found.Metadata = bytes.Clone(fields[2])
	found.Vector = record.DecodeVector(rest)
	r.records++
	r.lastNumber = found.Number
	return found, nil
}

func (r *Reader) checkEnd(payload []byte) error {
	if !bytes.Equal(payload, endPayload(uint64(r.records), r.digest)) { //nolint:gosec // a count
		return r.damaged("it fails its checksum")
	}
	if _, err := r.in.ReadByte(); err != nil {
		return err
	}
	return r.damaged("more follows its end")
}

func (r *Reader) readFrame() (frameType byte, payload []byte, err error) {
	r.digest.Write(r.frame)
	r.offset += int64(len(r.frame))
	r.frame = r.frame[:0]
	if err := r.extend(frameStartBytes); err != nil {
		return 0, nil, err
	}
	length := int(binary.LittleEndian.Uint32(r.frame[1:]))
	if length > MaxPayloadBytes {
		return 0, nil, r.damaged("a frame is too long")
	}
	if err := r.extend(length + crc32.Size); err != nil {
		return 0, nil, err
	}
	end := frameStartBytes + length
	if crc32.Checksum(r.frame[:end], castagnoli) != binary.LittleEndian.Uint32(r.frame[end:]) {
		return 0, nil, r.damaged("a frame fails its checksum")
	}
	return r.frame[0], r.frame[frameStartBytes:end], nil
}

// extend appends the next count bytes of the file to the frame.
func (r *Reader) extend(count int) error {
	had := len(r.frame)
	r.frame = slices.Grow(r.frame, count)
	got, err := io.ReadFull(r.in, r.frame[had:had+count])
	r.frame = r.frame[:had+got]
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return record.Invalidf("the file is cut short, after %d bytes", r.offset+int64(len(r.frame)))
	}
	if err != nil {
		return fmt.Errorf("read the file: %w", err)
	}
	return nil
}

func (r *Reader) damaged(fault string) error {
	return record.Invalidf("the file is damaged at byte %d: %s", r.offset, fault)
}
