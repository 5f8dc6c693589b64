package sqlite

import "syscall"

// blockBytes is the unit of the volume's counts. On Linux, Bsize is only the best size for a transfer.
func blockBytes(volume *syscall.Statfs_t) int64 { return volume.Frsize }
