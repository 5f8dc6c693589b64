package bench

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/controllers/pki"
	"crewmemory.dev/warm-operator/test/enginetest"
)

const noteCount, projects, vocabulary = 100000, 10, 50000

// prose draws words by Zipf's law, as a language does.
type prose struct {
	*rand.Rand
	ranks *rand.Zipf
}

func newProse(seed int) prose {
	source := rand.New(rand.NewPCG(uint64(seed), 1))
	return prose{source, rand.NewZipf(source, 1.01, 1, vocabulary-1)}
}

// word spells a rank in syllables, so that rarer words are longer.
func (p prose) word() string {
	const consonants, vowels = "bdfgklmnprst", "aeiou"
	var word []byte
	for n := int(p.ranks.Uint64()) + 1; n > 0; n /= len(consonants) * len(vowels) {
		word = append(word, consonants[n%len(consonants)], vowels[n/len(consonants)%len(vowels)])
	}
	return string(word)
}

func (p prose) words(least, most int, admits func(word string) bool) string {
	words := make([]string, least+p.IntN(most-least+1))
	for i := range words {
		for words[i] = p.word(); admits != nil && !admits(words[i]); {
			words[i] = p.word()
		}
	}
	return strings.Join(words, " ")
}

func note(i int) (title, text string) {
	p := newProse(i)
	return p.words(3, 8, nil), p.words(40, 120, nil)
}

// commonWords returns those that most notes hold.
func commonWords() map[string]bool {
	const sample = 2000
	notesWith, common := map[string]int{}, map[string]bool{}
	for i := range sample {
		title, text := note(i)
		for _, word := range slices.Compact(slices.Sorted(strings.FieldsSeq(title + " " + text))) {
			notesWith[word]++
			if notesWith[word] > sample/2 {
				common[word] = true
			}
		}
	}
	return common
}

// mcp returns the milliseconds to a reply, which must hold want: an empty or failed one would be fast.
func (s server) mcp(method, parameters, want string) float64 {
	body := fmt.Appendf(nil, `{"jsonrpc":"2.0","id":1,"method":%q,"params":%s}`, method, parameters)
	began := time.Now()
	reply, err := s.Send("POST /mcp", body,
		"Authorization", "Bearer key",
		"Content-Type", "application/json",
		"Accept", "application/json, text/event-stream")
	elapsed := time.Since(began)
	if err != nil || reply.Status != http.StatusOK || !bytes.Contains(reply.Body, []byte(want)) {
		s.b.Errorf("%s: %d %s %v", body, reply.Status, reply.Body, err)
	}
	return elapsed.Seconds() * 1000
}

func (s server) tool(name, arguments, want string) float64 {
	return s.mcp("tools/call", fmt.Sprintf(`{"name":%q,"arguments":%s}`, name, arguments), want)
}

func (s server) loadNotes() {
	const clients = 32
	var group sync.WaitGroup
	for client := range clients {
		group.Go(func() {
			for i := client; i < noteCount && !s.b.Failed(); i += clients {
				title, text := note(i)
				arguments := fmt.Sprintf(`{"project":"project-%d","title":%q,"text":%q}`, i%projects, title, text)
				s.tool("save_memory", arguments, "Saved memory #")
			}
		})
	}
	group.Wait()
}

func (s server) chargedMebibytes() float64 {
	reply, err := s.Send("GET /metrics", nil, "Authorization", "Bearer key")
	enginetest.Must(s.b, err)
	_, after, _ := strings.Cut(string(reply.Body), `warm_tenant_index_bytes{tenant="default"} `)
	line, _, _ := strings.Cut(after, "\n")
	charge, err := strconv.ParseFloat(line, 64)
	enginetest.Must(s.b, err)
	return charge / (1 << 20)
}

