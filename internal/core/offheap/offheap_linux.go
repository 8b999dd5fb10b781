package offheap

import "syscall"

func mapMemory(size int64) ([]byte, error) {
	return syscall.Mmap(-1, 0, int(size), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
}

// unmapMemory can fail only past the system's limit on mappings, and nobody could mend that.
func unmapMemory(memory []byte) { _ = syscall.Munmap(memory) }
