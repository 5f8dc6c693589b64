// Package reload keeps something up to date with the files that it is read from.
//
// It compares contents on a timer. Change notifications miss the way in which the
// kubelet updates a mounted Secret, by replacing a link above the file.
package reload

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

const interval = 250 * time.Millisecond

// LoadFunc takes the contents of the files, in the order of their paths. If it fails, it must leave
// its old state in force.
type LoadFunc func(contents [][]byte) error

// Watcher follows some files. It is safe for concurrent use.
type Watcher struct {
	paths []string
	load  LoadFunc
	log   *slog.Logger

	// mu guards the fields below, and is held while load runs.
	mu      sync.Mutex
	loaded  [][]byte
	failure error
}

// Watch calls load now, and again whenever the files change, until ctx ends. A failure of the first
// call is returned. Later ones are logged, once each.
func Watch(ctx context.Context, log *slog.Logger, load LoadFunc, paths ...string) (*Watcher, error) {
	w := &Watcher{paths: paths, load: load, log: log}
	if _, err := w.refresh(); err != nil {
		return nil, err
	}
	go w.poll(ctx)
	return w, nil
}

func (w *Watcher) poll(ctx context.Context) {
	ticks := time.Tick(interval)
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			_ = w.Reload() // Reload logs its failure
		}
	}
}

// Reload looks at the files now.
func (w *Watcher) Reload() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	changed, err := w.refresh()
	if err != nil && (w.failure == nil || err.Error() != w.failure.Error()) {
		w.log.Error("reload failed; the last good version stays in force", "error", err)
	}
	if changed {
		w.log.Info("reloaded", "files", w.paths)
	}
	w.failure = err
	return err
}

// IsFailing reports whether the files, as they were last seen, could not be loaded.
func (w *Watcher) IsFailing() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.failure != nil
}

func (w *Watcher) refresh() (changed bool, err error) {
	contents := make([][]byte, len(w.paths))
	for i, path := range w.paths {
		contents[i], err = os.ReadFile(path)
		if err != nil {
			return false, err
		}
	}
	if slices.EqualFunc(contents, w.loaded, bytes.Equal) {
		return false, nil
	}
	if err := w.load(contents); err != nil {
		return false, fmt.Errorf("%s: %w", strings.Join(w.paths, " and "), err)
	}
	w.loaded = contents
	return true, nil
}
