//go:build !linux

package postgres

import "syscall"

// limitUnacknowledged does nothing: as in libpq, tcp_user_timeout has an effect only on Linux.
func limitUnacknowledged(int) func(network, address string, socket syscall.RawConn) error { return nil }
