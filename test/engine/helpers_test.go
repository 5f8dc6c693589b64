// Package engine tests warm-server as a process: what only signals, restarts, files and limits can show.
package engine

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/postgrestest"
)

const (
	putOne     = "POST /api/v1/documents"
	putBatch   = "POST /api/v1/documents/batch"
	write      = "POST /api/v1/documents/write"
	patch      = "POST /api/v1/documents/patch"
	deleteMany = "POST /api/v1/documents/delete"
	deleteOne  = "DELETE /api/v1/documents/"
	list       = "POST /api/v1/documents/list"
	fetch      = "POST /api/v1/documents/fetch"
	count      = "POST /api/v1/documents/count"
	aggregate  = "POST /api/v1/documents/aggregate"
	query      = "POST /api/v1/query"
	search     = "POST /api/v1/search"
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
	s.Engine = enginetest.Start(t, masterEnv, append([]string{"--data-dir=" + s.data, fmt.Sprint("--input-dim=", s.dimension)}, s.flags...)...)
}

func (s *server) kill() { _ = s.Stop(syscall.SIGKILL) }

func (s *server) storePath(tenant string) string {
	return filepath.Join(s.data, "tenants", hex.EncodeToString([]byte(tenant)), "store.db")
}

type document struct {
	ID       string          `json:"id"`
	Text     string          `json:"text"`
	Metadata json.RawMessage `json:"metadata"`
	Vector   []byte          `json:"vector"`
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

func (d document) equal(other document) bool {
	return d.ID == other.ID && d.Text == other.Text && bytes.Equal(d.Metadata, other.Metadata) && bytes.Equal(d.Vector, other.Vector)
}

func times[T any](n int, item func(i int) T) []T {
	items := make([]T, n)
	for i := range items {
		items[i] = item(i)
	}
	return items
}

// encode passes bytes through.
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

// contents are documents by id.
type contents map[string]document

func (c contents) put(documents ...document) contents {
	for _, d := range documents {
		c[d.ID] = d
	}
	return c
}

func (c contents) compare(want contents) error {
	if maps.EqualFunc(c, want, document.equal) {
		return nil
	}
	for id, d := range want {
		if !d.equal(c[id]) {
			return fmt.Errorf("%d documents, want %d; %s has text %.40q, want %.40q", len(c), len(want), id, c[id].Text, d.Text)
		}
	}
	return fmt.Errorf("%d documents, want %d", len(c), len(want))
}

// A caller sends requests for one tenant, to whichever process is now its server.
type caller struct {
	*server
	tenant, token string
}

func (s *server) as(tenant string) caller { return caller{s, tenant, masterKey} }

type request struct {
	route string
	body  any
}

// A reply has those members of any response that the tests look at.
type reply struct {
	enginetest.Reply         `json:"-"`
	Code, Detail             string
	Count, Open              int
	Documents, Matches, Hits []document
	NextCursor               string              `json:"next_cursor"`
	WritesRefused            wire.ProblemSummary `json:"writes_refused"`
}

// errNoReply means that the request may or may not have taken effect.
var errNoReply = errors.New("no reply")

// send returns an error for any status but 200.
func (c caller) send(route string, body any, headers ...string) (r reply, err error) {
	headers = append(headers, "Authorization", "Bearer "+c.token, wire.TenantHeader, c.tenant, "Content-Type", "application/json")
	if r.Reply, err = c.Send(route, encode(body), headers...); err != nil {
		return reply{}, fmt.Errorf("%s: %w: %w", route, errNoReply, err)
	}
	_ = json.Unmarshal(r.Body, &r) // not every reply is JSON, or has these types
	if r.Status != http.StatusOK {
		err = fmt.Errorf("%s for %s: %d %.500s", route, c.tenant, r.Status, r.Body)
	}
	return r, err
}

// insist sends again while the server asks for that.
func (c caller) insist(route string, body any) (reply, error) {
	for content := encode(body); ; {
		if r, err := c.send(route, content); r.Code != "server_busy" {
			return r, err
		}
	}
}

func (c caller) ok(t *testing.T, route string, body any, headers ...string) reply {
	t.Helper()
	r, err := c.send(route, body, headers...)
	must(t, err)
	return r
}

func (c caller) refused(t *testing.T, route string, body any, status int, cause string) {
	t.Helper()
	if r, err := c.send(route, body); r.Status != status || !bytes.Contains(r.Body, []byte(cause)) {
		t.Errorf("%s: got %d (%v), want %d with %q", route, r.Status, err, status, cause)
	}
}

// read returns the whole of every document that matches a filter.
func (c caller) read(t *testing.T, filter object) contents {
	t.Helper()
	found := contents{}
	listing := object{"filter": filter, "limit": wire.MaxPage, "include": []string{"text", "vector"}, "vector_encoding": "base64"}
	for listing["after"] != "" {
		page := c.ok(t, list, listing)
		found.put(page.Documents...)
		listing["after"] = page.NextCursor
	}
	return found
}

func (c caller) holds(t *testing.T, want contents) {
	t.Helper()
	must(t, c.read(t, object{}).compare(want))
}

// finds checks that a document is the nearest to its own vector.
func (c caller) finds(d document) error {
	r, err := c.insist(query, object{"query_vector": d.Vector, "top_k": 1})
	if err == nil && (len(r.Matches) != 1 || r.Matches[0].ID != d.ID) {
		return fmt.Errorf("looking for %s in %s: %.200s", d.ID, c.tenant, r.Body)
	}
	return err
}

// fill has four writers send ever smaller batches until even one document gets 507 with this code.
// It returns what was accepted, in id order.
func (c caller) fill(t *testing.T, code string, batch int, nth func(int) document) []document {
	t.Helper()
	var mu sync.Mutex
	var accepted []document
	var next int
	together(t, 4, func(int) error {
		for size := batch; size > 0; {
			mu.Lock()
			first := next
			next += size
			mu.Unlock()
			documents := times(size, func(i int) document { return nth(first + i) })
			if r, err := c.insist(putBatch, documents); r.Status == http.StatusInsufficientStorage && r.Code == code {
				size /= 2
				continue
			} else if err != nil {
				return err
			}
			mu.Lock()
			accepted = append(accepted, documents...)
			mu.Unlock()
		}
		return nil
	})
	slices.SortFunc(accepted, func(a, b document) int { return strings.Compare(a.ID, b.ID) })
	return accepted
}

func together(t *testing.T, workers int, work func(worker int) error) {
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

// lacks returns an error if any file under the data directory has this text.
func (s *server) lacks(t *testing.T, text string) error {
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

func unchanged(t *testing.T, before, after map[string][]byte) {
	t.Helper()
	if !maps.EqualFunc(before, after, bytes.Equal) {
		t.Errorf("files changed: there were %v, and are %v", slices.Sorted(maps.Keys(before)), slices.Sorted(maps.Keys(after)))
	}
}

// isTidy returns an error while a tenant's store is marked as having something to erase.
func (s *server) isTidy(tenant string) error {
	if _, err := os.Stat(filepath.Join(filepath.Dir(s.storePath(tenant)), "untidy")); !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s is not yet tidy", tenant)
	}
	return nil
}

func (s *server) loggedNoError(t *testing.T) {
	t.Helper()
	for line := range strings.Lines(s.Log(t)) {
		if strings.Contains(line, `"level":"ERROR"`) {
			t.Error(line)
		}
	}
}
