package input

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"crewmemory.dev/warm-operator/engine/httpapi/problem"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/wire"
)

// What a route does with unknown fields.
var (
	// Lenient ignores them, as WARM's routes do.
	Lenient = json.RejectUnknownMembers(false)
	// Strict refuses them, so that a misspelt one cannot widen a selection.
	Strict = json.RejectUnknownMembers(true)
)

// Decode reads a body that holds no documents.
func Decode(ctx context.Context, body *Body, into any, unknownFields json.Options) error {
	if err := body.open(ctx, body.limits.MaxBytes, requestExpansion); err != nil {
		return err
	}
	// A body that may pass a limit is decoded as it arrives, so that it stops at its first fault.
	if size := body.stream.request.ContentLength; size < 0 || size > LargestRequest(body.memory.Largest()) {
		return unmarshal(&body.reader, into, unknownFields, fieldChecks(body.isWrite))
	}
	content, err := body.readWhole()
	if err != nil {
		return err
	}
	checks := json.JoinUnmarshalers(fieldChecks(body.isWrite), inPlace(content))
	return checkDecoded(&body.reader, json.Unmarshal(content, into, unknownFields, json.WithUnmarshalers(checks)))
}

// inPlace makes raw values, such as a filter, parts of the content and not copies.
func inPlace(content []byte) *json.Unmarshalers {
	return json.UnmarshalFromFunc(func(decoder *jsontext.Decoder, into *jsontext.Value) error {
		value, err := decoder.ReadValue()
		end := int(decoder.InputOffset())
		*into = content[end-len(value) : end : end]
		return err
	})
}

// DecodeDocument reads a body that is one document, and validates it.
func DecodeDocument(ctx context.Context, body *Body) (wire.Document, error) {
	var document wire.Document
	if err := body.openDocuments(ctx); err != nil {
		return document, err
	}
	if err := unmarshalDocument(ctx, body, &document); err != nil {
		return document, err
	}
	return document, checkDocument(document, 0, body.limits.Dimension)
}

func unmarshalDocument(ctx context.Context, body *Body, into *wire.Document) error {
	size := body.stream.request.ContentLength
	if size <= smallBody || size > min(wire.MaxItemBytes, body.memory.Largest()) {
		return unmarshal(&body.reader, into, Lenient, nil)
	}
	if err := body.coverDocument(ctx, size); err != nil {
		return err
	}
	content, err := body.readWhole()
	if err != nil {
		return err
	}
	return checkDecoded(&body.reader, json.Unmarshal(content, into, Lenient))
}

// DecodeBatch reads a body that is, or holds, a list of documents. It validates each document as it
// arrives, so a bad batch stops at its first fault.
func DecodeBatch(ctx context.Context, body *Body, into any, unknownFields json.Options) error {
	if err := body.openDocuments(ctx); err != nil {
		return err
	}
	var decodedBytes int64
	documents := json.UnmarshalFromFunc(func(decoder *jsontext.Decoder, list *[]wire.Document) error {
		return decodeList(decoder, list, func(document *wire.Document) error {
			if len(*list) > body.limits.MaxBatch {
				return problem.Invalid("the batch has too many documents; it must have 1 to %d", body.limits.MaxBatch)
			}
			if err := checkDocument(*document, len(*list)-1, body.limits.Dimension); err != nil {
				return err
			}
			decodedBytes += document.Record().Size()
			body.reader.startItem()
			return body.coverBatch(ctx, decodedBytes)
		})
	})
	return unmarshal(&body.reader, into, unknownFields, json.JoinUnmarshalers(documents, fieldChecks(body.isWrite)))
}

func checkDocument(document wire.Document, position, dimension int) error {
	if document.ID == nil {
		return problem.InvalidJSON("document %d has no id", position)
	}
	if err := document.Record().Validate(dimension); err != nil {
		return problem.Invalid("document %d: %v", position, err)
	}
	return nil
}

func unmarshal(reader *limitedReader, into any, unknownFields json.Options, checks *json.Unmarshalers) error {
	return checkDecoded(reader, json.UnmarshalRead(reader, into, unknownFields, json.WithUnmarshalers(checks)))
}

// checkDecoded takes the decoder's error.
func checkDecoded(reader *limitedReader, err error) error {
	switch {
	case reader.failure != nil:
		return reader.failure
	case err != nil:
		return decodingProblem(err)
	case reader.structure.maxDepth == 0:
		return problem.InvalidJSON("the body must not be null")
	}
	return nil
}

