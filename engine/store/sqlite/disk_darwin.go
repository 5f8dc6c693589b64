package sqlite

import "syscall"

// blockBytes is the unit of the volume's counts.
func blockBytes(volume *syscall.Statfs_t) int64 { return int64(volume.Bsize) }
