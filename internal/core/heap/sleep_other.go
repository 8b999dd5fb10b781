//go:build !linux

package heap

func hostMemory() int64 { return assumedHostMemory }
