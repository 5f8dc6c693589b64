//go:build !amd64 || purego

package vector

func dotBlocks(a, b []float32) float32 { return dotBlocksGo(a, b) }
