package httpapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"unicode/utf8"

	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/engine/wire"
)

// decode reads the JSON body and ignores unknown fields, as WARM's routes do.
func (c call) decode(into any) error {
	body, err := c.body()
	if err != nil {
		return err
	}
	return jsonProblem(json.Unmarshal(body, into))
}

// decodeStrictly refuses unknown fields, so that a misspelt one cannot widen a selection.
func (c call) decodeStrictly(into any) error {
	var body json.RawMessage
	if err := c.decode(&body); err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	return jsonProblem(decoder.Decode(into))
}

func (c call) body() ([]byte, error) {
	tooLarge := problem(http.StatusRequestEntityTooLarge, "payload_too_large", "the body is over the limit of %d bytes", wire.MaxBodyBytes)
	if c.ContentLength > wire.MaxBodyBytes {
		return nil, tooLarge
	}
	body, err := io.ReadAll(c.Body)
	switch _, overLimit := errors.AsType[*http.MaxBytesError](err); {
	case overLimit:
		return nil, tooLarge
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, problem(http.StatusRequestTimeout, "request_timeout", "the body took too long to arrive")
	case err != nil:
		return nil, problem(http.StatusBadRequest, "invalid_body", "the body was cut short")
	case !utf8.Valid(body):
		// The decoder would store U+FFFD in place of the bad bytes.
		return nil, problem(http.StatusBadRequest, "invalid_json", "the body is not UTF-8")
	}
	return body, nil
}

func jsonProblem(err error) error {
	if err == nil {
		return nil
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return problem(http.StatusBadRequest, "invalid_json", "%s does not take a JSON %s", cmp.Or(wrong.Field, "the body"), wrong.Value)
	}
	return problem(http.StatusBadRequest, "invalid_json", "%v", err)
}

func parseSelection(selection wire.Selection) (tenant.Selection, error) {
	parsed, err := filter.Parse(selection.Filter)
	if err != nil {
		return tenant.Selection{}, record.Invalidf("%v", err)
	}
	if len(selection.DocumentIDs) > wire.MaxIDs {
		return tenant.Selection{}, record.Invalidf("document_ids has %d ids; the limit is %d", len(selection.DocumentIDs), wire.MaxIDs)
	}
	for i, id := range selection.DocumentIDs {
		if err := record.ValidateID(id); err != nil {
			return tenant.Selection{}, fmt.Errorf("document_ids[%d]: %w", i, err)
		}
	}
	return tenant.Selection{Filter: parsed, IDs: selection.DocumentIDs}, nil
}

// bounded returns a count from a request, which is refused rather than clamped.
func bounded(name string, value *int, fallback, limit int) (int, error) {
	if value == nil {
		return min(fallback, limit), nil
	}
	if *value < 1 || *value > limit {
		return 0, record.Invalidf("%s is %d; it must be from 1 to %d", name, *value, limit)
	}
	return *value, nil
}
