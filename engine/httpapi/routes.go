package httpapi

import (
	"net/http"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/httpapi/problem"
	"crewmemory.dev/warm-operator/engine/httpapi/tenantapi"
	"crewmemory.dev/warm-operator/engine/httpapi/throttle"
	"crewmemory.dev/warm-operator/engine/mcp"
	"crewmemory.dev/warm-operator/engine/wire"
)

type route struct {
	method, path string
	// scope is what the request's key must grant, or else public or anyScope.
	scope    auth.Scope
	endpoint endpoint
}

const get, post, put, del = http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete

// newRoutes is the table of every route. To add one for a tenant, write its handler in package tenantapi, add
// a line here, and describe it in openapi.json.
func newRoutes(config Config, readiness *readiness, metrics *metrics) []route {
	throttles := throttle.NewSet(config.Memory, config.QueueTimeout, config.RateBurst)
	metrics.watchReservations(throttles.ReservedBytes)
	gate := newTenantGate(config, readiness, throttles, metrics)
	info := newInfoHandler(config, throttles.LargestRequest(), readiness.check)
	usage := listUsage(gate.refusals, config.Sweeper)
	scraper := newScraper(config, readiness, metrics)
	reloader := reloader{keys: config.Keys, keysFile: config.KeysFile, certificate: config.Certificate}

	return append([]route{
		{get, "/healthz", public, plain(noTenant, health)},
		{get, "/readyz", public, plain(noTenant, readiness.probe)},
		{get, "/openapi.json", public, plain(noTenant, openAPI)},
		{get, "/metrics", auth.Metrics, endpoint{noTenant, scraper.serve}},
		{get, "/api/v1/info", anyScope, plain(tenantInHeader, info.describe)},

		{post, "/api/v1/query", auth.Read, gate.handle(tenantapi.Query)},
		{post, "/api/v1/search", auth.Read, gate.handle(tenantapi.Search)},
		{post, "/api/v1/recall", auth.Read, gate.handle(tenantapi.Recall)},
		{get, "/api/v1/stats", auth.Read, gate.handle(tenantapi.Stats)},
		{get, "/api/v1/documents", auth.Read, gate.handle(tenantapi.ListAll)},
		{post, "/api/v1/documents/list", auth.Read, gate.handle(tenantapi.ListSelected)},
		{post, "/api/v1/documents/fetch", auth.Read, gate.handle(tenantapi.Fetch)},
		{post, "/api/v1/documents/count", auth.Read, gate.handle(tenantapi.Count)},
		{post, "/api/v1/documents/aggregate", auth.Read, gate.handle(tenantapi.Aggregate)},

		{post, "/api/v1/documents", auth.Write, gate.handleWrite(tenantapi.PutOne)},
		{post, "/api/v1/documents/batch", auth.Write, gate.handleWrite(tenantapi.PutBatch)},
		{post, "/api/v1/documents/write", auth.Write, gate.handleWrite(tenantapi.Change)},
		{post, "/api/v1/documents/patch", auth.Write, gate.handleWrite(tenantapi.Patch)},
		{post, "/api/v1/documents/touch", auth.Write, gate.handle(tenantapi.Touch)},
		{post, "/api/v1/documents/delete", auth.Write, gate.handleWrite(tenantapi.DeleteSelected)},
		{del, "/api/v1/documents/{id}", auth.Write, gate.handleWrite(tenantapi.DeleteOne)},
		{post, "/api/v1/index/maintain", auth.Write, gate.handle(tenantapi.Maintain)},

		{get, "/api/v1/runs", auth.Read, gate.handle(tenantapi.ListRuns)},
		{get, "/api/v1/runs/{run}", auth.Read, gate.handle(tenantapi.ShowRun)},
		{post, "/api/v1/revert", anyScope, gate.handleWriteOrDryRun(tenantapi.Revert)},
		{post, "/api/v1/users/forget", anyScope, gate.handleWriteOrDryRun(tenantapi.ForgetUser)},

		{post, wire.MCPPath, anyScope, mcpEndpoint(gate, mcp.NewHandler())},
		{get, "/api/v1/notes", auth.Read, gate.handle(tenantapi.ListNotes)},
		{get, "/api/v1/notes/{note}", auth.Read, gate.handle(tenantapi.FetchNote)},
		{del, "/api/v1/notes/{note}", auth.Write, gate.handleWrite(tenantapi.DeleteNote)},
		{post, "/api/v1/notes/delete", auth.Write, gate.handleWrite(tenantapi.DeleteSelectedNotes)},

		{get, "/api/v1/tenants", auth.Read, withRegistry(readiness, noTenant, listOwnTenants)},
		{get, "/api/v1/export", auth.Read, gate.handleDownload(tenantapi.Export)},
		{post, "/api/v1/import", auth.Write, gate.handle(tenantapi.Import)},
		{get, "/api/v1/replaced", auth.Read, gate.handle(tenantapi.ListReplaced)},
		{post, "/api/v1/replaced/count", auth.Read, gate.handle(tenantapi.CountReplaced)},
		{post, "/api/v1/replaced/delete", auth.Write, gate.handle(tenantapi.DeleteFromReplaced)},
		{post, "/api/v1/replaced/{store}/restore", auth.Write, gate.handle(tenantapi.RestoreReplaced)},
		{del, "/api/v1/replaced/{store}", auth.Write, gate.handle(tenantapi.DiscardReplaced)},

		{post, "/api/v1/admin/keys/reload", auth.Admin, plain(allTenants, reloader.reloadKeys)},
		{post, "/api/v1/admin/tls/reload", auth.Admin, plain(allTenants, reloader.reloadCertificate)},
		{get, "/api/v1/admin/tenants", auth.Admin, withRegistry(readiness, allTenants, listTenants)},
		{get, "/api/v1/admin/usage", auth.Admin, withRegistry(readiness, allTenants, usage)},
		{del, "/api/v1/admin/tenants/{tenant}", auth.Admin, eraseEndpoint(readiness, config.Log)},
	}, unimplementedRoutes...)
}

