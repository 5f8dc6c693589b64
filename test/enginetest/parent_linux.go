package enginetest

import "syscall"

// EndWithParent has the kernel send a process this signal if the test binary ends first, as after a panic or timeout.
func EndWithParent(process *syscall.SysProcAttr, signal syscall.Signal) { process.Pdeathsig = signal }
