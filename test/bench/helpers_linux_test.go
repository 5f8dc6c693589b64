// Package bench measures a real warm-server over HTTP. Each benchmark is a whole scenario,
// to be run once: see "make bench".
package bench

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/postgrestest"
)

func TestMain(m *testing.M) {
	os.Exit(enginetest.Main(func() int { return postgrestest.Main(m.Run) }))
}

const (
	putOne   = "POST /api/v1/documents"
	putBatch = "POST /api/v1/documents/batch"
	query    = "POST /api/v1/query"
)

// withKey is the environment of every server.
var withKey = []string{"WARM_API_KEY=key"}

// A server has the default settings, and some random vectors as Python prints them.
type server struct {
	*enginetest.Engine
	b       *testing.B
	dataDir string
	vectors []string
}

func start(b *testing.B, dimension int) server {
	dataDir := b.TempDir()
	s := startWith(b, dimension, withKey, "--data-dir="+dataDir)
	s.dataDir = dataDir
	return s
}

func startOnPostgres(b *testing.B, dimension int) server {
	return startWith(b, dimension, append([]string{"WARM_POSTGRES_URL=" + postgrestest.Start(b).URL()}, withKey...))
}

func startWith(b *testing.B, dimension int, env []string, flags ...string) server {
	flags = append(flags, fmt.Sprint("--input-dim=", dimension))
	return startCommand(b, dimension, enginetest.Command(b, env, flags...))
}

func startCommand(b *testing.B, dimension int, cmd *exec.Cmd) server {
	s := server{b: b, Engine: enginetest.StartCommand(b, cmd)}
	source := rand.New(rand.NewPCG(1, 1))
	for range 509 {
		numbers := make([]string, dimension)
		for i := range numbers {
			numbers[i] = strconv.FormatFloat(source.NormFloat64()/20, 'g', -1, 64)
		}
		s.vectors = append(s.vectors, "["+strings.Join(numbers, ",")+"]")
	}
	b.ReportMetric(0, "ns/op")
	return s
}

func (s server) call(tenant, route string, body []byte) bool {
	reply, err := s.Send(route, body, "Authorization", "Bearer key", "X-Tenant-ID", tenant)
	if err != nil || reply.Status != http.StatusOK {
		s.b.Errorf("%s: %d %s %v", route, reply.Status, reply.Body, err)
	}
	return !s.b.Failed()
}

var text = strings.Repeat("A fact that a crew has learnt. ", 8)

// documentID gives ids in no order, as UUIDs are.
func documentID(i int) string { return fmt.Sprintf("%016x", uint64(i)*0x9e3779b97f4a7c15) }

// appendDocument appends one in the layout of a CrewAI record.
func (s server) appendDocument(body []byte, i int) []byte {
	at := time.Unix(int64(1.7e9+i), 0).UTC().Format("2006-01-02T15:04:05")
	const layout = `{"id":%q,"text":%q,"metadata":{"_warm_id":%[1]q,"_warm_collection":"",` +
		`"crew_scope":"/crew/%[3]d","crew_s_%[3]d":true,"crew_categories":["c%[4]d"],"crew_c_%[4]d":true,` +
		`"crew_importance":0.5,"crew_created_at":%[5]q,"crew_last_accessed":%[5]q},"vector":%[6]s}`
	return fmt.Appendf(body, layout, documentID(i), text, i%50, i%20, at, s.vectors[i%len(s.vectors)])
}

// load sends documents in batches of 256, as WARM's client does.
func (s server) load(tenant string, count int) {
	var body []byte
	for from := 0; from < count && !s.b.Failed(); from += 256 {
		body = append(body[:0], '[')
		for i := from; i < min(from+256, count); i++ {
			body = append(s.appendDocument(body, i), ',')
		}
		body[len(body)-1] = ']'
		s.call(tenant, putBatch, body)
	}
}

func (s server) search(tenant string, i int) bool {
	const request = `{"query_vector":%s,"top_k":10,"filter":{"_warm_collection":""}}`
	return s.call(tenant, query, fmt.Appendf(nil, request, s.vectors[i%len(s.vectors)]))
}

// mebibytes reads a figure such as VmRSS from the kernel.
func (s server) mebibytes(name string) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.PID()))
	enginetest.Must(s.b, err)
	_, after, _ := strings.Cut(string(status), name+":")
	kibibytes, err := strconv.ParseFloat(strings.Fields(after)[0], 64)
	enginetest.Must(s.b, err)
	return kibibytes / 1024
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// cpuTicks is the processor time that the server has used.
func (s server) cpuTicks() (ticks int) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", s.PID()))
	enginetest.Must(s.b, err)
	for _, field := range strings.Fields(string(stat))[13:15] {
		count, err := strconv.Atoi(field)
		enginetest.Must(s.b, err)
		ticks += count
	}
	return ticks
}
