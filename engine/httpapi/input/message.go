package input

import (
	"bytes"
	"context"
	"io"

	"github.com/go-json-experiment/json/jsontext"

	"crewmemory.dev/warm-operator/engine/httpapi/problem"
	"crewmemory.dev/warm-operator/engine/wire"
)

const (
	// MaxMessageBytes bounds an MCP message. It is twice the largest note, with every byte escaped.
	MaxMessageBytes = 1 << 20
	// messageExpansion is high because the MCP SDK reads a body twice, and copies it as it decodes each layer.
	messageExpansion = 16
)

// ReadMessage reads a body that is one MCP message, and reserves the memory that the SDK needs to decode it.
func ReadMessage(ctx context.Context, body *Body) ([]byte, error) {
	if err := body.open(ctx, min(body.limits.MaxBytes, MaxMessageBytes), messageExpansion); err != nil {
		return nil, err
	}
	message, err := body.readWhole()
	if err == nil {
		err = body.memory.Cover(ctx, messageExpansion*int64(len(message)))
	}
	if err != nil {
		return nil, err
	}
	return message, checkMessage(message)
}

// checkMessage refuses what would take more memory than was reserved: a batch, whose calls
// would run together, or a great many values, which the SDK decodes at many times their size.
func checkMessage(message []byte) error {
	// Bad text in the arguments is left for the tool to refuse.
	decoder := jsontext.NewDecoder(bytes.NewBuffer(message),
		jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))
	if decoder.PeekKind() != '{' {
		return problem.InvalidJSON("the body must be one JSON-RPC message, and not a batch")
	}
	for range wire.MaxMembers {
		_, err := decoder.ReadToken()
		if err == io.EOF { //nolint:errorlint // a wrapped EOF means that the message was cut short
			return nil
		}
		if err != nil {
			return decodingProblem(err)
		}
	}
	return problem.TooLarge("the message has more than the limit of %d JSON tokens", wire.MaxMembers)
}
