package postgres

import (
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
)

// maxSchemaBytes is where PostgreSQL would silently cut a name, and so join two schemas.
const maxSchemaBytes = 63

// An owner's name is shown to other servers, so it must be safe to print.
var ownerPattern = regexp.MustCompile(`^[!-~]{0,253}$`)

// Config names a schema, and the server that uses it.
type Config struct {
	URL, Schema string
	// CAFile, unless it is empty, holds the CAs that the server's certificate must be from.
	CAFile string
	// Owner is the name that the server and its replicas claim the schema under.
	// With none, the server claims nothing, and uses the schema whoever owns it.
	Owner string
	// TakeOverFrom is an owner from which the server may take the schema, once.
	TakeOverFrom string
	// IsGuarded, unless it is nil, reports whether the server would refuse the tenants that are missing from a schema
	// with another id. Only then does it go on with a new schema once its own is lost.
	IsGuarded func() bool
	Log       *slog.Logger
}

func (c Config) validate() error {
	switch {
	case c.Schema == "" || len(c.Schema) > maxSchemaBytes ||
		strings.HasPrefix(c.Schema, "pg_") || strings.ContainsRune(c.Schema, 0):
		return fmt.Errorf("the schema's name must have 1 to %d bytes, and not begin with pg_", maxSchemaBytes)
	case !ownerPattern.MatchString(c.Owner) || !ownerPattern.MatchString(c.TakeOverFrom):
		return errors.New("the name of a schema's owner must have 1 to 253 visible ASCII characters")
	case c.TakeOverFrom != "" && c.Owner == "":
		return errors.New("a server needs an owner's name of its own to take a schema over")
	}
	return nil
}