func BenchmarkNotes(b *testing.B) {
	const calls, found = 500, "result(s) matching"
	s, common := start(b, 384), commonWords()
	// These are outside the runs, so that -bench can pick any one of them.
	began := time.Now()
	s.loadNotes()
	saveRate := noteCount / time.Since(began).Seconds()

	run := func(name string, measure func(*testing.B, server)) {
		b.Run(name, func(b *testing.B) {
			own := s
			own.b = b
			b.ReportMetric(0, "ns/op")
			measure(b, own)
		})
	}
	run("load", func(b *testing.B, s server) {
		b.ReportMetric(saveRate, "saves/s")
		b.ReportMetric(s.chargedMebibytes(), "charged-MiB")
		b.ReportMetric(s.mebibytes("VmHWM"), "peak-MiB")
	})
	timeCalls := func(name, tool, want string, arguments func(prose) string) {
		run(name, func(b *testing.B, s server) {
			var times, pings []float64
			for p := newProse(-1); len(times) < calls && !b.Failed(); {
				times = append(times, s.tool(tool, arguments(p), want))
				pings = append(pings, s.mcp("ping", `{}`, `"result":{}`))
			}
			b.ReportMetric(median(times), "median-ms")
			b.ReportMetric(slices.Sorted(slices.Values(times))[len(times)*99/100], "p99-ms")
			b.ReportMetric(median(times)/median(pings), "ping-ratio")
		})
	}
	for _, kind := range []struct {
		name  string
		query func(prose) string
	}{
		{"ordinary", func(p prose) string { return p.words(1, 3, func(word string) bool { return !common[word] }) }},
		{"common", func(p prose) string { return p.words(1, 3, func(word string) bool { return common[word] }) }},
		{"empty", func(prose) string { return "" }},
	} {
		timeCalls("search/"+kind.name, "search", found, func(p prose) string {
			return fmt.Sprintf(`{"query":%q}`, kind.query(p))
		})
		// One project may lack a rare word.
		timeCalls("search/"+kind.name+"-in-project", "search", " matching ", func(p prose) string {
			return fmt.Sprintf(`{"query":%q,"project":"project-%d"}`, kind.query(p), p.IntN(projects))
		})
	}
	// With no documents and no deletes, the ids have no gaps.
	id := func(p prose) int { return 1 + p.IntN(noteCount) }
	timeCalls("timeline", "timeline", "**ANCHOR**", func(p prose) string {
		return fmt.Sprintf(`{"anchor":%d}`, id(p))
	})
	timeCalls("get_observations", "get_observations", "Selected observations", func(p prose) string {
		return fmt.Sprintf(`{"ids":[%d,%d,%d]}`, id(p), id(p), id(p))
	})
	run("restart", func(b *testing.B, own server) {
		enginetest.Must(b, s.Stop(syscall.SIGTERM))
		s.Engine = enginetest.Start(s.b, withKey, "--data-dir="+s.dataDir, "--input-dim=384")
		own.Engine = s.Engine
		firstSearch := fmt.Sprintf(`{"query":%q}`, newProse(0).word())
		b.ReportMetric(own.tool("search", firstSearch, found), "first-search-ms")
	})
}

func BenchmarkStdioStart(b *testing.B) {
	authority, err := pki.Authority(pki.Pair{}, "bench", time.Now())
	enginetest.Must(b, err)
	leaf, err := pki.Leaf(pki.Pair{}, authority, []string{"localhost"}, time.Now())
	enginetest.Must(b, err)
	cert, key := filepath.Join(b.TempDir(), "cert"), filepath.Join(b.TempDir(), "key")
	enginetest.Must(b, errors.Join(os.WriteFile(cert, leaf.Cert, 0o600), os.WriteFile(key, leaf.Key, 0o600)))
	engine := enginetest.Start(b, withKey,
		"--data-dir="+b.TempDir(), "--input-dim=384", "--tls-cert="+cert, "--tls-key="+key)
	secret := []string{
		"WARM_URL=https://" + strings.Replace(engine.Address, "127.0.0.1", "localhost", 1),
		"WARM_API_KEY=key",
		"WARM_CA_CERT=" + string(authority.Cert),
	}

	var initialized, listed []float64
	for range 51 {
		cmd := enginetest.Program(b, secret, "mcp")
		input, inputErr := cmd.StdinPipe()
		output, outputErr := cmd.StdoutPipe()
		replies, began := bufio.NewReader(output), time.Now()
		enginetest.Must(b, errors.Join(inputErr, outputErr, cmd.Start()))
		sinceStart := func(messages, want string) float64 {
			_, err := io.WriteString(input, messages+"\n")
			if reply, _ := replies.ReadString('\n'); err != nil || !strings.Contains(reply, want) {
				b.Fatalf("%s: %s %v", messages, reply, err)
			}
			return time.Since(began).Seconds() * 1000
		}
		const initialize = `{"jsonrpc":"2.0","id":1,"method":"initialize","params":` +
			`{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"bench","version":"1"}}}`
		initialized = append(initialized, sinceStart(initialize, "serverInfo"))
		listed = append(listed, sinceStart(`{"jsonrpc":"2.0","method":"notifications/initialized"}`+"\n"+
			`{"jsonrpc":"2.0","id":2,"method":"tools/list"}`, "save_memory"))
		// Tools are listed even if the server cannot be reached, so only a call shows that it was.
		sinceStart(`{"jsonrpc":"2.0","id":3,"method":"tools/call","params":{"name":"search"}}`, "No results found")
		enginetest.Must(b, errors.Join(input.Close(), cmd.Wait()))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(initialized), "initialize-ms")
	b.ReportMetric(median(listed), "tools-ms")
}
