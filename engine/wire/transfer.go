package wire

import "time"

// TenantList names the tenants that have a store, among those that a key reaches.
type TenantList struct {
	Tenants []string `json:"tenants"`
	// Digest is that of Usage. Only a key for all tenants sees it.
	Digest string `json:"digest,omitzero"`
}

// Imported describes the store that a tenant has after an import, or after one is undone.
type Imported struct {
	Store   string `json:"store"`
	Records int64  `json:"records"`
	Bytes   int64  `json:"bytes"`
	// Replaced is nil if the tenant held nothing.
	Replaced *ReplacedStore `json:"replaced,omitzero"`
}

// Merged is the reply to an import that merges. Store, Records and Bytes describe the tenant after it.
type Merged struct {
	Store   string `json:"store"`
	Records int64  `json:"records"`
	Bytes   int64  `json:"bytes"`
	Added   int64  `json:"added"`
	// Skipped counts the file's records whose id the tenant already had.
	Skipped int64 `json:"skipped"`
}

// ReplacedStore is a store that a tenant had, and can have back until ExpiresAt.
type ReplacedStore struct {
	Store      string    `json:"store"`
	Records    int64     `json:"records"`
	Bytes      int64     `json:"bytes"`
	ReplacedAt time.Time `json:"replaced_at"`
	ExpiresAt  time.Time `json:"expires_at"`
}

// ReplacedStores lists them, newest first.
type ReplacedStores struct {
	Replaced []ReplacedStore `json:"replaced"`
}

// ReplacedCount counts the selected documents in a tenant's replaced stores, each id once.
type ReplacedCount struct {
	Count int `json:"count"`
	// History counts the selected earlier states of documents, in those stores and in the tenant's own.
	History int64 `json:"history,omitzero"`
	// Unreadable names the replaced stores that are damaged or of a newer format. They may hold more.
	Unreadable []string `json:"unreadable,omitempty"`
}