var (
	readChecks = boundedList[string]()

	// Many languages write an empty list as null. Taken as absent, it would widen a delete.
	writeChecks = json.JoinUnmarshalers(
		refuseNull[[]string]("document_ids"),
		refuseNull[[]string]("require_ids"),
		refuseNull[bool]("dry_run"),
		refuseNull[[]int64]("ids"),
		refuseNull[[]string]("projects"),
		boundedList[string](),
		boundedList[int64](),
	)
)

func fieldChecks(isWrite bool) *json.Unmarshalers {
	if isWrite {
		return writeChecks
	}
	return readChecks
}

func boundedList[T any]() *json.Unmarshalers {
	return json.UnmarshalFromFunc(func(decoder *jsontext.Decoder, list *[]T) error {
		return decodeList(decoder, list, func(*T) error {
			if len(*list) > wire.MaxIDs {
				field := fieldName(decoder.StackPointer().Parent())
				return problem.Invalid("%s has more than the limit of %d entries", field, wire.MaxIDs)
			}
			return nil
		})
	})
}

func refuseNull[T any](field string) *json.Unmarshalers {
	return json.UnmarshalFromFunc(func(decoder *jsontext.Decoder, _ *T) error {
		if decoder.PeekKind() == 'n' && decoder.StackPointer().LastToken() == field {
			return problem.InvalidJSON("%s must not be null; leave it out, or give it a value", field)
		}
		return errors.ErrUnsupported // the decoder then goes on as usual
	})
}

// decodeList calls check on each element once it is in the list. An empty array gives a list that is not nil.
func decodeList[T any](decoder *jsontext.Decoder, list *[]T, check func(*T) error) error {
	if decoder.PeekKind() != '[' {
		return errors.ErrUnsupported // the decoder then handles null and wrong types
	}
	if _, err := decoder.ReadToken(); err != nil {
		return err
	}
	*list = []T{}
	for decoder.PeekKind() != ']' {
		if decoder.PeekKind() == 'n' {
			return problem.InvalidJSON("a list must not hold null")
		}
		*list = append(*list, *new(T))
		element := &(*list)[len(*list)-1]
		if err := json.UnmarshalDecode(decoder, element); err != nil {
			return err
		}
		if err := check(element); err != nil {
			return err
		}
	}
	_, err := decoder.ReadToken()
	return err
}

// decodingProblem rewords the decoder's errors, which speak of Go's types.
func decodingProblem(err error) error {
	if p, ok := errors.AsType[*wire.Problem](err); ok {
		return p
	}
	if errors.Is(err, record.ErrBusy) {
		return errors.Unwrap(err)
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		const detail = "the body is not valid JSON at byte %d, in %s: %v"
		return problem.InvalidJSON(detail, syntax.ByteOffset, fieldName(syntax.JSONPointer), syntax.Err)
	}
	semantic, ok := errors.AsType[*json.SemanticError](err)
	if !ok || errors.Is(err, io.ErrUnexpectedEOF) {
		return problem.InvalidJSON("the body is not a whole JSON value")
	}
	field := fieldName(semantic.JSONPointer)
	switch {
	case errors.Is(err, record.ErrInvalid):
		return problem.Invalid("%s: %v", field, semantic.Err)
	case errors.Is(err, json.ErrUnknownName):
		return problem.InvalidJSON("unknown field %q", field)
	case semantic.GoType == reflect.TypeFor[time.Time]():
		return problem.InvalidJSON("%s takes a time in RFC 3339, such as 2027-01-02T03:04:05Z", field)
	case semantic.JSONKind == '0' && semantic.Err != nil:
		return problem.InvalidJSON("%s takes a whole number of at most 18 digits", field)
	case semantic.Err != nil:
		return problem.InvalidJSON("%s: %v", field, semantic.Err)
	default:
		return problem.InvalidJSON("%s does not take a JSON %s", field, kindNames[semantic.JSONKind])
	}
}

var kindNames = map[jsontext.Kind]string{
	'"': "string", '0': "number", 't': "boolean", 'f': "boolean", '[': "array", '{': "object",
}

func fieldName(pointer jsontext.Pointer) string {
	return fmt.Sprintf("%.200s", cmp.Or(strings.TrimPrefix(string(pointer), "/"), "the body"))
}
