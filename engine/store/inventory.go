package store

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
)

// Inventory describes a back end's storage, and the store of each tenant that has one.
type Inventory struct {
	StorageID string
	// Stores are in order of tenant.
	Stores []Summary
}

// Summary is what a store's header says. If that cannot be read, only Tenant and Refusal are set.
type Summary struct {
	Tenant  string
	ID      string
	Version Version
	Usage
	// Refusal is set if the header is enough for Open to refuse the store.
	Refusal error
}

// Digest changes whenever any tenant's records do. It includes their usage, because storage that has gone back in time
// gives a version again.
func (i Inventory) Digest() string {
	hash := sha256.New()
	for _, s := range i.Stores {
		fmt.Fprintf(hash, "%q %q %d %d %d\n", s.Tenant, s.ID, s.Version, s.Records, s.Bytes)
	}
	return hex.EncodeToString(hash.Sum(nil)[:16])
}

// Disk is the space on a back end's file system.
type Disk struct {
	TotalBytes int64
	// AvailableBytes is what the writes of every tenant can use before they are refused.
	// A tenant that holds less than the largest has more.
	AvailableBytes int64
}
