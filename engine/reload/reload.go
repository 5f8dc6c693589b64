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
	"time"
)

const interval = 250 * time.Millisecond

// Watch calls load with the contents of paths, and again whenever they change, until
// ctx ends. The first failure is returned. Later ones are logged, once each, and load
// must then leave its old state in force.
func Watch(ctx context.Context, log *slog.Logger, load func(contents [][]byte) error, paths ...string) error {
	w := watcher{paths: paths, load: load}
	if _, err := w.refresh(); err != nil {
		return err
	}
	go w.follow(ctx, log)
	return nil
}

type watcher struct {
	paths  []string
	load   func([][]byte) error
	loaded [][]byte
}

func (w *watcher) follow(ctx context.Context, log *slog.Logger) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	var reported string
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		changed, err := w.refresh()
		if err == nil {
			reported = ""
		} else if err.Error() != reported {
			reported = err.Error()
			log.Error("reload failed; the last good version stays in force", "error", err)
		}
		if changed {
			log.Info("reloaded", "files", w.paths)
		}
	}
}

func (w *watcher) refresh() (changed bool, err error) {
	contents := make([][]byte, len(w.paths))
	for i, path := range w.paths {
		if contents[i], err = os.ReadFile(path); err != nil {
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
