package postgres

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// errMalformedURL replaces pgx's message, which quotes parts of the URL. One of those may be the password.
var errMalformedURL = errors.New("the database's URL must be like " +
	"postgresql://USER:PASSWORD@HOST:5432/DATABASE?sslmode=require, " +
	"with valid options, and with any special characters in the password percent-encoded")

func parseURL(url, caFile string) (*pgxpool.Config, error) {
	info, err := parseConninfo(url)
	if err != nil {
		return nil, err
	}
	if err := requireVerification(info, caFile); err != nil {
		return nil, err
	}
	config, err := pgxpool.ParseConfig(info.text())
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
		return nil, errMalformedURL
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
	// Parsing reads the CA's file, which may have changed.
	config.BeforeConnect = func(_ context.Context, next *pgx.ConnConfig) error {
		if fresh, err := parseURL(url, caFile); err == nil {
			*next = *fresh.ConnConfig
		}
		return nil
	}
	return config, nil
}

func urlError(cause error) error {
	if file, ok := errors.AsType[*fs.PathError](cause); ok {
		return fmt.Errorf("a file for the database's connection cannot be read: %w", file)
	}
	if strings.HasSuffix(cause.Error(), "unable to add CA to cert pool)") {
		return errors.New("the database's CA file holds no certificate in PEM form")
	}
	return errMalformedURL
}
