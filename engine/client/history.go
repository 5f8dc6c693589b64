package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"unicode/utf8"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/wire"
)

// The calls in this file need wire.CapabilityHistory.

// Runs returns one page of runs, newest first. A limit of 0 is the server's default, and the first cursor is empty.
func (c *Client) Runs(ctx context.Context, limit int, cursor string) (wire.Runs, error) {
	return sendWithRetry[wire.Runs](ctx, c, http.MethodGet, "/api/v1/runs"+pageQuery(limit, cursor), nil)
}

// RunChanges returns a run and one page of its changes. The limit and the cursor are as for Runs.
func (c *Client) RunChanges(ctx context.Context, run string, limit int, cursor string) (wire.RunChanges, error) {
	// A server would take the ids "." and ".." for steps in the path.
	path := "/api/v1/runs/" + strings.ReplaceAll(url.PathEscape(run), ".", "%2E")
	return sendWithRetry[wire.RunChanges](ctx, c, http.MethodGet, path+pageQuery(limit, cursor), nil)
}

// Revert takes back a run, or every write since a time.
func (c *Client) Revert(ctx context.Context, revert wire.Revert) (wire.Reverted, error) {
	return sendWithRetry[wire.Reverted](ctx, c, http.MethodPost, "/api/v1/revert", revert)
}

// ForgetUser erases all that the tenant holds of an end user, whose name may be any string.
func (c *Client) ForgetUser(ctx context.Context, name string, dryRun bool) (wire.Forgotten, error) {
	request := wire.ForgetUser{User: &name, DryRun: dryRun}
	if !utf8.ValidString(name) {
		request.User = new(strings.ToValidUTF8(name, "\ufffd"))
		request.UserDigest = record.UserDigest(name)
	}
	return sendWithRetry[wire.Forgotten](ctx, c, http.MethodPost, "/api/v1/users/forget", request)
}

func pageQuery(limit int, cursor string) string {
	query := url.Values{}
	if limit != 0 {
		query.Set("limit", strconv.Itoa(limit))
	}
	if cursor != "" {
		query.Set("cursor", cursor)
	}
	if len(query) == 0 {
		return ""
	}
	return "?" + query.Encode()
}
