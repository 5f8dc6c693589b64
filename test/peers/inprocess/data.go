package main

import (
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
)

// crewMetadata is what warm_crewai stores for a record with a scope two deep and one category.
const crewMetadata = `{"crew_scope":"/crew/agent-%[1]d","crew_categories":["subject-%[2]d"],"crew_importance":0.5,` +
	`"crew_created_at":%[3]q,"crew_last_accessed":%[3]q,"crew_source":"","crew_private":false,` +
	`"crew_s_ffffffffffffffffffff":true,"crew_s_%020[1]d":true,"crew_c_%020[2]d":true}`

func readVectors(path string, dimension, most int) ([][]float32, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var vectors [][]float32
	for reader, encoded := bufio.NewReaderSize(file, 1<<20), make([]byte, 4*dimension); len(vectors) < most; {
		if _, err := io.ReadFull(reader, encoded); errors.Is(err, io.EOF) && len(vectors) > 0 {
			break
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		vectors = append(vectors, record.DecodeVector(encoded))
	}
	return vectors, nil
}

// crewRecords are shaped like those of records.py: random ids, distinct times, and 250 bytes of text.
func crewRecords(vectors [][]float32) []record.Record {
	const scopes, categories, textBytes, between = 10, 10, 250, time.Second + 1009*time.Microsecond
	first := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	records := make([]record.Record, len(vectors))
	for row, vector := range vectors {
		hash := sha256.Sum256(fmt.Append(nil, row))
		id := fmt.Sprintf("%x-%x-%x-%x-%x", hash[:4], hash[4:6], hash[6:8], hash[8:10], hash[10:16])
		moment := first.Add(time.Duration(row) * between).Format("2006-01-02T15:04:05.000000")
		records[row] = record.Record{
			Key:      record.Key{Kind: record.Document, ID: id},
			Text:     strings.Repeat(id+" ", textBytes/len(id)+1)[:textBytes],
			Metadata: fmt.Appendf(nil, crewMetadata, row%scopes, row/scopes%categories, moment),
			Vector:   vector,
		}
	}
	return records
}
