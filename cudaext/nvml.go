package cudaext

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"structs"
	"sync"
	"unsafe"
)

// nvmlError is an nvmlReturn_t. Its numbers mean other things than a Result's.
type nvmlError int32

const nvmlSuccess = 0

const (
	errNVMLNotSupported     nvmlError = 3
	errNVMLNoPermission     nvmlError = 4
	errNVMLNotFound         nvmlError = 6
	errNVMLInsufficientSize nvmlError = 7
	errNVMLDriverNotLoaded  nvmlError = 9
	errNVMLFunctionNotFound nvmlError = 13
	errNVMLGPUIsLost        nvmlError = 15
	errNVMLOperatingSystem  nvmlError = 17
	errNVMLVersionMismatch  nvmlError = 18
)

var nvmlMeanings = map[nvmlError]string{
	errNVMLNotSupported:     "not supported on this device",
	errNVMLNoPermission:     "permission denied",
	errNVMLNotFound:         "not found",
	errNVMLDriverNotLoaded:  "the driver is not loaded",
	errNVMLFunctionNotFound: "this version lacks the function",
	errNVMLGPUIsLost:        "the GPU is no longer reachable",
	errNVMLOperatingSystem:  "blocked by the operating system or a cgroup",
	errNVMLVersionMismatch:  "the library and the kernel driver are of different versions",
}

func (r nvmlError) Error() string {
	if meaning, ok := nvmlMeanings[r]; ok {
		return fmt.Sprintf("%s (NVML error %d)", meaning, int32(r))
	}
	return fmt.Sprintf("NVML error %d", int32(r))
}

func (r nvmlError) Unwrap() error {
	switch r {
	case errNVMLNotSupported, errNVMLDriverNotLoaded, errNVMLFunctionNotFound:
		return errors.ErrUnsupported
	case errNVMLNoPermission, errNVMLOperatingSystem:
		return fs.ErrPermission
	}
	return nil
}

// nvmlDevice is an nvmlDevice_t.
type nvmlDevice uintptr

// nvmlProcessInfo is an nvmlProcessInfo_v2_t.
type nvmlProcessInfo struct {
	_     structs.HostLayout
	pid   uint32
	bytes int64     // unsigned in C, with all bits set for "not available"
	_     [2]uint32 // MIG instance IDs
}

// nvmlFunction is one function of NVML.
type nvmlFunction struct {
	name string
	addr uintptr // 0 if the library lacks it
}

//go:uintptrescapes
func (f nvmlFunction) call(args ...uintptr) error {
	r := errNVMLFunctionNotFound
	if f.addr != 0 {
		r = nvmlError(int32(callC(f.addr, args)))
	}
	if r == nvmlSuccess {
		return nil
	}
	return fmt.Errorf("%s: %w", f.name, r)
}

// nvml is the management library that comes with the driver. Its calls need no
// context and are safe on any thread.
type nvml struct {
	start, deviceByUUID, computeProcesses, mpsProcesses, graphicsProcesses, nameOfProcess nvmlFunction
}

func bindNVML(library uintptr) *nvml {
	find := func(name string, suffixes ...string) nvmlFunction {
		for _, suffix := range suffixes {
			if addr := findSymbol(library, name+suffix); addr != 0 {
				return nvmlFunction{name + suffix, addr}
			}
		}
		return nvmlFunction{name: name + suffixes[0]}
	}
	// nvml.h gives _v2 and _v3 the same entries, but the _v3 of early R535 drivers
	// writes longer ones (github.com/XuehaiPan/nvitop/pull/79). So _v2 comes first.
	return &nvml{
		start:             find("nvmlInit", "_v2"),
		deviceByUUID:      find("nvmlDeviceGetHandleByUUID", ""),
		computeProcesses:  find("nvmlDeviceGetComputeRunningProcesses", "_v2", "_v3"),
		mpsProcesses:      find("nvmlDeviceGetMPSComputeRunningProcesses", "_v2", "_v3"),
		graphicsProcesses: find("nvmlDeviceGetGraphicsRunningProcesses", "_v2", "_v3"),
		nameOfProcess:     find("nvmlSystemGetProcessName", ""),
	}
}

var management struct {
	sync.Mutex
	library *nvml // nil until loaded
}

// loadNVML loads and initialises NVML. Only success is remembered. It is never
// shut down, since starting it is slow.
func loadNVML() (*nvml, error) {
	management.Lock()
	defer management.Unlock()
	if management.library != nil {
		return management.library, nil
	}
	library, err := openLibrary(nvmlLibraryName)
	if err != nil {
		return nil, fmt.Errorf("NVML is missing: loading %s: %w (%w)", nvmlLibraryName, err, errors.ErrUnsupported)
	}
	n := bindNVML(library)
	if err := n.start.call(); err != nil {
		return nil, err
	}
	management.library = n
	return n, nil
}

// device goes by UUID because NVML's ordinals are not CUDA's.
func (n *nvml) device(uuid string) (device nvmlDevice, err error) {
	// CUDA gives only the digits, and NVML has another prefix for a MIG instance.
	for _, prefix := range []string{"GPU-", "MIG-"} {
		text := []byte(prefix + strings.TrimPrefix(uuid, "GPU-") + "\x00")
		err = n.deviceByUUID.call(uintptr(unsafe.Pointer(&text[0])), uintptr(unsafe.Pointer(&device)))
		if !errors.Is(err, errNVMLNotFound) {
			return device, err
		}
	}
	return 0, fmt.Errorf("NVML does not list %s: %w", uuid, err)
}

const (
	spareProcesses = 32 // room for those that start between two calls
	maxProcesses   = 1 << 16
	maxListings    = 8
)

// processes calls one of the functions that list processes.
func (device nvmlDevice) processes(list nvmlFunction) ([]nvmlProcessInfo, error) {
	room := uint32(spareProcesses)
	for range maxListings {
		// Twice the room, so that a driver with longer entries stays inside it.
		infos, count := make([]nvmlProcessInfo, 2*room), room
		err := list.call(uintptr(device), uintptr(unsafe.Pointer(&count)), uintptr(unsafe.Pointer(&infos[0])))
		switch {
		case err != nil && !errors.Is(err, errNVMLInsufficientSize):
			return nil, err
		case err == nil && count <= room:
			return infos[:count], nil
		case count > maxProcesses:
			return nil, fmt.Errorf("%s reports %d processes, and the limit is %d", list.name, count, maxProcesses)
		}
		room = max(count+spareProcesses, 2*room)
	}
	return nil, fmt.Errorf("%s: the list outgrew its room %d times in a row", list.name, maxListings)
}

// processName returns the program of a process in this PID namespace, or "".
func (n *nvml) processName(pid int) string {
	var name [4096]byte
	if n.nameOfProcess.call(uintptr(pid), uintptr(unsafe.Pointer(&name)), uintptr(len(name))) != nil {
		return ""
	}
	text, _, _ := bytes.Cut(name[:], []byte{0})
	return string(text)
}
