package engine

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/enginetest"
)

// A caller sends requests for one tenant. It keeps working after its server is restarted.
type caller struct {
	*server
	tenant, token string
}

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
	headers = append(headers,
		"Authorization", "Bearer "+c.token, wire.TenantHeader, c.tenant, "Content-Type", "application/json")
	r.Reply, err = c.Send(route, encode(body), headers...)
	if err != nil {
		return reply{}, fmt.Errorf("%s: %w: %w", route, errNoReply, err)
	}
	_ = json.Unmarshal(r.Body, &r) // not every reply is JSON, or has these types
	if r.Status != http.StatusOK {
		err = fmt.Errorf("%s for %s: %d %.500s", route, c.tenant, r.Status, r.Body)
	}
	return r, err
}

// retry repeats the request while the server answers that it is busy.
func (c caller) retry(route string, body any) (reply, error) {
	content := encode(body)
	for {
		if r, err := c.send(route, content); r.Code != "server_busy" {
			return r, err
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func (c caller) ok(t *testing.T, route string, body any, headers ...string) reply {
	t.Helper()
	r, err := c.send(route, body, headers...)
	must(t, err)
	return r
}

func (c caller) expectRefused(t *testing.T, route string, body any, status int, cause string) {
	t.Helper()
	if r, err := c.send(route, body); r.Status != status || !bytes.Contains(r.Body, []byte(cause)) {
		t.Errorf("%s: got %d (%v), want %d with %q", route, r.Status, err, status, cause)
	}
}

// read returns the whole of every document that matches a filter.
func (c caller) read(t *testing.T, filter object) contents {
	t.Helper()
	found := contents{}
	listing := object{
		"filter": filter, "limit": wire.MaxPage, "include": []string{"text", "vector"}, "vector_encoding": "base64",
	}
	for listing["after"] != "" {
		page := c.ok(t, list, listing)
		found.put(page.Documents...)
		listing["after"] = page.NextCursor
	}
	return found
}

func (c caller) expectContents(t *testing.T, want contents) {
	t.Helper()
	must(t, c.read(t, object{}).compare(want))
}

// checkNearest checks that a document is the nearest to its own vector.
func (c caller) checkNearest(d document) error {
	r, err := c.retry(query, object{"query_vector": d.Vector, "top_k": 1})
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
	inParallel(t, 4, func(int) error {
		for size := batch; size > 0; {
			mu.Lock()
			first := next
			next += size
			mu.Unlock()
			documents := generate(size, func(i int) document { return nth(first + i) })
			r, err := c.retry(putBatch, documents)
			if r.Status == http.StatusInsufficientStorage && r.Code == code {
				size /= 2
				continue
			}
			if err != nil {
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
