package fair

import (
	"context"
	"io"
)

// Reader reads from a client, and holds no turn while it waits. What is read is handled in a new turn.
func Reader(ctx context.Context, from io.Reader) io.Reader { return clientReader{ctx, from} }

// Writer writes to a client, and holds no turn while it waits.
func Writer(ctx context.Context, to io.Writer) io.Writer { return clientWriter{ctx, to} }

type clientReader struct {
	ctx  context.Context
	from io.Reader
}

func (r clientReader) Read(into []byte) (int, error) {
	Pause(r.ctx)
	n, err := r.from.Read(into)
	_ = Yield(r.ctx) // if the client has gone, the connection's own error says more
	return n, err
}

type clientWriter struct {
	ctx context.Context
	to  io.Writer
}

func (w clientWriter) Write(data []byte) (int, error) {
	Pause(w.ctx)
	n, err := w.to.Write(data)
	_ = Yield(w.ctx) // as in Read
	return n, err
}
