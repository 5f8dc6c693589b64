package reply

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"slices"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"crewmemory.dev/warm-operator/engine/wire"
)

// textPiece is the longest text that the encoder is given. The encoder holds a string whole, at up to six times
// its size, for as long as the client takes to read it. A reply's memory reservation does not cover that.
const textPiece = 16 << 10

func marshal(to io.Writer, reply any, options json.Options) error {
	if !hasLongText(reply) {
		return json.MarshalWrite(to, reply, options)
	}
	w := &longTextWriter{to: to, placeholder: []byte(`"` + rand.Text() + `"`)}
	others, _ := json.GetOption(options, json.WithMarshalers)
	marshalers := json.JoinMarshalers(json.MarshalToFunc(w.writePlaceholder), others)
	return json.MarshalWrite(w, reply, options, json.WithMarshalers(marshalers))
}

// hasLongText must know every reply that can hold a document's text.
func hasLongText(reply any) bool {
	isLong := func(text *string) bool { return text != nil && len(*text) > textPiece }
	hasLong := func(document wire.Listed) bool { return isLong(document.Text) }
	switch reply := reply.(type) {
	case wire.Matches:
		return slices.ContainsFunc(reply.Matches, func(match wire.Match) bool { return isLong(&match.Text) })
	case wire.Hits:
		return slices.ContainsFunc(reply.Hits, func(hit wire.Hit) bool { return isLong(hit.Text) })
	case wire.Recalled:
		return slices.ContainsFunc(reply.Hits, func(hit wire.RecallHit) bool { return isLong(&hit.Text) })
	case wire.Page:
		return slices.ContainsFunc(reply.Documents, hasLong)
	case wire.RunChanges:
		isLongState := func(state *wire.RecordState) bool { return state != nil && isLong(&state.Text) }
		return slices.ContainsFunc(reply.Changes, func(change wire.RecordChange) bool {
			return isLongState(change.Before) || isLongState(change.After)
		})
	case wire.Fetched:
		return slices.ContainsFunc(reply.Documents, hasLong)
	}
	return false
}

// A longTextWriter gives the encoder a placeholder for each long string. When the placeholder comes out of the encoder,
// it writes the string in its place, a piece at a time. It can always find the placeholder: that is random, so no
// stored value has it, and the encoder never splits a token between writes.
type longTextWriter struct {
	to          io.Writer
	placeholder []byte
	pending     []string
	quoted      []byte
}

func (w *longTextWriter) writePlaceholder(encoder *jsontext.Encoder, text string) error {
	if len(text) <= textPiece {
		return errors.ErrUnsupported
	}
	w.pending = append(w.pending, text)
	return encoder.WriteValue(w.placeholder)
}

func (w *longTextWriter) Write(encoded []byte) (int, error) {
	for rest := encoded; ; {
		before, after, found := bytes.Cut(rest, w.placeholder)
		if _, err := w.to.Write(before); err != nil {
			return 0, err
		}
		if !found {
			return len(encoded), nil
		}
		if err := w.writeText(w.pending[0]); err != nil {
			return 0, err
		}
		w.pending = w.pending[1:]
		rest = after
	}
}

func (w *longTextWriter) writeText(text string) error {
	for start := 0; start < len(text); {
		end := min(start+textPiece, len(text))
		for end < len(text) && !utf8.RuneStart(text[end]) {
			end++
		}
		// AppendQuote replaces invalid UTF-8, as the encoder does.
		w.quoted, _ = jsontext.AppendQuote(w.quoted[:0], text[start:end])
		piece := w.quoted
		if start > 0 {
			piece = piece[1:]
		}
		if end < len(text) {
			piece = piece[:len(piece)-1]
		}
		if _, err := w.to.Write(piece); err != nil {
			return err
		}
		start = end
	}
	return nil
}
