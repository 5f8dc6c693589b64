// Package budget accounts for the server's memory.
//
// A Plan divides it between open tenants, requests and replies. A Tracker accounts for the tenants' part.
// Each of the other two is a Pool, in which every tenant has an Account and every request a Reservation.
package budget

// Plan is a division of memory. What it leaves is for the program itself and for garbage.
type Plan struct {
	// Tenants is for the indexes of open tenants.
	Tenants int64
	// Requests is for bodies being decoded and committed, and Replies for records being sent.
	Requests, Replies int64
	// Connections is how many may be open. Their buffers come out of the room for garbage.
	Connections int
	// HeaderBytes bounds the headers of a request.
	HeaderBytes int
	// Heap is the limit for Go's collector. Stores is for SQLite's connections, which allocate outside it.
	// They leave a sixteenth for what the kernel charges the process, and for a collector that is late.
	Heap, Stores int64
}

// Divide plans for a process that may use limit bytes.
func Divide(limit int64) Plan {
	const program, least, perConnection, leastConnections = 24 << 20, 16 << 20, 96 << 10, 96
	usable := max(limit-program, least)
	plan := Plan{
		Tenants: usable / 2, Requests: usable / 8, Replies: usable / 8, Heap: usable / 16 * 13, Stores: usable / 8,
		Connections: int(usable / 8 / perConnection), HeaderBytes: 32 << 10, // nginx lets as much through by default
	}
	// A small server gives its connections more than their share, and so keeps each of them smaller.
	if plan.Connections < leastConnections {
		plan.Connections, plan.HeaderBytes = leastConnections, 16<<10
	}
	return plan
}
