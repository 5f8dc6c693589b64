package archive

import (
	"bufio"
	"crypto/sha256"
	"encoding/binary"
	"hash"
	"hash/crc32"
	"io"

	"github.com/go-json-experiment/json"

	"crewmemory.dev/warm-operator/engine/record"
)

// WriteBytes is the most that a Writer writes at once, unless one frame is longer.
const WriteBytes = 32 << 10

// Writer writes a file, which is complete only after Finish. Each write that it makes ends with a whole frame.
type Writer struct {
	out     *bufio.Writer
	digest  hash.Hash
	frame   []byte
	records uint64
}

// NewWriter begins a file. It sends the header at once, as a reader may be waiting for it.
func NewWriter(to io.Writer, header Header) (*Writer, error) {
	content, err := json.Marshal(header)
	if err != nil {
		return nil, err
	}
	w := &Writer{out: bufio.NewWriterSize(to, WriteBytes), digest: sha256.New()}
	version := uint32(1)
	if header.HasHistory {
		version = FormatVersion
	}
	if err := w.writeBytes(binary.LittleEndian.AppendUint32([]byte(magic), version)); err != nil {
		return nil, err
	}
	return w, w.writeAndFlush(headerFrame, content)
}

// Write adds a record. Records must come in ascending order of their numbers.
func (w *Writer) Write(r record.Record) error {
	frame := append(w.newFrame(recordFrame), byte(r.Kind))
	frame = binary.LittleEndian.AppendUint64(frame, uint64(r.Number)) //nolint:gosec // numbers are positive
	frame = appendSized(appendSized(appendSized(frame, r.ID), r.Text), r.Metadata)
	w.records++
	return w.writeFrame(record.AppendVector(frame, r.Vector))
}

// WriteHistory adds an item of history, after all the records. The header must have HasHistory.
func (w *Writer) WriteHistory(item []byte) error {
	return w.writeFrame(append(w.newFrame(historyFrame), item...))
}

// Finish ends the file with its count and checksum.
func (w *Writer) Finish() error {
	return w.writeAndFlush(endFrame, endPayload(w.records, w.digest))
}

// WriteFailure ends a file that cannot be finished, and tells its reader why. It must follow a whole frame.
func WriteFailure(to io.Writer, cause string) error {
	w := &Writer{out: bufio.NewWriter(to), digest: sha256.New()}
	return w.writeAndFlush(failureFrame, []byte(cause))
}

// newFrame leaves room for the length, which writeFrame fills in.
func (w *Writer) newFrame(frameType byte) []byte { return append(w.frame[:0], frameType, 0, 0, 0, 0) }

func (w *Writer) writeAndFlush(frameType byte, payload []byte) error {
	if err := w.writeFrame(append(w.newFrame(frameType), payload...)); err != nil {
		return err
	}
	return w.out.Flush()
}

func (w *Writer) writeFrame(frame []byte) error {
	binary.LittleEndian.PutUint32(frame[1:], uint32(len(frame)-frameStartBytes)) //nolint:gosec // far below 4 GiB
	w.frame = binary.LittleEndian.AppendUint32(frame, crc32.Checksum(frame, castagnoli))
	return w.writeBytes(w.frame)
}

func (w *Writer) writeBytes(data []byte) error {
	w.digest.Write(data)
	// An empty buffer passes on, in one piece, what is too long for it.
	if len(data) > w.out.Available() {
		if err := w.out.Flush(); err != nil {
			return err
		}
	}
	_, err := w.out.Write(data)
	return err
}

func appendSized[T string | []byte](to []byte, field T) []byte {
	to = binary.LittleEndian.AppendUint32(to, uint32(len(field))) //nolint:gosec // far below 4 GiB
	return append(to, field...)
}
