package fair

import "golang.org/x/sys/unix"

// yieldThread lets a thread that the kernel has woken on this core run now, and not after the next tick.
func yieldThread() { _, _ = unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }
