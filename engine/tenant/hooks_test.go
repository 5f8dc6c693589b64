package tenant_test

import (
	"context"
	"io"
	"sync"
	"sync/atomic"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// A hookedBackend calls a hook at each step of its stores' I/O. The step waits for the hook, and fails if that does.
type hookedBackend struct {
	store.Backend
	hook atomic.Pointer[func(step string) error]
}

func (b *hookedBackend) setHook(hook func(step string) error) { b.hook.Store(&hook) }

// onNth sets a hook that acts the nth time that one step is reached, counting from 1.
func (b *hookedBackend) onNth(n int64, wanted string, act func() error) {
	var seen atomic.Int64
	b.setHook(func(step string) error {
		if step == wanted && seen.Add(1) == n {
			return act()
		}
		return nil
	})
}

func (b *hookedBackend) reach(step string) error {
	if hook := b.hook.Load(); hook != nil {
		return (*hook)(step)
	}
	return nil
}

// hooked runs work once the hook has let a step through.
func hooked[T any](b *hookedBackend, step string, work func() (T, error)) (result T, err error) {
	if err := b.reach(step); err != nil {
		return result, err
	}
	return work()
}

// A gate stops the goroutine that passes it, until it is opened.
type gate struct {
	reached, opened chan struct{}
	open            func()
}

func newGate() *gate {
	g := &gate{reached: make(chan struct{}), opened: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	return g
}

func (g *gate) pass() error {
	close(g.reached)
	<-g.opened
	return nil
}

func (b *hookedBackend) Open(ctx context.Context, id string, space store.Space, create bool) (store.Store, error) {
	opened, err := hooked(b, "open", func() (store.Store, error) { return b.Backend.Open(ctx, id, space, create) })
	if err != nil {
		return nil, err
	}
	return hookedStore{opened, b}, nil
}

type hookedStore struct {
	store.Store
	backend *hookedBackend
}

func (s hookedStore) Touches() store.TouchLog { return hookedTouches{s.Store.Touches(), s.backend} }

type hookedTouches struct {
	store.TouchLog
	backend *hookedBackend
}

func (l hookedTouches) Read(ctx context.Context, after store.TouchPosition) (store.TouchPage, error) {
	page, err := l.TouchLog.Read(ctx, after)
	if err != nil {
		return page, err
	}
	return page, l.backend.reach("version read")
}

func (l hookedTouches) Append(ctx context.Context, frame []byte) error {
	if err := l.backend.reach("touch"); err != nil {
		return err
	}
	return l.TouchLog.Append(ctx, frame)
}

func (s hookedStore) Commit(ctx context.Context, batch store.Batch) (store.Result, error) {
	result, err := hooked(s.backend, "commit", func() (store.Result, error) { return s.Store.Commit(ctx, batch) })
	if err != nil {
		return result, err
	}
	return result, s.backend.reach("committed")
}

func (s hookedStore) Lock(ctx context.Context) (store.WriteLock, error) {
	return hooked(s.backend, "lock", func() (store.WriteLock, error) { return s.Store.Lock(ctx) })
}

func (s hookedStore) Fetch(ctx context.Context, keys []record.Key, withVectors bool) ([]record.Record, error) {
	return hooked(s.backend, "fetch", func() ([]record.Record, error) { return s.Store.Fetch(ctx, keys, withVectors) })
}

func (s hookedStore) Vectors(ctx context.Context, numbers []int64, at store.Version) ([][]float32, error) {
	return hooked(s.backend, "vectors", func() ([][]float32, error) { return s.Store.Vectors(ctx, numbers, at) })
}

func (s hookedStore) Changes(
	ctx context.Context, since store.Version, visit func(store.Change) error,
) (store.Version, error) {
	return s.Store.Changes(ctx, since, func(change store.Change) error {
		if err := s.backend.reach("change"); err != nil {
			return err
		}
		return visit(change)
	})
}

func (s hookedStore) Snapshot(
	ctx context.Context, skip func(record.Record) bool, visit func(record.Record) error,
) (store.Version, error) {
	if err := s.backend.reach("snapshot"); err != nil {
		return 0, err
	}
	return s.Store.Snapshot(ctx, skip, func(r record.Record) error {
		if err := s.backend.reach("snapshot record"); err != nil {
			return err
		}
		return visit(r)
	})
}

func (s hookedStore) Close() error {
	_ = s.backend.reach("close") // the store must close in any case
	return s.Store.Close()
}

func (s hookedStore) Cache() store.Cache { return hookedCache{s.Store.Cache(), s.backend} }

type hookedCache struct {
	store.Cache
	backend *hookedBackend
}

func (c hookedCache) Save(ctx context.Context, from store.Version, size int64, write func(io.Writer) error) error {
	return c.Cache.Save(ctx, from, size, func(w io.Writer) error { return write(hookedWriter{w, c.backend}) })
}

type hookedWriter struct {
	io.Writer
	backend *hookedBackend
}

func (w hookedWriter) Write(data []byte) (int, error) {
	return hooked(w.backend, "write codes", func() (int, error) { return w.Writer.Write(data) })
}