const (
	noMemoryAPI   = "there is no memory API; use /api/v1/documents and /api/v1/query"
	noStreaming   = "there is no streaming; send batches to POST /api/v1/documents/batch"
	noVectorQuery = "use POST /api/v1/query, which takes query_vector as base64 float32"
	noChunks      = "documents are stored whole; read them with POST /api/v1/documents/fetch"
	noCompaction  = "there is nothing to compact; deleted records are erased in the background"
	noSnapshots   = "there are no snapshots; use GET /api/v1/export and POST /api/v1/import"
)

const memoryAPIPrefix = "/api/v1/memory/"

// memoryAPI is the route of every method and path under memoryAPIPrefix.
var memoryAPI = unimplemented(post, memoryAPIPrefix+"{operation}", noMemoryAPI)

// unimplementedRoutes are WARM's routes that this server does not have. Each answers 501, and says what to use instead.
var unimplementedRoutes = []route{
	memoryAPI,
	unimplemented(post, "/api/v1/documents/stream", noStreaming),
	unimplemented(post, "/api/v1/query/vector", noVectorQuery),
	unimplemented(get, "/api/v1/documents/{id}/chunks/{index}", noChunks),
	unimplemented(get, "/api/v1/compaction", noCompaction),
	unimplemented(post, "/api/v1/compaction", noCompaction),
	unimplemented(get, "/api/v1/snapshots", noSnapshots),
	unimplemented(post, "/api/v1/snapshots", noSnapshots),
	unimplemented(del, "/api/v1/snapshots/{id}", noSnapshots),
	unimplemented(get, "/api/v1/snapshots/{id}/archive", noSnapshots),
	unimplemented(post, "/api/v1/snapshots/{id}/restore", noSnapshots),
	unimplemented(put, "/api/v1/restore", noSnapshots),
}

func unimplemented(method, path, advice string) route {
	refuse := func(caller) (any, error) { return nil, problem.NotImplemented(advice) }
	return route{method, path, anyScope, plain(noTenant, refuse)}
}
