package engine

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/wire"
)

const secret = "sEcReT"

// removeSecrets stores the secret in one tenant for each way of removing it, and removes it.
// It returns what each tenant should then hold.
func removeSecrets(t *testing.T, s *server) map[string]contents {
	// Sizes run from many rows in a page to many pages in a row.
	some := func(word string, i int) string { return strings.Repeat(word+" ", 1<<(i%12)) }
	kept := generate(60, func(i int) document { return s.document(fmt.Sprint("kept", i), some("plain", i), object{}) })
	clean := generate(60, func(i int) document { return s.document(fmt.Sprint(i), "", object{"unwanted": true}) })
	unwanted := object{"unwanted": true}
	held := map[string]contents{}
	var removals []func()
	for tenant, way := range map[string]struct {
		inID, inText string
		route        string
		body         any
		left         []document
	}{
		"deleted":  {secret, secret, deleteMany, object{"filter": unwanted}, nil},
		"written":  {secret, secret, write, object{"delete": object{"filter": unwanted}, "put": clean}, clean},
		"replaced": {"", secret, putBatch, clean, clean},
		"patched":  {"", "", patch, object{"filter": unwanted, "unset": []string{secret}}, clean},
	} {
		c := s.as(tenant)
		var mixed []document
		for i := range kept {
			text := strings.TrimSpace(some(way.inText, i))
			metadata := object{"unwanted": true, secret: some(secret, i)}
			mixed = append(mixed, kept[i], s.document(fmt.Sprint(way.inID, i), text, metadata))
		}
		c.ok(t, putBatch, mixed, wire.IdempotencyKeyHeader, "put")
		removals = append(removals, func() { c.ok(t, way.route, way.body, wire.IdempotencyKeyHeader, "remove") })
		held[tenant] = contents{}.put(kept...).put(way.left...)
	}
	for tenant, way := range map[string]request{
		"merged":    {deleteOne + "merged", nil},
		"filtered":  {deleteMany, object{"filter": unwanted}},
		"forgotten": {forget, object{"user": secret}},
	} {
		c, user := s.as(tenant), record.UserDigest(secret)
		hers := generate(12, func(i int) document {
			return s.document(fmt.Sprint(secret, i), some(secret, i), object{"unwanted": true, record.UserKey: user})
		})
		headers := []string{wire.RunHeader, "run", wire.HistoryHeader, wire.HistoryKeep}
		if way.route == forget {
			headers = append(headers, wire.RunUserHeader, secret)
		}
		c.ok(t, putBatch, slices.Concat(kept, hers), headers...)
		// After this merge, only history has the secret.
		merged := s.document("merged", "", object{"unwanted": true, record.UserKey: user})
		c.ok(t, write, object{"delete": object{"filter": unwanted}, "put": []document{merged}}, headers...)
		removals = append(removals, func() { c.ok(t, way.route, way.body) })
		held[tenant] = contents{}.put(kept...)
	}
	single, erased := s.as("single"), s.as("erased")
	single.ok(t, putOne, s.document(secret, secret, object{}))
	erased.ok(t, putOne, s.document(secret, secret, object{}))
	// A clean stop moves the secrets from the logs into the stores.
	must(t, s.Stop(syscall.SIGTERM))
	if s.checkNoFileHas(t, secret) == nil {
		t.Fatal("stored text cannot be seen in the files, so this test shows nothing")
	}
	s.start(t)
	for _, remove := range removals {
		remove()
	}
	erased.ok(t, erase+"erased", nil)
	single.ok(t, deleteOne+secret, nil, wire.IdempotencyKeyHeader, "remove")
	return held
}

func TestRemovedTextVanishesFromEveryFile(t *testing.T) {
	t.Parallel()
	for name, interrupt := range map[string]func(*testing.T, *server){
		"while running": func(*testing.T, *server) {},
		"after a kill":  func(t *testing.T, s *server) { s.kill(); s.start(t) },
		"after a stop":  func(t *testing.T, s *server) { must(t, s.Stop(syscall.SIGTERM)); s.start(t) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := start(t, 4)
			held := removeSecrets(t, s)
			interrupt(t, s)
			eventually(t, func() error { return s.checkNoFileHas(t, secret) })
			for tenant, want := range held {
				s.as(tenant).expectContents(t, want)
			}
			s.expectNoErrorLogged(t)
		})
	}
}
