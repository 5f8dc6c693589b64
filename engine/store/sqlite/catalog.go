package sqlite

import (
	"encoding/hex"
	"maps"
	"slices"
	"sync"
)

// catalog knows which tenants have a store, and keeps the one tenantDir of each.
type catalog struct {
	root    tenantsRoot
	disk    *disk
	limits  connectionLimits
	counted sync.Once

	mu sync.Mutex
	// dirs holds the tenants that this process has used. None is ever removed.
	dirs map[string]*tenantDir
}

func newCatalog(root tenantsRoot, disk *disk) *catalog {
	return &catalog{root: root, disk: disk, limits: newConnectionLimits(), dirs: map[string]*tenantDir{}}
}

// dir returns a tenant's tenantDir, whether it has a store or not.
func (c *catalog) dir(tenant string) *tenantDir {
	c.mu.Lock()
	defer c.mu.Unlock()
	dir := c.dirs[tenant]
	if dir == nil {
		dir = &tenantDir{tenant: tenant, state: newStoreState(filesIn(c.root.pathOf(tenant)), c.disk.accountOf(tenant))}
		dir.lastNumber = lastNumberFileOf(c.root, tenant)
		dir.state.limits = c.limits
		c.dirs[tenant] = dir
	}
	return dir
}

// usedDir returns nil for a tenant that this process has not used.
func (c *catalog) usedDir(tenant string) *tenantDir {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.dirs[tenant]
}

func (c *catalog) usedDirs() []*tenantDir {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.dirs))
}

// hasStore adds nothing to dirs, since a key for all tenants can ask about any number of them.
func (c *catalog) hasStore(tenant string) bool {
	if storeExists(c.root.pathOf(tenant)) {
		return true
	}
	// The directory is also missing between the two renames of a swap. Its tenantDir waits for the second.
	dir := c.usedDir(tenant)
	return dir != nil && dir.hasStore()
}

// tenants lists the tenants that have a store, in order.
func (c *catalog) tenants() ([]string, error) {
	names, err := c.root.names()
	var tenants []string
	for _, name := range names {
		if tenant, err := hex.DecodeString(name); err == nil {
			tenants = append(tenants, string(tenant))
		}
	}
	// The listing may have missed a directory that was being swapped.
	for _, dir := range c.usedDirs() {
		tenants = append(tenants, dir.tenant)
	}
	slices.Sort(tenants)
	return slices.DeleteFunc(slices.Compact(tenants), func(tenant string) bool { return !c.hasStore(tenant) }), err
}

// countRecords tells the disk and the cleaner about the closed stores, once. It comes before the first write, which
// must leave room to delete those too. It skips a store that it cannot read, since nothing can be deleted from that.
func (c *catalog) countRecords() {
	c.counted.Do(func() {
		tenants, _ := c.tenants()
		for _, tenant := range tenants {
			_, _ = c.dir(tenant).summarise()
		}
	})
}
