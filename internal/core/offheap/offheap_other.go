//go:build !linux

package offheap

func mapMemory(size int64) ([]byte, error) { return make([]byte, size), nil }

func unmapMemory([]byte) {}
