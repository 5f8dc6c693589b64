package wire

import "time"

// VectorIndex describes the search index in WARM's terms. This server has no graph, so it is always current.
type VectorIndex struct {
	Rows               int  `json:"rows"`
	Graph              bool `json:"graph"`
	Current            bool `json:"current"`
	StaleMutations     int  `json:"staleMutations"`
	RebuildRecommended bool `json:"rebuildRecommended"`
}

// IndexState is the reply to index maintenance.
type IndexState struct {
	DocumentIndexTrained bool        `json:"documentIndexTrained"`
	VectorIndex          VectorIndex `json:"vectorIndex"`
}

// Quota bounds a tenant. Zero means no bound.
type Quota struct {
	Records           int64   `json:"records"`
	Bytes             int64   `json:"bytes"`
	RequestsPerSecond float64 `json:"requests_per_second"`
}

// Stats describes a tenant. CapacityBytes is the quota on bytes, under WARM's name.
type Stats struct {
	IndexState
	Tenant        string `json:"tenant"`
	Documents     int    `json:"documents"`
	Vectors       int    `json:"vectors"`
	Notes         int    `json:"notes"`
	UsedBytes     int64  `json:"usedBytes"`
	CapacityBytes int64  `json:"capacityBytes"`
	// HistoryBytes is not part of UsedBytes. History gives way when the records need its room.
	HistoryBytes int64 `json:"history_bytes"`
	Quota        Quota `json:"quota"`
	// WritesRefused is the error that adding one small document would get now, or nil.
	WritesRefused *ProblemSummary `json:"writes_refused"`
}

// Limits bounds one request.
type Limits struct {
	Batch            int   `json:"batch"`
	Page             int   `json:"page"`
	DocumentIDs      int   `json:"document_ids"`
	IDBytes          int   `json:"id_bytes"`
	TextBytes        int   `json:"text_bytes"`
	MetadataBytes    int   `json:"metadata_bytes"`
	BodyBytes        int64 `json:"body_bytes"`
	ItemBytes        int   `json:"item_bytes"`
	RequestBytes     int   `json:"request_bytes"`
	Nesting          int   `json:"nesting"`
	FilterBytes      int   `json:"filter_bytes"`
	FilterConditions int   `json:"filter_conditions"`
	InValues         int   `json:"in_values"`
}

// Info describes the server.
type Info struct {
	InputDim          int    `json:"input_dim"`
	MaxTopK           int    `json:"max_top_k"`
	EmbeddingModel    string `json:"embedding_model"`
	EmbeddingRevision string `json:"embedding_revision"`
	Limits            Limits `json:"limits"`
	// Capabilities is nil if the server is version 0.2.0, which has some all the same. Use Has to ask for one.
	Capabilities []Capability `json:"capabilities,omitzero"`
	// Tenant is the one that the request resolves to, whether or not it has a store.
	Tenant string `json:"tenant"`
	// Scopes lists which of read, write and admin the request's key has for that tenant.
	Scopes []string `json:"scopes"`
	// KeysDigest is the hash of the loaded keys file. Only an admin of all tenants sees it.
	KeysDigest string `json:"keys_digest,omitzero"`
	// Instance is the server's host name, which in a cluster is its pod's. Only an admin of all tenants sees it.
	Instance string `json:"instance,omitzero"`
}

// SchemaTakenPrefix begins the detail of a failed readiness probe if the server's schema has another owner.
const SchemaTakenPrefix = "the schema belongs to "

// Health is the reply to a probe.
type Health struct {
	Status string `json:"status"`
}

// Tenants lists the tenants that have a store, and counts those that are open.
type Tenants struct {
	Tenants []string `json:"tenants"`
	Open    int      `json:"open"`
}

// Usage describes the tenants that have a store.
type Usage struct {
	Tenants map[string]TenantUsage `json:"tenants"`
	// StorageID is random, and fixed when a data directory or a schema is first used. Version 0.2.0 gives none.
	StorageID string `json:"storage_id,omitzero"`
	// Digest changes whenever any tenant's records do. Version 0.2.0 gives none.
	Digest string `json:"digest,omitzero"`
	// Disk is nil if the server cannot see its disk.
	Disk *Disk `json:"disk,omitzero"`
	// IsThrashing means that tenants which are in use keep closing each other for memory on this server.
	IsThrashing bool `json:"thrashing,omitzero"`
}

// Disk is the space on the data directory's file system.
type Disk struct {
	TotalBytes int64 `json:"total_bytes"`
	// AvailableBytes is what writes can still use before they are refused.
	AvailableBytes int64 `json:"available_bytes"`
}

// TenantUsage is what a tenant holds, as its quota counts it.
type TenantUsage struct {
	Records int64 `json:"records"`
	Bytes   int64 `json:"bytes"`
	// Refusal says why the store cannot be served. The counts may then be unknown, and zero.
	Refusal string `json:"refusal,omitzero"`
	// Store is the store's id. It is empty if the store's header cannot be read, and in version 0.2.0.
	Store string `json:"store,omitzero"`
	// WritesRefused is the code with which this server last refused a write for lack of room, such as quota_exceeded.
	// It is empty again once the tenant's records or its quota have changed.
	WritesRefused string `json:"writes_refused,omitzero"`
	// Expired counts the documents that have been erased from the store for being unused, and LastExpiry is when the
	// last were. Both are absent if there are none, and until a server that has just started has looked.
	Expired    int64     `json:"expired,omitzero"`
	LastExpiry time.Time `json:"last_expiry,omitzero"`
}

// KeysReloaded counts the keys in the file.
type KeysReloaded struct {
	Keys int `json:"keys"`
}

// CertificateReloaded is the reply to reloading the certificate.
type CertificateReloaded struct {
	Reloaded bool `json:"reloaded"`
}
