package heap

import "syscall"

// hostMemory returns the size of the host's memory.
func hostMemory() int64 {
	var info syscall.Sysinfo_t
	if syscall.Sysinfo(&info) != nil {
		return assumedHostMemory
	}
	return int64(info.Totalram) * int64(info.Unit)
}
