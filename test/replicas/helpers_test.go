// Package replicas tests warm-server processes that share a real PostgreSQL database.
package replicas

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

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
	query      = "POST /api/v1/query"
	search     = "POST /api/v1/search"
	listNotes  = "GET /api/v1/notes"
	callTool   = "POST /mcp"
	export     = "GET /api/v1/export"
	importFile = "POST /api/v1/import"
	erase      = "DELETE /api/v1/admin/tenants/default"
	listRuns   = "GET /api/v1/runs"
	revert     = "POST /api/v1/revert"
	forget     = "POST /api/v1/users/forget"
	readiness  = "GET /readyz"

	masterKey = "the-master-key"
	keyHeader = "Idempotency-Key"
)

var (
	must       = enginetest.Must
	eventually = enginetest.Eventually
)

func TestMain(m *testing.M) {
	os.Exit(enginetest.Main(func() int { return postgrestest.Main(m.Run) }))
}

// A replica is a warm-server with vectors of two dimensions. Its test fails if it ever shows the database's password.
type replica struct {
	*enginetest.Engine
	t *testing.T
}

// launch returns once the replica is ready, or has found that it must wait.
func launch(t *testing.T, url, schema string, flags ...string) replica {
	t.Helper()
	return launchCommand(t, command(t, url, schema, flags...))
}

func command(t *testing.T, url, schema string, flags ...string) *exec.Cmd {
	env := []string{"WARM_API_KEY=" + masterKey, "WARM_POSTGRES_URL=" + url}
	args := []string{"--input-dim=2", "--log-level=debug", "--postgres-schema=" + schema}
	return enginetest.Command(t, env, append(args, flags...)...)
}

func launchCommand(t *testing.T, cmd *exec.Cmd) replica {
	t.Helper()
	r := replica{enginetest.StartCommand(t, cmd), t}
	t.Cleanup(func() {
		for line := range strings.Lines(r.Log(t)) {
			isRoutine := strings.Contains(line, `"msg":"request"`) && !strings.Contains(line, `"status":500`)
			if strings.Contains(line, postgrestest.Password) {
				t.Errorf("the log has the password: %s", line)
			} else if t.Failed() && !isRoutine {
				t.Logf("%s: %s", r.Address, line)
			}
		}
	})
	return r
}

func start(t *testing.T, url, schema string, flags ...string) replica {
	t.Helper()
	r := launch(t, url, schema, flags...)
	r.awaitReady()
	return r
}

// startPair starts two replicas on a new schema.
func startPair(t *testing.T, url string, flags ...string) (a, b replica) {
	t.Helper()
	schema := postgrestest.Schema(t)
	return start(t, url, schema, flags...), start(t, url, schema, flags...)
}

func (r replica) awaitReady() {
	r.t.Helper()
	r.retryUntilOK(readiness, "")
}

// try is safe in any goroutine. Headers are names and values in turn.
func (r replica) try(route, body string, headers ...string) (enginetest.Reply, error) {
	reply, err := r.Send(route, []byte(body), append([]string{
		"Authorization", "Bearer " + masterKey,
		"Content-Type", "application/json",
		"Accept", "application/json, text/event-stream",
	}, headers...)...)
	if strings.Contains(fmt.Sprint(reply.Header, string(reply.Body)), postgrestest.Password) {
		r.t.Errorf("%s: the reply has the password: %v %s", route, reply.Header, reply.Body)
	}
	return reply, err
}

// begin does not wait for the reply, which is empty if none comes.
func (r replica) begin(route, body string, headers ...string) <-chan enginetest.Reply {
	answer := make(chan enginetest.Reply, 1)
	go func() {
		reply, _ := r.try(route, body, headers...)
		answer <- reply
	}()
	return answer
}

func (r replica) send(route, body string, headers ...string) enginetest.Reply {
	r.t.Helper()
	reply, err := r.try(route, body, headers...)
	must(r.t, err)
	return reply
}

// ok sends a request that must succeed at once.
func (r replica) ok(route, body string, headers ...string) []byte {
	r.t.Helper()
	reply := r.send(route, body, headers...)
	if reply.Status != http.StatusOK {
		r.t.Fatalf("%s %.200s: got %d %s", route, body, reply.Status, reply.Body)
	}
	return reply.Body
}

// retryUntilOK sends a request again for as long as it gets 503, and then wants 200.
func (r replica) retryUntilOK(route, body string) (reply enginetest.Reply) {
	r.t.Helper()
	eventually(r.t, func() error {
		reply = r.send(route, body)
		if reply.Status == http.StatusServiceUnavailable {
			return fmt.Errorf("%s: %s", route, reply.Body)
		}
		return nil
	})
	if reply.Status != http.StatusOK {
		r.t.Fatalf("%s %.200s: got %d %s", route, body, reply.Status, reply.Body)
	}
	return reply
}

