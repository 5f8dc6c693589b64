package tenant

import (
	"context"
	"errors"
	"io"
	"time"

	"crewmemory.dev/warm-operator/engine/archive"
	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/spool"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/history"
)

// Download is where an export goes.
type Download struct {
	// To may be as slow as it likes. It is written from another goroutine, but not once Export has returned.
	To io.Writer
	// Space is for the file's header.
	Space Space
	// WithoutHistory gives a file that version 0.2.0 can read.
	WithoutHistory bool
	// KeepHistory is the tenant's. Older history is left out, even if it has yet to be trimmed.
	KeepHistory time.Duration
	// Explain says what the client may be told of an error, at the end of a file that cannot be finished.
	Explain func(error) string
	// OnRecord, if it is set, is called for each record that goes in the file.
	OnRecord func()
}

// An exporter reads a snapshot into a pipe, while another goroutine sends what is in the pipe to the client.
// So the snapshot, its connection and the transfer's slot last only as long as the store takes to read.
type exporter struct {
	request  request
	download Download
	pipe     *spool.Pipe

	// sent is closed when the sender has stopped, and sendErr says why if the file is not whole.
	sent    chan struct{}
	sendErr error
}

// run returns once the file is sent, or the pipe has failed. The sender may then still be waiting for the client.
func (e *exporter) run(ctx context.Context, transfer Transfer) error {
	// A failure also frees the pipe's file, and stops the sender.
	fail := func() { e.pipe.Fail(context.Cause(ctx)) }
	defer context.AfterFunc(ctx, fail)()
	err := errors.New("the export was interrupted") // by a panic, unless it is set below
	defer func() {
		if err != nil {
			e.pipe.Fail(err)
		}
	}()

	e.sent = make(chan struct{})
	go func() {
		defer close(e.sent)
		if e.sendErr = e.send(); e.sendErr != nil {
			e.pipe.Fail(e.sendErr)
		}
	}()
	err = withCause(ctx, e.readStore(ctx, pacedWriter{to: e.pipe, transfer: transfer}))
	if err != nil {
		return err
	}
	e.pipe.Finish()
	transfer.Detach()
	fair.Pause(ctx)
	select {
	case <-e.sent:
	case <-ctx.Done():
		fail()
	}
	return nil
}

// wait returns once the sender has stopped, if it was started.
func (e *exporter) wait() error {
	if e.sent != nil {
		<-e.sent
	}
	return e.sendErr
}

func (e *exporter) readStore(ctx context.Context, to io.Writer) error {
	resources := e.request.resources
	opened, err := resources.Backend.Open(ctx, e.request.id, resources.Space, false)
	if err == nil {
		err = e.writeFile(ctx, opened, to)
		err = errors.Join(err, opened.Close())
	}
	if errors.Is(err, store.ErrStale) {
		return ErrTransferBusy // another replica has swapped the store
	}
	return err
}

func (e *exporter) writeFile(ctx context.Context, from store.Store, to io.Writer) error {
	held, err := e.request.usage(ctx)
	if err != nil {
		return err
	}
	reply := e.request.reply
	overlayBytes := e.request.overlayBytes(held.Records)
	if err := reply.Set(ctx, overlayBytes); err != nil {
		return err
	}
	defer reply.Release()
	space := e.download.Space
	file, err := archive.NewWriter(to, archive.Header{
		Tenant: e.request.id, StoreID: from.ID(), Created: time.Now().UTC(),
		Dimension: space.Dimension, Model: space.Model, Revision: space.Revision,
		Records: held.Records, Bytes: held.Bytes, HasHistory: !e.download.WithoutHistory,
	})
	if err != nil {
		return err
	}
	writeRecord := func(r record.Record) error {
		if err := fair.Yield(ctx); err != nil {
			return err
		}
		if e.download.OnRecord != nil {
			e.download.OnRecord()
		}
		return file.Write(r)
	}
	writeHistory := func(journal store.JournalReader) error { return e.writeHistory(ctx, journal, file) }
	if err := from.Export(ctx, overlayBytes, writeRecord, writeHistory); err != nil {
		return err
	}
	return file.Finish()
}

func (e *exporter) writeHistory(ctx context.Context, journal store.JournalReader, file *archive.Writer) error {
	if e.download.WithoutHistory {
		return nil
	}
	view := history.View{Journal: journal, Now: time.Now(), Keep: e.download.KeepHistory}
	return view.Export(ctx, func(item []byte) error {
		if err := fair.Yield(ctx); err != nil {
			return err
		}
		return file.WriteHistory(item)
	})
}

// send copies the pipe to the client, for as long as the request stays authorised.
func (e *exporter) send() error {
	// Each write to the pipe is of whole frames, and only between frames can the file be given a failure.
	isBetweenFrames := false
	for {
		data, endsFrame, err := e.pipe.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil && isBetweenFrames {
			err = e.request.reauthorize()
		}
		if err != nil {
			if isBetweenFrames {
				// This fails only if the client has gone.
				_ = archive.WriteFailure(e.download.To, e.download.Explain(err))
			}
			return err
		}
		if _, err := e.download.To.Write(data); err != nil {
			return err
		}
		isBetweenFrames = endsFrame
	}
}

// A pacedWriter tells a transfer how long its client keeps it waiting.
type pacedWriter struct {
	to       io.Writer
	transfer Transfer
}

func (w pacedWriter) Write(data []byte) (written int, err error) {
	w.transfer.AwaitClient(func() int64 {
		written, err = w.to.Write(data)
		return int64(written)
	})
	return written, err
}
