//go:build !linux

package fair

func yieldThread() {}
