package engine

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/test/enginetest"
)

// A server can be stopped and started again on the same data.
type server struct {
	*enginetest.Engine
	data      string
	dimension int
	flags     []string
}

func start(t *testing.T, dimension int, flags ...string) *server {
	return startIn(t, t.TempDir(), dimension, flags...)
}

func startIn(t *testing.T, data string, dimension int, flags ...string) *server {
	s := &server{data: data, dimension: dimension, flags: flags}
	s.start(t)
	return s
}

func (s *server) start(t *testing.T) {
	flags := []string{"--data-dir=" + s.data, fmt.Sprint("--input-dim=", s.dimension)}
	s.Engine = enginetest.Start(t, masterEnv, append(flags, s.flags...)...)
}

func (s *server) kill() { _ = s.Stop(syscall.SIGKILL) }

func (s *server) storePath(tenant string) string {
	return filepath.Join(s.data, "tenants", hex.EncodeToString([]byte(tenant)), "store.db")
}

// document gives each id and text a vector of its own.
func (s *server) document(id, text string, metadata object) document {
	random := rand.New(rand.NewPCG(uint64(crc32.ChecksumIEEE([]byte(id+text))), 0))
	vector := make([]float32, s.dimension)
	for i := range vector {
		vector[i] = random.Float32() - 0.5
	}
	return document{ID: id, Text: text, Metadata: encode(metadata), Vector: record.EncodeVector(vector)}
}

func (s *server) as(tenant string) caller { return caller{s, tenant, masterKey} }

// checkNoFileHas returns an error if any file under the data directory has this text.
func (s *server) checkNoFileHas(t *testing.T, text string) error {
	// A checkpoint can move the text from a file that is yet to be read to one that has been.
	for range 2 {
		for path, content := range files(t, s.data) {
			if bytes.Contains(content, []byte(text)) {
				return fmt.Errorf("%s has %q", path, text)
			}
		}
	}
	return nil
}

// checkScrubbed returns an error while a tenant's store is marked as having something to erase.
func (s *server) checkScrubbed(tenant string) error {
	marker := filepath.Join(filepath.Dir(s.storePath(tenant)), "untidy")
	if _, err := os.Stat(marker); !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s is not yet scrubbed", tenant)
	}
	return nil
}

func (s *server) expectNoErrorLogged(t *testing.T) {
	t.Helper()
	for line := range strings.Lines(s.Log(t)) {
		if strings.Contains(line, `"level":"ERROR"`) {
			t.Error(line)
		}
	}
}
