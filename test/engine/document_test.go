package engine

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
)

type document struct {
	ID       string          `json:"id"`
	Text     string          `json:"text"`
	Metadata json.RawMessage `json:"metadata"`
	Vector   []byte          `json:"vector"`
}

func (d document) equal(other document) bool {
	return d.ID == other.ID && d.Text == other.Text &&
		bytes.Equal(d.Metadata, other.Metadata) && bytes.Equal(d.Vector, other.Vector)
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
			return fmt.Errorf("%d documents, want %d; %s has text %.40q, want %.40q",
				len(c), len(want), id, c[id].Text, d.Text)
		}
	}
	return fmt.Errorf("%d documents, want %d", len(c), len(want))
}
