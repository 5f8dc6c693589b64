package httpapi

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/wire"
)

// How many times its size a body can take once it is decoded.
const (
	documentExpansion = 3
	requestExpansion  = 8
)

var (
	// lenient ignores unknown fields, as WARM's routes do.
	lenient = json.RejectUnknownMembers(false)
	// strict refuses them, so that a misspelt one cannot widen a selection.
	strict = json.RejectUnknownMembers(true)

	boundedStrings = boundedList[string]()

	// Many languages write an empty list as null. Taken as absent, it would widen a delete.
	writeHooks = json.JoinUnmarshalers(
		refuseNull[[]string]("document_ids"), refuseNull[[]string]("require_ids"), refuseNull[bool]("dry_run"),
		refuseNull[[]int64]("ids"), refuseNull[[]string]("projects"), boundedStrings, boundedList[int64]())
)

func boundedList[T any]() *json.Unmarshalers {
	return json.UnmarshalFromFunc(func(decoder *jsontext.Decoder, list *[]T) error {
		return decodeList(decoder, list, func(*T) error {
			if len(*list) > wire.MaxIDs {
				return invalid("%s has more than the limit of %d entries", fieldName(decoder.StackPointer().Parent()), wire.MaxIDs)
			}
			return nil
		})
	})
}

func refuseNull[T any](field string) *json.Unmarshalers {
	return json.UnmarshalFromFunc(func(decoder *jsontext.Decoder, _ *T) error {
		if decoder.PeekKind() == 'n' && decoder.StackPointer().LastToken() == field {
			return invalidJSON("%s must not be null; leave it out, or give it a value", field)
		}
		return errors.ErrUnsupported
	})
}

// decode reads a body that holds no list of documents.
func (c *call) decode(into any, unknownFields json.Options) error {
	if err := c.openBody(requestExpansion); err != nil {
		return err
	}
	return c.decodeWith(into, unknownFields, c.fieldHooks())
}

// decodeWithDocuments reads a body that is a document, or holds some.
func (c *call) decodeWithDocuments(into any, unknownFields json.Options, hooks *json.Unmarshalers) error {
	if err := c.openBody(documentExpansion); err != nil {
		return err
	}
	c.body.checkItem = c.checkDocumentJSON
	return c.decodeWith(into, unknownFields, hooks)
}

func (c *call) fieldHooks() *json.Unmarshalers {
	if c.route.scope == auth.Write {
		return writeHooks
	}
	return boundedStrings
}

// decodeDocuments checks each document as it arrives, so a bad batch stops at its first fault.
func (c *call) decodeDocuments(into any, unknownFields json.Options) error {
	var held int64
	documents := json.UnmarshalFromFunc(func(decoder *jsontext.Decoder, list *[]wire.Document) error {
		return decodeList(decoder, list, func(document *wire.Document) error {
			if len(*list) > c.MaxBatch {
				return invalid("the batch has too many documents; it must have 1 to %d", c.MaxBatch)
			}
			if err := c.checkDocument(*document, len(*list)-1); err != nil {
				return err
			}
			if held += document.Record().Size(); held > c.body.loan.Largest() {
				return tooLarge("this server's memory limit allows %d bytes of documents in a batch; send smaller ones", c.body.loan.Largest())
			}
			c.body.startItem()
			return c.body.loan.Cover(c.Context(), held)
		})
	})
	return c.decodeWithDocuments(into, unknownFields, json.JoinUnmarshalers(documents, c.fieldHooks()))
}

func (c *call) checkDocument(document wire.Document, position int) error {
	if document.ID == nil {
		return invalidJSON("document %d has no id", position)
	}
	if err := document.Record().Validate(c.Dimension); err != nil {
		return invalid("document %d: %v", position, err)
	}
	return nil
}

// decodeWith reads a body that is open.
func (c *call) decodeWith(into any, unknownFields json.Options, hooks *json.Unmarshalers) error {
	err := json.UnmarshalRead(&c.body, into, unknownFields, json.WithUnmarshalers(hooks))
	switch {
	case c.body.failure != nil:
		return c.body.failure
	case err != nil:
		return decodingProblem(err)
	case c.body.deepest == 0:
		return invalidJSON("the body must not be null")
	}
	return nil
}

// decodeList calls check on each element once it is in the list. An empty array gives a list that is not nil.
func decodeList[T any](decoder *jsontext.Decoder, list *[]T, check func(*T) error) error {
	if decoder.PeekKind() != '[' {
		return errors.ErrUnsupported // which leaves null and wrong types to the decoder
	}
	_, err := decoder.ReadToken()
	for *list = []T{}; err == nil && decoder.PeekKind() != ']'; {
		if decoder.PeekKind() == 'n' {
			return invalidJSON("a list must not hold null")
		}
		*list = append(*list, *new(T))
		element := &(*list)[len(*list)-1]
		if err = json.UnmarshalDecode(decoder, element); err == nil {
			err = check(element)
		}
	}
	if err == nil {
		_, err = decoder.ReadToken()
	}
	return err
}

// decodingProblem words the decoder's errors, which speak of Go's types.
func decodingProblem(err error) error {
	if p, ok := errors.AsType[*wire.Problem](err); ok {
		return p
	} else if errors.Is(err, record.ErrBusy) {
		return errors.Unwrap(err)
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return invalidJSON("the body is not valid JSON at byte %d, in %s: %v", syntax.ByteOffset, fieldName(syntax.JSONPointer), syntax.Err)
	}
	wrong, ok := errors.AsType[*json.SemanticError](err)
	if !ok || errors.Is(err, io.ErrUnexpectedEOF) {
		return invalidJSON("the body is not a whole JSON value")
	}
	switch field := fieldName(wrong.JSONPointer); {
	case errors.Is(err, record.ErrInvalid):
		return invalid("%s: %v", field, wrong.Err)
	case errors.Is(err, json.ErrUnknownName):
		return invalidJSON("unknown field %q", field)
	case wrong.JSONKind == '0' && wrong.Err != nil:
		return invalidJSON("%s takes a whole number of at most 18 digits", field)
	case wrong.Err != nil:
		return invalidJSON("%s: %v", field, wrong.Err)
	default:
		return invalidJSON("%s does not take a JSON %s", field, kindNames[wrong.JSONKind])
	}
}

var kindNames = map[jsontext.Kind]string{'"': "string", '0': "number", 't': "boolean", 'f': "boolean", '[': "array", '{': "object"}

func fieldName(pointer jsontext.Pointer) string {
	return fmt.Sprintf("%.200s", cmp.Or(strings.TrimPrefix(string(pointer), "/"), "the body"))
}
