//go:build privileged

package soak

import (
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/internal/crewlayout"
)

const (
	categoriesKey   = "crew_categories"
	lastAccessedKey = "crew_last_accessed"
)

// A memory is a document in CrewAI's layout, in the scope of one end user.
type memory struct {
	wire.Document
	user string
}

// A generator makes one tenant's data from the run's seed.
type generator struct {
	*rand.Rand
	vocabulary *rand.Zipf
	users      int
}

func newGenerator(seed uint64, tenant string, users int) generator {
	random := rand.New(rand.NewPCG(seed, uint64(crc32.ChecksumIEEE([]byte(tenant)))))
	return generator{random, rand.NewZipf(random, 1.1, 10, 5000), users}
}

// skewedChoice chooses the first tenant about a sixth of the time, and the last about once in 2,000 times.
func skewedChoice(tenants []*tenant, seed uint64, stream int) func() *tenant {
	ranks := rand.NewZipf(rand.New(rand.NewPCG(seed, uint64(stream))), 1.1, 1.2, uint64(len(tenants)-1))
	return func() *tenant { return tenants[ranks.Uint64()] }
}

func (g generator) id() string   { return fmt.Sprintf("%016x%016x", g.Uint64(), g.Uint64()) }
func (g generator) user() string { return fmt.Sprint("u", g.IntN(g.users)) }

func (g generator) words(count int) string {
	words := make([]string, count)
	for i := range words {
		words[i] = fmt.Sprint("word", g.vocabulary.Uint64())
	}
	return strings.Join(words, " ")
}

func (g generator) vector() wire.Vector {
	vector := make(wire.Vector, dimension)
	for i := range vector {
		vector[i] = g.Float32() - 0.5
	}
	return vector
}

func (g generator) memory(id, user string) memory {
	metadata, _ := json.Marshal(object{ // these types cannot fail
		crewlayout.CollectionKey: "", "_warm_id": id,
		crewlayout.ScopeKey: "/users/" + user, scopeMark("/users"): true, scopeMark("/users/" + user): true,
		categoriesKey:           []string{fmt.Sprint("topic", g.IntN(12))},
		crewlayout.CreatedAtKey: now(), lastAccessedKey: now(),
		"crew_importance": float64(g.IntN(10)) / 10, "crew_source": "", "crew_private": false,
	})
	document := wire.Document{ID: &id, Text: g.words(10 + g.IntN(40)), Metadata: metadata, Vector: g.vector()}
	return memory{document, user}
}

func scopeMark(scope string) string { return "crew_s_" + scope }

// inScope is the filter with which the Python package selects the memories in and below a scope.
func inScope(scope string) crewlayout.Filter {
	return crewlayout.AllOf(crewlayout.InCollection(""), crewlayout.Filter{scopeMark(scope): true})
}

func now() string { return time.Now().UTC().Format("2006-01-02T15:04:05.000000") }
