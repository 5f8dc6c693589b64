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
	// Heap is the limit for Go's collector. Stores is for SQLite's connections, which allocate outside it.
	// They leave a sixteenth for what the kernel charges the process, and for a collector that is late.
	Heap, Stores int64
}

// Divide plans for a process that may use limit bytes.
func Divide(limit int64) Plan {
	const program, least, perConnection = 24 << 20, 16 << 20, 96 << 10
	usable := max(limit-program, least)
	return Plan{
		Tenants: usable / 2, Requests: usable / 8, Replies: usable / 8,
		Connections: int(max(usable/8/perConnection, 128)), Heap: usable / 16 * 13, Stores: usable / 8,
	}
}
