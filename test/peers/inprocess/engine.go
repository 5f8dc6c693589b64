package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"time"

	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/nearest"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/registry"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/sqlite"
	"crewmemory.dev/warm-operator/engine/tenant"
)

// searchFunc returns the ids of the nearest records.
type searchFunc func(query []float32) ([]string, error)

// buildIndex holds every vector in memory.
func buildIndex(records []record.Record) (searchFunc, error) {
	cache := nearest.NewCache(len(records[0].Vector))
	cache.Resize(math.MaxInt64)
	built := index.New(cache)
	for row, r := range records {
		r.Number = int64(row + 1)
		if err := built.Put(r); err != nil {
			return nil, err
		}
	}
	return func(query []float32) ([]string, error) {
		search := built.Documents().Search(index.Query{Vector: query, K: top})
		defer search.Close()
		if needed, _ := search.Advance(nil); len(needed) > 0 {
			return nil, errors.New("some vectors are not in the cache")
		}
		ids := make([]string, 0, top)
		for _, hit := range search.Hits() {
			ids = append(ids, hit.ID)
		}
		return ids, nil
	}, nil
}

// loadAndSearch commits the records in batches, as the server would with its default memory.
// It calls searchable once a search has been answered, before the store is closed.
func loadAndSearch(path string, records []record.Record, query []float32, searchable func(stored int) error) error {
	limit, err := budget.SystemLimit()
	if err != nil {
		return err
	}
	directory, err := sqlite.Lock(path, slog.Default())
	if err != nil {
		return err
	}
	defer directory.Close()
	ctx, memory := context.Background(), budget.Divide(limit)
	space := store.Space{Dimension: len(query), Model: "client-supplied", Revision: "unversioned"}
	registry := registry.New(directory, registry.Config{
		Space: space, Memory: memory.Tenants, Log: slog.Default(),
	})
	defer registry.Close()
	loaded := registry.Tenant("bench", budget.NewPool(memory.Replies, time.Minute).Account().Reservation(), nil)

	for batch := range slices.Chunk(records, batchSize) {
		if _, err := loaded.Write(ctx, tenant.Change{Puts: batch}, tenant.WriteOptions{}); err != nil {
			return err
		}
	}
	matches, err := loaded.Search(ctx, tenant.Query{Vector: query, K: top})
	if err != nil {
		return err
	} else if len(matches) != top {
		return fmt.Errorf("the first search found %d records", len(matches))
	}
	stored, err := loaded.Count(ctx, tenant.Selection{})
	if err != nil {
		return err
	}
	return searchable(stored)
}