func (r replica) expectBody(route, body, want string, headers ...string) {
	r.t.Helper()
	if got := string(r.ok(route, body, headers...)); got != want {
		r.t.Errorf("%s %.200s: got %s, want %s", route, body, got, want)
	}
}

func (r replica) expectError(route, body string, status int, code string, headers ...string) {
	r.t.Helper()
	if reply := r.send(route, body, headers...); reply.Status != status || read(reply.Body).Code != code {
		r.t.Errorf("%s %.200s: got %d %s, want %d %s", route, body, reply.Status, reply.Body, status, code)
	}
}

// An answer has the fields of all the replies that the tests look into.
type answer struct {
	Code, Detail                   string
	Count, Added, Deleted, Patched int
	Documents, Matches, Hits       []document
	Notes                          []note
	Result                         toolResult
}

type document struct {
	ID, Text string
	Metadata map[string]int
	Vector   []float64
	Score    float64
}

type note struct {
	ID   int64
	Text string
}

type toolResult struct {
	Content []struct{ Text string }
	IsError bool
}

// read ignores a field of an unexpected type, such as "deleted": true.
func read(body []byte) (a answer) {
	_ = json.Unmarshal(body, &a)
	return a
}

func (a answer) toolText() (text string) {
	for _, part := range a.Result.Content {
		text += part.Text
	}
	return text
}

var noteNumber = regexp.MustCompile(`#(\d+)`)

// noteNumbers are those in a tool's reply.
func (a answer) noteNumbers() (numbers []int64) {
	for _, match := range noteNumber.FindAllStringSubmatch(a.toolText(), -1) {
		number, _ := strconv.ParseInt(match[1], 10, 64)
		numbers = append(numbers, number)
	}
	return numbers
}

func toolCall(name, arguments string) string {
	const request = `{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": %q, "arguments": %s}}`
	return fmt.Sprintf(request, name, arguments)
}

func saveCall(text string) string {
	return toolCall("save_memory", fmt.Sprintf(`{"project": "p", "text": %q}`, text))
}

func (r replica) saveNote(text string) int64 {
	r.t.Helper()
	got := read(r.ok(callTool, saveCall(text)))
	if got.Result.IsError {
		r.t.Fatal(got.toolText())
	}
	return got.noteNumbers()[0]
}

func wordDocument(word string) string {
	return fmt.Sprintf(`{"id": %q, "text": %[1]q, "vector": [1, 0]}`, word)
}

// remember makes two commits for each word: a document and a note.
func (r replica) remember(words ...string) {
	r.t.Helper()
	for _, word := range words {
		r.ok(putOne, wordDocument(word))
		r.saveNote(word)
	}
}

// vocabulary has every word that a test remembers.
const vocabulary = "ant bee cat dog eel fox"

// expectWords checks that each of a replica's indexes has just these words.
func (r replica) expectWords(words ...string) {
	r.t.Helper()
	found := map[string][]string{}
	for name, documents := range map[string][]document{
		"list":           read(r.ok(list, `{"include": ["text"]}`)).Documents,
		"vector search":  read(r.ok(query, `{"query_vector": [1, 0], "top_k": 10}`)).Matches,
		"keyword search": read(r.ok(search, `{"query": "`+vocabulary+`", "top_k": 10, "include": ["text"]}`)).Hits,
	} {
		found[name] = nil
		for _, d := range documents {
			found[name] = append(found[name], d.Text)
		}
	}
	found["notes"], found["search of notes"], found["search for each word"] = nil, nil, nil
	for _, n := range read(r.ok(listNotes, "")).Notes {
		found["notes"] = append(found["notes"], n.Text)
	}
	// One word at a time, since an index of other words could still lead to the right numbers.
	for word := range strings.FieldsSeq(vocabulary) {
		for range read(r.ok(callTool, toolCall("search", `{"query": "`+word+`"}`))).noteNumbers() {
			found["search of notes"] = append(found["search of notes"], word)
		}
		for range read(r.ok(search, `{"query": "`+word+`"}`)).Hits {
			found["search for each word"] = append(found["search for each word"], word)
		}
	}
	for name, got := range found {
		slices.Sort(got)
		if !slices.Equal(got, words) {
			r.t.Errorf("%s: got %q, want %q", name, got, words)
		}
	}
}
