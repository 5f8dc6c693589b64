package archive

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/google/go-cmp/cmp"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/test/enginetest"
)

var (
	header = Header{
		Tenant: "acme", StoreID: "STORE", Created: time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC),
		Dimension: 2, Model: "m", Revision: "r", Records: 2, Bytes: 99,
	}
	records = []record.Record{
		{
			Key: record.Key{Kind: record.Document, ID: "a"}, Number: 3, Text: " 記憶\x00\r\n",
			Metadata: []byte(`{"n":1.50}`), Vector: []float32{-0.1, 3e38},
		},
		{
			Key: record.Key{Kind: record.Note, ID: "a"}, Number: MaxNumber,
			Metadata: []byte(`{"project":"p","source":"s","saved_at":1}`),
		},
	}
)

func write(t *testing.T, header Header, records ...record.Record) []byte {
	var file bytes.Buffer
	w, err := NewWriter(&file, header)
	enginetest.Must(t, err)
	for _, r := range records {
		enginetest.Must(t, w.Write(r))
	}
	enginetest.Must(t, w.Finish())
	return file.Bytes()
}

func read(file io.Reader) (found Header, records []record.Record, err error) {
	r, err := NewReader(file)
	for err == nil {
		var next record.Record
		next, err = r.NextRecord()
		if err == nil {
			records = append(records, next)
		} else if errors.Is(err, io.EOF) {
			return r.Header, records, nil
		}
	}
	return found, records, err
}

func refuses(t *testing.T, file []byte, cause string) {
	t.Helper()
	_, _, err := read(bytes.NewReader(file))
	if !errors.Is(err, record.ErrInvalid) || !strings.Contains(err.Error(), cause) {
		t.Errorf("%q: got %v, want %q", file, err, cause)
	}
}

func TestFormat1IsReadAndWrittenAsItWas(t *testing.T) {
	file, err := os.ReadFile("testdata/format-1.warm")
	enginetest.Must(t, err)
	gotHeader, got, err := read(iotest.OneByteReader(bytes.NewReader(file)))
	enginetest.Must(t, err)
	written := write(t, header, records...)
	if diff := cmp.Diff([]any{header, records, file}, []any{gotHeader, got, written}); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestFormat2HasHistoryAfterItsRecords(t *testing.T) {
	withHistory := header
	withHistory.HasHistory = true
	writeItems := func(header Header, items ...Item) []byte {
		var file bytes.Buffer
		w, err := NewWriter(&file, header)
		enginetest.Must(t, err)
		for _, item := range items {
			if item.History != nil {
				enginetest.Must(t, w.WriteHistory(item.History))
			} else {
				enginetest.Must(t, w.Write(item.Record))
			}
		}
		enginetest.Must(t, w.Finish())
		return file.Bytes()
	}
	items := []Item{{Record: records[0]}, {History: []byte("one")}, {History: []byte{}}}
	r, err := NewReader(bytes.NewReader(writeItems(withHistory, items...)))
	enginetest.Must(t, err)
	for _, want := range items {
		if got, err := r.Next(); err != nil || !cmp.Equal(got, want) {
			t.Errorf("got %v and %v, want %v", got, err, want)
		}
	}
	if _, err := r.Next(); !errors.Is(err, io.EOF) || r.Header != withHistory {
		t.Errorf("got %v after %+v", err, r.Header)
	}
	refuses(t, writeItems(header, items...), "unknown type")
	refuses(t, writeItems(withHistory, items[1], items[0]), "follows the history")
}

func TestTheLargestRecordFits(t *testing.T) {
	largest := record.Record{
		Key: record.Key{Kind: record.Document, ID: strings.Repeat("i", record.MaxIDBytes)}, Number: 1,
		Text:     strings.Repeat("t", record.MaxTextBytes),
		Metadata: make([]byte, record.MaxMetadataBytes), Vector: make([]float32, record.MaxDimension),
	}
	_, got, err := read(bytes.NewReader(write(t, Header{Dimension: record.MaxDimension}, largest)))
	if err != nil || !cmp.Equal(got, []record.Record{largest}) {
		t.Errorf("got %d records and %v", len(got), err)
	}
}

func TestEveryTruncationAndEveryChangedBitIsRefused(t *testing.T) {
	file := write(t, header, records...)
	refuses(t, nil, "empty")
	for at := range file {
		refuses(t, file[:max(at, 1)], "cut short")
		for bit := range 8 {
			changed := slices.Clone(file)
			changed[at] ^= 1 << bit
			refuses(t, changed, "the file")
		}
	}
}

func TestARefusalNamesItsCause(t *testing.T) {
	file, first := write(t, header, records...), write(t, header, records[0])
	const endBytes = frameStartBytes + 8 + 32 + 4
	newer := slices.Clone(file)
	newer[len(magic)] = FormatVersion + 1
	failed := bytes.NewBuffer(slices.Clone(first[:len(first)-endBytes]))
	enginetest.Must(t, WriteFailure(failed, "no\x1b[2Jdisk"))
	beyond := records[1]
	beyond.Number++
	for cause, bad := range map[string][]byte{
		"not a warm-server export":             []byte(`{"documents": []}`),
		"gzip":                                 []byte("\x1f\x8b\x08"),
		"took it for text":                     bytes.ReplaceAll(file, []byte("\r\n"), []byte("\n")),
		"version 3":                            newer,
		"more follows":                         slices.Concat(file, file),
		"it fails its checksum":                slices.Concat(first[:len(first)-endBytes], file[len(file)-endBytes:]),
		"out of order":                         write(t, header, records[1], records[0]),
		"out of range":                         write(t, header, beyond),
		"header's dimension":                   write(t, Header{Dimension: 3}, records...),
		`failed after 1 records: "no\x1b[2Jdi`: failed.Bytes(),
	} {
		refuses(t, bad, cause)
	}
}
