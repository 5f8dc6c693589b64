package registrytest

import (
	"bytes"
	"errors"
	"io"
	"sync"

	"crewmemory.dev/warm-operator/engine/archive"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/test/enginetest"
)

// PutMegabyte gives a tenant about a megabyte of documents, which is more than an export buffers. It returns how many.
func (s Server) PutMegabyte(id string) int {
	documents := make([]record.Record, 36)
	for i := range documents {
		documents[i] = Heavy(i)
	}
	enginetest.Must(s.T, s.Put(id, documents...))
	return len(documents)
}

// StalledExport is an export whose client has stopped reading.
type StalledExport struct {
	file             bytes.Buffer
	stalled, resumed chan struct{}
	// Finish lets the client read on. It returns the number of records in the file, and what is wrong with either.
	Finish func() (records int, err error)
}

// StallExport returns once an export has taken its snapshot, and its client has stalled.
func (s Server) StallExport(id string) *StalledExport {
	e := &StalledExport{stalled: make(chan struct{}), resumed: make(chan struct{})}
	ended := make(chan error, 1)
	download := tenant.Download{To: e, Space: tenant.Space{Dimension: Dimension}, Explain: error.Error}
	go func() { ended <- s.Tenant(id).Export(s.T.Context(), download) }()
	select {
	case <-e.stalled:
	case err := <-ended:
		s.T.Fatalf("the export ended with %v", err)
	}
	e.Finish = sync.OnceValues(func() (int, error) {
		close(e.resumed)
		exportErr := <-ended
		records, err := countRecords(&e.file)
		return records, errors.Join(exportErr, err)
	})
	s.T.Cleanup(func() { _, _ = e.Finish() })
	return e
}

// Write takes the file's start and header, and then stalls.
func (e *StalledExport) Write(data []byte) (int, error) {
	if e.file.Len() > 0 && e.stalled != nil {
		e.stalled <- struct{}{}
		e.stalled = nil
		<-e.resumed
	}
	return e.file.Write(data)
}

func countRecords(file io.Reader) (records int, err error) {
	reader, err := archive.NewReader(file)
	for err == nil {
		if _, err = reader.NextRecord(); err == nil {
			records++
		}
	}
	if errors.Is(err, io.EOF) {
		return records, nil
	}
	return records, err
}
