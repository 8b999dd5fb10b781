//go:build !((linux || windows) && (amd64 || arm64))

package cudaext

import (
	"fmt"
	"runtime"
)

const (
	libraryName     = "libcuda"
	nvmlLibraryName = "libnvidia-ml"
)

func openLibrary(string) (uintptr, error) {
	return 0, fmt.Errorf("CUDA is not supported on %s/%s", runtime.GOOS, runtime.GOARCH)
}

func findSymbol(uintptr, string) uintptr { return 0 }

func callC(uintptr, []uintptr) uintptr { return uintptr(ErrNotSupported) }

func threadID() int { return 0 }
