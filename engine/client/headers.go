package client

import (
	"net/http"
	"net/url"
	"strings"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/wire"
)

// WriteOptions describe writes to the server. Each is optional.
type WriteOptions struct {
	// Run is the id of the run that the writes belong to.
	Run, RunName string
	// User is the run's end user. The empty string is a name too.
	User *string
	// History is wire.HistoryKeep or wire.HistorySkip.
	History string
	// IdempotencyKey makes the server answer a repeated write with its first result. It is for one write.
	IdempotencyKey string
}

// With returns a client that sends the options with each request. It shares the connections of c.
func (c *Client) With(options WriteOptions) *Client {
	with := *c
	with.options = options
	return &with
}

func (o WriteOptions) addTo(header http.Header) {
	setUnlessEmpty(header, wire.RunHeader, o.Run)
	setUnlessEmpty(header, wire.RunNameHeader, percentEncode(fitLabel(o.RunName)))
	setUnlessEmpty(header, wire.HistoryHeader, o.History)
	setUnlessEmpty(header, wire.IdempotencyKeyHeader, o.IdempotencyKey)
	if o.User == nil {
		return
	}
	shown := fitLabel(*o.User)
	header.Set(wire.RunUserHeader, percentEncode(shown))
	if shown != *o.User {
		header.Set(wire.RunUserDigestHeader, record.UserDigest(*o.User))
	}
}

func setUnlessEmpty(header http.Header, name, value string) {
	if value != "" {
		header.Set(name, value)
	}
}

// fitLabel returns as much of a text as the server takes, so that an odd name cannot get a write refused.
func fitLabel(text string) string {
	text = strings.ToValidUTF8(text, "\ufffd")
	return strings.ToValidUTF8(text[:min(len(text), wire.MaxLabelBytes)], "")
}

func percentEncode(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }
