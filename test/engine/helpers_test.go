// Package engine tests warm-server as a process: what only signals, restarts, files and limits can show.
package engine

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/postgrestest"
)

const (
	putOne     = "POST /api/v1/documents"
	putBatch   = "POST /api/v1/documents/batch"
	write      = "POST /api/v1/documents/write"
	patch      = "POST /api/v1/documents/patch"
	touch      = "POST /api/v1/documents/touch"
	deleteMany = "POST /api/v1/documents/delete"
	deleteOne  = "DELETE /api/v1/documents/"
	list       = "POST /api/v1/documents/list"
	fetch      = "POST /api/v1/documents/fetch"
	count      = "POST /api/v1/documents/count"
	aggregate  = "POST /api/v1/documents/aggregate"
	query      = "POST /api/v1/query"
	search     = "POST /api/v1/search"
	revert     = "POST /api/v1/revert"
	forget     = "POST /api/v1/users/forget"
	erase      = "DELETE /api/v1/admin/tenants/"

	masterKey = "the-master-key"
)

var (
	must       = enginetest.Must
	eventually = enginetest.Eventually
	masterEnv  = []string{"WARM_API_KEY=" + masterKey}
)

func TestMain(m *testing.M) {
	os.Exit(enginetest.Main(func() int { return postgrestest.Main(m.Run) }))
}

type object = map[string]any

func generate[T any](n int, item func(i int) T) []T {
	items := make([]T, n)
	for i := range items {
		items[i] = item(i)
	}
	return items
}

// encode returns a value as JSON. It returns bytes unchanged, and nothing for nil.
func encode(value any) []byte {
	if content, isBytes := value.([]byte); isBytes || value == nil {
		return content
	}
	content, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return content
}

func inParallel(t *testing.T, workers int, work func(worker int) error) {
	t.Helper()
	failures := make([]error, workers)
	var running sync.WaitGroup
	for i := range workers {
		running.Go(func() { failures[i] = work(i) })
	}
	running.Wait()
	must(t, errors.Join(failures...))
}

// files returns the content of every file under a directory, which may be changing.
func files(t *testing.T, directory string) map[string][]byte {
	t.Helper()
	found := map[string][]byte{}
	must(t, filepath.WalkDir(directory, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			found[path], err = os.ReadFile(path)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}))
	return found
}

func expectUnchanged(t *testing.T, before, after map[string][]byte) {
	t.Helper()
	if !maps.EqualFunc(before, after, bytes.Equal) {
		t.Errorf("files changed: there were %v, and are %v",
			slices.Sorted(maps.Keys(before)), slices.Sorted(maps.Keys(after)))
	}
}
