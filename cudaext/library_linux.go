//go:build amd64 || arm64

package cudaext

import (
	"runtime"
	"syscall"

	"github.com/ebitengine/purego"
)

const (
	libraryName     = "libcuda.so.1"
	nvmlLibraryName = "libnvidia-ml.so.1"
)

func openLibrary(name string) (uintptr, error) {
	// dlerror is per thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_LOCAL)
}

func findSymbol(library uintptr, name string) uintptr {
	addr, err := purego.Dlsym(library, name)
	if err != nil {
		return 0
	}
	return addr
}

func callC(addr uintptr, args []uintptr) uintptr {
	r, _, _ := purego.SyscallN(addr, args...)
	return r
}

func threadID() int { return syscall.Gettid() }
