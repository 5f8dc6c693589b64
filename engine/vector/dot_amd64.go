//go:build !purego

package vector

import "golang.org/x/sys/cpu"

func dotBlocks(a, b []float32) float32 {
	if cpu.X86.HasAVX2 {
		return dotBlocksAVX2(a, b)
	}
	return dotBlocksGo(a, b)
}

//go:noescape
func dotBlocksAVX2(a, b []float32) float32
