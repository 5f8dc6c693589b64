// Package client is the Go client of warm-server. The operator, the commands and the backup job all use it.
package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"iter"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"crewmemory.dev/warm-operator/engine/archive"
	"crewmemory.dev/warm-operator/engine/wire"
)

// Client calls one server. A refused call returns a *wire.Problem.
type Client struct {
	config  Config
	options WriteOptions
	// repeatable keeps its connections. The server may close one just as it is used, and the request is then sent
	// again. once is for requests that must not be, and makes a connection for each.
	repeatable, once *http.Client
	// streams is like once. It carries export files, which may take longer than any RequestTimeout.
	streams *http.Client
}

// New returns a client, which must be closed.
func New(config Config) (*Client, error) {
	tlsConfig := &tls.Config{MinVersion: tls.VersionTLS12}
	if len(config.CACert) > 0 {
		tlsConfig.RootCAs = x509.NewCertPool()
		if !tlsConfig.RootCAs.AppendCertsFromPEM(config.CACert) {
			return nil, errors.New("the CA certificate is not PEM")
		}
	}
	if config.Dial == nil {
		config.Dial = new(net.Dialer).DialContext
	}
	newHTTPClient := func(dial DialFunc, timeout time.Duration, keepsAlive bool) *http.Client {
		return &http.Client{
			Transport: &http.Transport{
				TLSClientConfig: tlsConfig, DialContext: dial, TLSHandshakeTimeout: config.ConnectTimeout,
				DisableKeepAlives: !keepsAlive,
			},
			Timeout: timeout,
			// The server never redirects, and following a redirect would send a write again, elsewhere.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		}
	}
	dial := withConnectTimeout(config.Dial, config.ConnectTimeout)
	return &Client{
		config:     config,
		repeatable: newHTTPClient(dial, config.RequestTimeout, true),
		once:       newHTTPClient(dial, config.RequestTimeout, false),
		streams:    newHTTPClient(WithStallTimeout(dial, cmp.Or(config.StallTimeout, defaultStallTimeout)), 0, false),
	}, nil
}

// Close drops the connections that the client has kept.
func (c *Client) Close() { c.repeatable.CloseIdleConnections() }

// Info describes the server. It succeeds only if the key is accepted for the tenant.
func (c *Client) Info(ctx context.Context) (wire.Info, error) {
	return send[wire.Info](ctx, c, http.MethodGet, "/api/v1/info", nil)
}

// Tenants lists those that have a store and that the key reaches.
func (c *Client) Tenants(ctx context.Context) ([]string, error) {
	reply, err := send[wire.TenantList](ctx, c, http.MethodGet, "/api/v1/tenants", nil)
	return reply.Tenants, err
}

// TenantList is Tenants, with the digest of their records.
func (c *Client) TenantList(ctx context.Context) (wire.TenantList, error) {
	return send[wire.TenantList](ctx, c, http.MethodGet, "/api/v1/tenants", nil)
}

// Stats says what the tenant holds.
func (c *Client) Stats(ctx context.Context) (wire.Stats, error) {
	return sendWithRetry[wire.Stats](ctx, c, http.MethodGet, "/api/v1/stats", nil)
}

// Put adds or replaces all of the documents or none.
func (c *Client) Put(ctx context.Context, documents ...wire.Document) error {
	_, err := send[wire.Added](ctx, c, http.MethodPost, "/api/v1/documents/batch", documents)
	return err
}

// Write deletes some documents and then stores some, as one atomic write.
func (c *Client) Write(ctx context.Context, change wire.Change) (wire.Changed, error) {
	return sendWithRetry[wire.Changed](ctx, c, http.MethodPost, "/api/v1/documents/write", change)
}

// Delete deletes the selected documents, and counts them. The server refuses an empty Selection.
func (c *Client) Delete(ctx context.Context, selection wire.Selection) (int, error) {
	return c.DeleteTarget(ctx, wire.Target{Selection: selection})
}

// DeleteTarget is Delete that can also be asked for all documents.
func (c *Client) DeleteTarget(ctx context.Context, target wire.Target) (int, error) {
	deletion := wire.Deletion{Target: target}
	reply, err := sendWithRetry[wire.DeletedMany](ctx, c, http.MethodPost, "/api/v1/documents/delete", deletion)
	return reply.Deleted, err
}

// Query returns the nearest documents, best first.
func (c *Client) Query(ctx context.Context, query wire.Query) ([]wire.Match, error) {
	reply, err := send[wire.Matches](ctx, c, http.MethodPost, "/api/v1/query", query)
	return reply.Matches, err
}

// Search returns the documents that best match some words, best first.
func (c *Client) Search(ctx context.Context, search wire.Search) ([]wire.Hit, error) {
	reply, err := sendWithRetry[wire.Hits](ctx, c, http.MethodPost, "/api/v1/search", search)
	return reply.Hits, err
}

// Pages yields each page of a listing. It stops after the first error.
func (c *Client) Pages(ctx context.Context, listing wire.Listing) iter.Seq2[wire.Page, error] {
	return func(yield func(wire.Page, error) bool) {
		next := listing
		for {
			page, err := sendWithRetry[wire.Page](ctx, c, http.MethodPost, "/api/v1/documents/list", next)
			if !yield(page, err) || err != nil || page.NextCursor == nil {
				return
			}
			next.After = *page.NextCursor
			next.Offset = 0
		}
	}
}

// Count counts the selected documents.
func (c *Client) Count(ctx context.Context, selection wire.Selection) (int, error) {
	reply, err := sendWithRetry[wire.Counted](ctx, c, http.MethodPost, "/api/v1/documents/count", selection)
	return reply.Count, err
}

// CountStrings says how many of the selected documents have each string under a metadata key.
func (c *Client) CountStrings(ctx context.Context, selection wire.Selection, key string) (map[string]int, error) {
	type aggregates struct {
		ValueCounts map[string][]struct {
			Value jsontext.Value `json:"value"`
			Count int            `json:"count"`
		} `json:"value_counts"`
	}
	request := wire.Aggregation{Selection: selection, ValueCounts: []string{key}}
	reply, err := sendWithRetry[aggregates](ctx, c, http.MethodPost, "/api/v1/documents/aggregate", request)
	counts := map[string]int{}
	for _, each := range reply.ValueCounts[key] {
		var value string
		if each.Value.Kind() == '"' && json.Unmarshal(each.Value, &value, wire.StoredMetadata) == nil {
			counts[value] += each.Count
		}
	}
	return counts, err
}

// Export begins an export, which must be closed. The server answers 404 if the tenant has no store.
func (c *Client) Export(ctx context.Context) (*Export, error) {
	//nolint:bodyclose // the Export closes it
	response, err := c.do(ctx, c.streams, http.MethodGet, "/api/v1/export", archive.MediaType, nil)
	if err != nil {
		return nil, err
	}
	return newExport(response.Body)
}

// Import loads all of an export file or none of it. A tenant that holds records refuses it unless replace is true.
func (c *Client) Import(ctx context.Context, file io.Reader, replace bool) (wire.Imported, error) {
	return upload[wire.Imported](ctx, c, "/api/v1/import?replace="+strconv.FormatBool(replace), file)
}

// Merge adds the records of an export file that the tenant lacks. A merge that fails is safe to run again.
func (c *Client) Merge(ctx context.Context, file io.Reader) (wire.Merged, error) {
	info, err := sendWithRetry[wire.Info](ctx, c, http.MethodGet, "/api/v1/info", nil)
	if err != nil {
		return wire.Merged{}, err
	}
	if !info.Has(wire.CapabilityMerge) {
		return wire.Merged{}, ErrCannotMerge
	}
	return upload[wire.Merged](ctx, c, "/api/v1/import?merge=true", file)
}

func upload[Reply any](ctx context.Context, c *Client, path string, file io.Reader) (Reply, error) {
	// The transport closes a body that it can, and the file is the caller's to close.
	body := io.NopCloser(file)
	//nolint:bodyclose // decode closes it
	return decode[Reply](c.do(ctx, c.streams, http.MethodPost, path, archive.MediaType, body))
}

// Replaced lists the stores that imports have replaced and that the tenant can have back, newest first.
func (c *Client) Replaced(ctx context.Context) ([]wire.ReplacedStore, error) {
	reply, err := send[wire.ReplacedStores](ctx, c, http.MethodGet, "/api/v1/replaced", nil)
	return reply.Replaced, err
}

// CountReplaced counts the documents in those stores. It needs wire.CapabilityReplacedDelete.
func (c *Client) CountReplaced(ctx context.Context, target wire.Target) (wire.ReplacedCount, error) {
	return sendWithRetry[wire.ReplacedCount](ctx, c, http.MethodPost, "/api/v1/replaced/count", target)
}

// DeleteFromReplaced deletes documents from those stores alone. It needs wire.CapabilityReplacedDelete.
func (c *Client) DeleteFromReplaced(ctx context.Context, target wire.Target) (wire.ReplacedCount, error) {
	return sendWithRetry[wire.ReplacedCount](ctx, c, http.MethodPost, "/api/v1/replaced/delete", target)
}

// RestoreReplaced puts a replaced store back. The tenant's current store becomes a replaced one.
func (c *Client) RestoreReplaced(ctx context.Context, storeID string) (wire.Imported, error) {
	return send[wire.Imported](ctx, c, http.MethodPost, "/api/v1/replaced/"+url.PathEscape(storeID)+"/restore", nil)
}

// DiscardReplaced erases a replaced store before it expires.
func (c *Client) DiscardReplaced(ctx context.Context, storeID string) error {
	_, err := send[wire.DeletedOne](ctx, c, http.MethodDelete, "/api/v1/replaced/"+url.PathEscape(storeID), nil)
	return err
}

// Usage says what each tenant holds. It needs an admin key for all tenants.
func (c *Client) Usage(ctx context.Context) (wire.Usage, error) {
	return send[wire.Usage](ctx, c, http.MethodGet, "/api/v1/admin/usage", nil)
}

// EraseTenant deletes a tenant's store. The server answers 404 if there is none.
// Unless storeID is empty, the server refuses with 409 if the tenant has another store.
func (c *Client) EraseTenant(ctx context.Context, tenant, storeID string) error {
	path := "/api/v1/admin/tenants/" + url.PathEscape(tenant)
	if storeID != "" {
		path += "?store=" + url.QueryEscape(storeID)
	}
	_, err := send[wire.DeletedOne](ctx, c, http.MethodDelete, path, nil)
	return err
}

// Readiness asks the server's readiness probe. If that fails, the Detail of the *wire.Problem says why.
func (c *Client) Readiness(ctx context.Context) (wire.Health, error) {
	return send[wire.Health](ctx, c, http.MethodGet, "/readyz", nil)
}

// MCP sends one request to the server's MCP endpoint, which has no sessions and so needs no handshake.
func (c *Client) MCP(ctx context.Context, method string, parameters, result any) error {
	type rpcReply struct {
		Result jsontext.Value `json:"result"`
		Error  struct {
			Message string `json:"message"`
		} `json:"error"`
	}
	request := map[string]any{"jsonrpc": "2.0", "id": 1, "method": method, "params": parameters}
	reply, err := send[rpcReply](ctx, c, http.MethodPost, wire.MCPPath, request)
	if err != nil {
		return err
	}
	if reply.Result == nil {
		return fmt.Errorf("%s: %s", method, cmp.Or(reply.Error.Message, "the reply has no result"))
	}
	return json.Unmarshal(reply.Result, result)
}

// do returns a response only if its status is 200.
func (c *Client) do(
	ctx context.Context, via *http.Client, method, path, contentType string, body io.Reader,
) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.config.URL+path, body)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", contentType)
	// MCP requires a client to accept both. The server sends only the first.
	request.Header.Set("Accept", "application/json, text/event-stream")
	request.Header.Set("Authorization", "Bearer "+c.config.APIKey)
	setUnlessEmpty(request.Header, wire.TenantHeader, c.config.Tenant)
	setUnlessEmpty(request.Header, wire.CallerHeader, percentEncode(fitLabel(c.config.Caller)))
	if via == c.repeatable {
		request.Header[wire.IdempotencyKeyHeader] = nil // net/http takes this as leave to repeat, and sends no header
	}
	c.options.addTo(request.Header)
	response, err := via.Do(request)
	if err != nil || response.StatusCode == http.StatusOK {
		return response, err
	}
	defer response.Body.Close()
	problem := &wire.Problem{}
	if json.UnmarshalRead(response.Body, problem) != nil || problem.Code == "" {
		return nil, fmt.Errorf("%s %s: %s", method, path, response.Status)
	}
	return nil, problem
}

