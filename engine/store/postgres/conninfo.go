package postgres

import (
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// conninfo is a URL, or libpq's key=value form, with its options taken apart. pgx has no way to change or remove an
// option before it acts on it.
type conninfo struct {
	// base is a URL up to its options. It is empty for the key=value form.
	base    string
	options map[string]string
}

var (
	// As in libpq, a question mark before the at sign belongs to the password.
	urlParts = regexp.MustCompile(`(?s)^(postgres(?:ql)?://(?:[^@/]*@)?([^/?]*)[^?]*)\??(.*)$`)
	// keyAndValue refuses JDBC's and other notations. pgx would take them for settings, and dial the default host.
	keyAndValue = regexp.MustCompile(`(?s)^([\w.]+)\s*=\s*(?:'((?:\\.|[^'\\])*)'|((?:\\.|[^\s\\])*))\s*`)
	firstKey    = regexp.MustCompile(`^[a-z_]+\s*=`)
	escaped     = regexp.MustCompile(`(?s)\\(.)`)
)

func parseConninfo(text string) (conninfo, error) {
	info := conninfo{options: map[string]string{}}
	if parts := urlParts.FindStringSubmatch(text); parts != nil {
		info.base = parts[1]
		return info, info.addQuery(parts[3])
	}
	if !firstKey.MatchString(text) {
		return info, errMalformedURL
	}
	for text != "" {
		parts := keyAndValue.FindStringSubmatch(text)
		if parts == nil {
			return info, errMalformedURL
		}
		info.options[parts[1]] = escaped.ReplaceAllString(parts[2]+parts[3], "$1")
		text = text[len(parts[0]):]
	}
	return info, nil
}

func (c conninfo) addQuery(query string) error {
	for pair := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' }) {
		rawName, rawValue, hasValue := strings.Cut(pair, "=")
		name, nameErr := url.PathUnescape(strings.TrimSpace(rawName))
		value, valueErr := url.PathUnescape(strings.TrimSpace(rawValue))
		if !hasValue || nameErr != nil || valueErr != nil {
			return errMalformedURL
		}
		if name == "ssl" && value == "true" { // libpq takes this from JDBC
			name, value = "sslmode", "require"
			if strings.HasPrefix(c.options[name], "verify-") {
				continue
			}
		}
		c.options[name] = value
	}
	return nil
}

// hosts returns the list of hosts, which may have their ports. It is empty if there are none.
func (c conninfo) hosts() string {
	if hosts, isSet := c.options["host"]; isSet || c.base == "" {
		return hosts
	}
	if hosts := urlParts.FindStringSubmatch(c.base)[2]; !strings.HasPrefix(hosts, ":") {
		return hosts
	}
	return ""
}

// take removes an option, and returns its value.
func (c conninfo) take(name string) string {
	defer delete(c.options, name)
	return c.options[name]
}

// text is the form that pgx parses. It holds the password.
func (c conninfo) text() string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(c.options)) {
		if c.base == "" {
			pairs = append(pairs, name+"='"+strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(c.options[name])+"'")
		} else {
			pairs = append(pairs, percentEncode(name)+"="+percentEncode(c.options[name]))
		}
	}
	if c.base == "" {
		return strings.Join(pairs, " ")
	}
	return c.base + "?" + strings.Join(pairs, "&")
}

func percentEncode(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }
