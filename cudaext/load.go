package cudaext

import (
	"errors"
	"fmt"
	"sync"
	"unsafe"
)

// The reasons why [Open] and [Adopt] find no GPU to use. Test with errors.Is.
var (
	ErrNoDriver   = errors.New("no NVIDIA driver")
	ErrStubDriver = errors.New("the CUDA toolkit's stub library was loaded instead of the driver")
	ErrOldDriver  = errors.New("the NVIDIA driver is too old")
	ErrNoDevice   = errors.New("no such CUDA device")
)

// minDriverVersion is the first with every required symbol.
const minDriverVersion = 11040

var driver struct {
	sync.Mutex
	version int // 0 until loaded
}

// loadDriver loads and initialises the driver, and returns its version. Only
// success is remembered. The library is never unloaded: it has threads of its own.
func loadDriver() (int, error) {
	driver.Lock()
	defer driver.Unlock()
	if driver.version != 0 {
		return driver.version, nil
	}
	library, err := openLibrary(libraryName)
	if err != nil {
		return 0, fmt.Errorf("%w: loading %s: %w", ErrNoDriver, libraryName, err)
	}
	for _, s := range symbols {
		s.addr = findSymbol(library, s.name)
	}
	findFlagCalls(library)
	// The version comes first because it explains missing symbols.
	version, err := driverVersion()
	if err != nil {
		return 0, err
	}
	for _, s := range symbols {
		if s.addr == 0 && !s.optional {
			return 0, fmt.Errorf("%w: %s has no %s", ErrOldDriver, libraryName, s.name)
		}
	}
	if err := cuInit.call(0); err != nil {
		return 0, explainStartFailure(err)
	}
	driver.version = version
	return version, nil
}

func driverVersion() (int, error) {
	if cuDriverGetVersion.addr == 0 {
		return 0, fmt.Errorf("%w: %s has no %s", ErrNoDriver, libraryName, cuDriverGetVersion.name)
	}
	var version int32
	if err := cuDriverGetVersion.call(uintptr(unsafe.Pointer(&version))); err != nil {
		return 0, explainStartFailure(err)
	}
	if version < minDriverVersion {
		return 0, fmt.Errorf("%w: it supports CUDA %s, and %s or later is needed",
			ErrOldDriver, formatVersion(version), formatVersion(minDriverVersion))
	}
	return int(version), nil
}

func formatVersion(v int32) string { return fmt.Sprintf("%d.%d", v/1000, v%1000/10) }

func explainStartFailure(err error) error {
	switch {
	case errors.Is(err, errStubLibrary):
		return fmt.Errorf("%w; take the stubs directory out of LD_LIBRARY_PATH: %w", ErrStubDriver, err)
	case errors.Is(err, errNoDevice):
		return fmt.Errorf("%w: the driver sees no GPU; check CUDA_VISIBLE_DEVICES and, in a container, its access to the GPU: %w",
			ErrNoDevice, err)
	case errors.Is(err, errDriverMismatch):
		return fmt.Errorf("%s and the kernel driver are of different versions; after an upgrade, reboot: %w", libraryName, err)
	}
	return fmt.Errorf("starting the NVIDIA driver: %w", err)
}
