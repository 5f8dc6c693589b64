package postgres

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// errMalformedURL replaces pgx's message, which quotes parts of the URL. One of those may be the password.
var errMalformedURL = errors.New("the database's URL must be like " +
	"postgresql://USER:PASSWORD@HOST:5432/DATABASE?sslmode=require, " +
	"with valid options, and with any special characters in the password percent-encoded")

// settings are what a URL asks for.
type settings struct {
	options
	conn *pgx.ConnConfig
}

// parseURL also reads the files that the URL names, and the CA's, which may be empty.
func parseURL(url, caFile string) (settings, error) {
	info, err := parseConninfo(url)
	if err != nil {
		return settings{}, err
	}
	own, err := takeOptions(info)
	if err != nil {
		return settings{}, err
	}
	if own.roots, err = requireVerification(info, caFile); err != nil {
		return settings{}, err
	}
	config, err := pgx.ParseConfig(info.text())
	if err != nil {
		return settings{}, explainURL(info, err)
	}
	if hasSpiltPassword(config) {
		return settings{}, errMalformedURL
	}
	if err := arrangeHosts(&config.Config, own); err != nil {
		return settings{}, err
	}
	config.DialFunc = own.dialer.DialContext
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, 3*time.Second) // for each host
	parameters := config.RuntimeParams
	parameters["application_name"] = cmp.Or(parameters["application_name"], own.applicationName)
	return settings{options: own, conn: config}, nil
}

// hasSpiltPassword reports whether a special character has pushed a part of the password into what errors quote.
func hasSpiltPassword(config *pgx.ConnConfig) bool {
	quoted := []string{config.Host, config.Database}
	for _, fallback := range config.Fallbacks {
		quoted = append(quoted, fallback.Host)
	}
	for name, value := range config.RuntimeParams {
		quoted = append(quoted, name, value)
	}
	return strings.Contains(strings.Join(quoted, ""), "@")
}

// explainURL says why pgx has refused a URL, and quotes none of its values.
func explainURL(info conninfo, cause error) error {
	if file, ok := errors.AsType[*fs.PathError](cause); ok {
		return fmt.Errorf("a file for the database's connection cannot be read: %w", file)
	}
	for _, name := range slices.Sorted(maps.Keys(info.options)) {
		without := conninfo{base: info.base, options: maps.Clone(info.options)}
		without.take(name)
		if _, err := pgx.ParseConfig(without.text()); err == nil {
			return optionError(name, "has a value that cannot be used")
		}
	}
	return errMalformedURL
}

func optionError(name, problem string) error {
	return fmt.Errorf("the option %s in the database's URL %s", name, problem)
}