// send makes one request with a JSON body, or with none if body is nil.
func send[Reply any](ctx context.Context, c *Client, method, path string, body any) (reply Reply, err error) {
	var content []byte
	if body != nil {
		content, err = json.Marshal(body, wire.Base64Vectors)
		if err != nil {
			return reply, err
		}
	}
	via := c.once
	if method == http.MethodGet || slices.Contains(repeatablePosts, path) {
		via = c.repeatable
	}
	//nolint:bodyclose // decode closes it
	return decode[Reply](c.do(ctx, via, method, path, "application/json", bytes.NewReader(content)))
}

// repeatablePosts only read, or have the same effect if they arrive twice: a batch replaces documents by their ids,
// and a note that is saved again is not added again.
var repeatablePosts = []string{
	"/api/v1/query", "/api/v1/search", "/api/v1/documents/list", "/api/v1/documents/count",
	"/api/v1/documents/aggregate", "/api/v1/replaced/count", "/api/v1/documents/batch", wire.MCPPath,
}

// sendWithRetry is send that waits out the tenant's rate limit, which paging alone can reach.
func sendWithRetry[Reply any](ctx context.Context, c *Client, method, path string, body any) (Reply, error) {
	const maxAttempts = 30
	for attempt := 1; ; attempt++ {
		reply, err := send[Reply](ctx, c, method, path, body)
		if !IsRateLimited(err) || attempt == maxAttempts {
			return reply, err
		}
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return reply, ctx.Err()
		}
	}
}

// decode takes the results of do.
func decode[Reply any](response *http.Response, requestErr error) (reply Reply, err error) {
	if requestErr != nil {
		return reply, requestErr
	}
	defer response.Body.Close()
	err = json.UnmarshalRead(response.Body, &reply, wire.StoredMetadata)
	return reply, err
}
