//go:build !linux

package enginetest

import "syscall"

// EndWithParent does nothing outside Linux, so there a test binary that crashes leaves its servers running.
func EndWithParent(*syscall.SysProcAttr, syscall.Signal) {}
