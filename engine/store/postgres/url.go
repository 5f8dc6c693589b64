package postgres

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// knownForms refuses JDBC's and other notations. pgx would take them for settings, and then dial the default host.
var knownForms = regexp.MustCompile(`^(postgres(ql)?://|[a-z_]+\s*=)`)

func parseURL(url string) (*pgxpool.Config, error) {
	if !knownForms.MatchString(url) {
		return nil, urlError(nil)
	}
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, urlError(err)
	}
	// A special character in a password can push the rest of it into these, which errors quote.
	quoted := []string{config.ConnConfig.Host, config.ConnConfig.Database}
	for _, fallback := range config.ConnConfig.Fallbacks {
		quoted = append(quoted, fallback.Host)
	}
	for name, value := range config.ConnConfig.RuntimeParams {
		quoted = append(quoted, name, value)
	}
	if strings.Contains(strings.Join(quoted, ""), "@") {
		return nil, urlError(nil)
	}
	// A standby would answer with stale data.
	config.ConnConfig.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	if config.ConnConfig.ConnectTimeout == 0 {
		config.ConnConfig.ConnectTimeout = 3 * time.Second // for each host
	}
	if parameters := config.ConnConfig.RuntimeParams; parameters["application_name"] == "" {
		parameters["application_name"] = "warm-server"
	}
	config.MaxConnIdleTime = time.Minute
	return config, nil
}

// urlError replaces pgx's message, which quotes parts of the URL. One of those may be the password.
func urlError(cause error) error {
	if file, ok := errors.AsType[*fs.PathError](cause); ok {
		return fmt.Errorf("the database's URL names a file that cannot be read: %w", file)
	}
	return errors.New("the database's URL must be like " +
		"postgresql://USER:PASSWORD@HOST:5432/DATABASE?sslmode=require, " +
		"with valid options, and with any special characters in the password percent-encoded")
}
