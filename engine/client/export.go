package client

import (
	"bytes"
	"errors"
	"io"

	"crewmemory.dev/warm-operator/engine/archive"
)

// Export is a tenant's export file, which is verified as it arrives. Read returns io.EOF only if
// the file is complete and undamaged.
type Export struct {
	Header archive.Header

	io.Closer
	verifier *archive.Reader
	// pending holds what the verifier has read and the caller has not.
	pending bytes.Buffer
	records int64
	// err is io.EOF or a failure, once the verifier has no more to read.
	err error
}

// newExport reads the header, and takes over closing the body.
func newExport(body io.ReadCloser) (*Export, error) {
	e := &Export{Closer: body}
	verifier, err := archive.NewReader(io.TeeReader(body, &e.pending))
	if err != nil {
		return nil, errors.Join(err, body.Close())
	}
	e.verifier = verifier
	e.Header = verifier.Header
	return e, nil
}

func (e *Export) Read(into []byte) (int, error) {
	for e.pending.Len() == 0 && e.err == nil {
		var item archive.Item
		item, e.err = e.verifier.Next()
		if e.err == nil && item.History == nil {
			e.records++
		}
	}
	if e.pending.Len() == 0 {
		return 0, e.err
	}
	return e.pending.Read(into)
}

// Records counts those that have been verified so far.
func (e *Export) Records() int64 { return e.records }
