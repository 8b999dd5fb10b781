//go:build amd64 || arm64

package cudaext

import (
	"syscall"

	"golang.org/x/sys/windows"
)

const (
	libraryName     = "nvcuda.dll"
	nvmlLibraryName = "nvml.dll"
)

func openLibrary(name string) (uintptr, error) {
	// The driver installs it in System32; a copy in the working directory is not to be trusted.
	library, err := windows.LoadLibraryEx(name, 0, windows.LOAD_LIBRARY_SEARCH_SYSTEM32)
	return uintptr(library), err
}

func findSymbol(library uintptr, name string) uintptr {
	addr, err := windows.GetProcAddress(windows.Handle(library), name)
	if err != nil {
		return 0
	}
	return addr
}

func callC(addr uintptr, args []uintptr) uintptr {
	r, _, _ := syscall.SyscallN(addr, args...)
	return r
}

func threadID() int { return int(windows.GetCurrentThreadId()) }
