// Command inprocess times the engine with no HTTP, on files of little-endian float32, and prints JSON.
//
// With -load-into it loads a durable tenant there. Without, it builds an index, and answers
// each request on its input, such as {"from": 0, "to": 100}, by searching for those queries.
// The caller can thus give another engine a turn in between.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"io"
	"log"
	"os"
	"runtime"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
)

const (
	top       = 10
	batchSize = 256
)

func main() {
	vectorsPath := flag.String("vectors", "", "file of the records' vectors")
	queriesPath := flag.String("queries", "", "file of the queries")
	dimension := flag.Int("dimension", 1536, "length of every vector")
	count := flag.Int("records", 100000, "most vectors to read from a file")
	directory := flag.String("load-into", "", "empty directory for a durable load")
	flag.Parse()

	vectors, vectorsErr := readVectors(*vectorsPath, *dimension, *count)
	queries, queriesErr := readVectors(*queriesPath, *dimension, *count)
	err := errors.Join(vectorsErr, queriesErr)
	if err == nil && *directory != "" {
		err = timeLoad(*directory, crewRecords(vectors), queries[0])
	} else if err == nil {
		err = timeSearches(crewRecords(vectors), queries)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func timeLoad(directory string, records []record.Record, query []float32) error {
	runtime.GC()
	began := time.Now()
	return loadAndSearch(directory, records, query, func(stored int) error {
		result := map[string]any{"seconds": time.Since(began).Seconds(), "records": stored}
		return json.NewEncoder(os.Stdout).Encode(result)
	})
}

type answer struct {
	Seconds float64 `json:"seconds"`
	Rows    []int   `json:"rows"`
}

func timeSearches(records []record.Record, queries [][]float32) error {
	rows := make(map[string]int, len(records))
	for row, r := range records {
		rows[r.ID] = row
	}
	search, err := buildIndex(records)
	if err != nil {
		return err
	}
	runtime.GC()
	for requests := json.NewDecoder(os.Stdin); ; {
		var request struct{ From, To int }
		if err := requests.Decode(&request); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		answers := make([]answer, request.To-request.From)
		for i, query := range queries[request.From:request.To] {
			began := time.Now()
			ids, err := search(query)
			answers[i].Seconds = time.Since(began).Seconds()
			if err != nil {
				return err
			}
			for _, id := range ids {
				answers[i].Rows = append(answers[i].Rows, rows[id])
			}
		}
		if err := json.NewEncoder(os.Stdout).Encode(answers); err != nil {
			return err
		}
	}
}
