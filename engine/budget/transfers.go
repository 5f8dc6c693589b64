package budget

// transferBytes is what an export or an import takes with records of the largest size: a batch or a page of them,
// a frame of the file, and for an import the estimate of its index.
const transferBytes = 4 << 20

// TransferSlots is how many exports and imports may read or write a store at once, on a server with this much memory
// for tenants. They get an eighth as much, out of what the Plan leaves. There are at least two, so that one
// tenant cannot stop another.
func TransferSlots(tenants int64) int { return int(max(2, tenants/8/transferBytes)) }
