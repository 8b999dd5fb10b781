//go:build amd64 || arm64

package cudaext

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/cualloc/cualloc/internal/mockcuda"
	"github.com/cualloc/cualloc/internal/testenv"
)

// ToolkitFile returns the path of one of NVIDIA's files.
func ToolkitFile(t *testing.T, name string) string {
	t.Helper()
	toolkit, err := mockcuda.Toolkit()
	path := filepath.Join(toolkit, name)
	if err == nil {
		_, err = os.Stat(path)
	}
	if err != nil {
		testenv.Missing(t, "needs the CUDA toolkit: %v", err)
	}
	return path
}

func TestConstantsAndLayoutsMatchTheHeader(t *testing.T) {
	mock := mockcuda.Load(t)
	var (
		location memLocation
		access   memAccessDesc
		prop     memAllocationProp
	)
	for expression, ours := range map[string]uintptr{
		"CU_STREAM_NON_BLOCKING":                                  streamNonBlocking,
		"CU_EVENT_DISABLE_TIMING":                                 eventDisableTiming,
		"CU_DEVICE_ATTRIBUTE_INTEGRATED":                          attributeIntegrated,
		"CU_DEVICE_ATTRIBUTE_TCC_DRIVER":                          attributeTCCDriver,
		"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR":            attributeComputeMajor,
		"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR":            attributeComputeMinor,
		"CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED": attributeVirtualMemory,
		"CU_MEM_ALLOCATION_TYPE_PINNED":                           allocationTypePinned,
		"CU_MEM_LOCATION_TYPE_DEVICE":                             locationTypeDevice,
		"CU_MEM_ACCESS_FLAGS_PROT_READWRITE":                      accessReadWrite,
		"CU_MEM_ALLOC_GRANULARITY_MINIMUM":                        granularityMinimum,
		"CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED":              attributeMemoryPools,
		"CU_MEMHOSTALLOC_DEVICEMAP":                               hostAllocDeviceMap,
		"CU_MEMHOSTALLOC_PORTABLE":                                hostAllocPortable,
		"CU_STREAM_CAPTURE_MODE_GLOBAL":                           captureModeGlobal,
		"CU_STREAM_CAPTURE_MODE_THREAD_LOCAL":                     captureModeThread,
		"CU_STREAM_CAPTURE_MODE_RELAXED":                          captureModeRelaxed,
		"CU_STREAM_CAPTURE_STATUS_NONE":                           captureStatusNone,
		"CU_STREAM_CAPTURE_STATUS_ACTIVE":                         captureStatusActive,
		"CU_STREAM_SET_CAPTURE_DEPENDENCIES":                      captureSetDependencies,
		"CU_USER_OBJECT_NO_DESTRUCTOR_SYNC":                       userObjectNoDestructorSync,
		"sizeof(CUstreamCaptureMode)":                             unsafe.Sizeof(int32(0)),
		"sizeof(CUstreamCaptureStatus)":                           unsafe.Sizeof(int32(0)),
		"(long)CU_STREAM_LEGACY":                                  uintptr(LegacyStream),
		"(long)CU_STREAM_PER_THREAD":                              uintptr(PerThreadStream),
		"CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS":                      ipcLazyPeerAccess,
		"sizeof(CUipcMemHandle)":                                  ipcHandleSize,
		"sizeof(CUresult)":                                        unsafe.Sizeof(Result(0)),
		"sizeof(CUdevice)":                                        unsafe.Sizeof(deviceHandle(0)),
		"sizeof(CUdeviceptr)":                                     unsafe.Sizeof(Ptr(0)),
		"sizeof(CUmemGenericAllocationHandle)":                    unsafe.Sizeof(Page(0)),
		"sizeof(CUmemLocation)":                                   unsafe.Sizeof(location),
		"offsetof(CUmemLocation, type)":                           unsafe.Offsetof(location.kind),
		"offsetof(CUmemLocation, id)":                             unsafe.Offsetof(location.id),
		"sizeof(CUmemAccessDesc)":                                 unsafe.Sizeof(access),
		"offsetof(CUmemAccessDesc, location)":                     unsafe.Offsetof(access.location),
		"offsetof(CUmemAccessDesc, flags)":                        unsafe.Offsetof(access.flags),
		"sizeof(CUmemAllocationProp)":                             unsafe.Sizeof(prop),
		"offsetof(CUmemAllocationProp, type)":                     unsafe.Offsetof(prop.kind),
		"offsetof(CUmemAllocationProp, location)":                 unsafe.Offsetof(prop.location),

		"CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED": attributePosixHandles,
		"CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED":     attributeVirtualRDMA,
		"CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR":                        handleTypePosix,
		"offsetof(CUmemAllocationProp, requestedHandleTypes)":             unsafe.Offsetof(prop.handleTypes),
		"offsetof(CUmemAllocationProp, allocFlags.gpuDirectRDMACapable)":  unsafe.Offsetof(prop.rdmaCapable),
	} {
		if theirs := mock.Constant(expression); theirs != int64(ours) {
			t.Errorf("%s is %d in C and %d in Go", expression, theirs, ours)
		}
	}
}

func TestResultsMatchTheHeader(t *testing.T) {
	header, err := os.ReadFile(ToolkitFile(t, "include/cuda.h"))
	if err != nil {
		t.Fatal(err)
	}
	_, enum, _ := strings.Cut(string(header), "typedef enum cudaError_enum")
	enum, _, _ = strings.Cut(enum, "} CUresult;")
	enum = strings.Join(strings.Fields(strings.ReplaceAll(enum, " * ", " ")), " ")
	fatal := regexp.MustCompile(`terminated|cannot be used`)
	byName := map[string]Result{}
	for _, m := range regexp.MustCompile(`/\*\*(.*?)\*/ CUDA_ERROR_(\w+) = (\d+)`).FindAllStringSubmatch(enum, -1) {
		comment, name := m[1], m[2]
		code, _ := strconv.Atoi(m[3])
		result := Result(code)
		byName[name] = result
		if ours, ok := resultNames[result]; !ok {
			continue // a header newer than the table
		} else if ours != name {
			t.Errorf("result %d is %s in cuda.h and %s here", code, name, ours)
		}
		if want := fatal.MatchString(comment) || strings.HasSuffix(name, "_UNCORRECTABLE"); result.Sticky() != want {
			t.Errorf("%v: Sticky is %v, and cuda.h says:%s", result, !want, comment)
		}
	}
	for name, ours := range map[string]Result{
		"INVALID_VALUE": ErrInvalidValue, "OUT_OF_MEMORY": ErrOutOfMemory, "INVALID_CONTEXT": ErrInvalidContext,
		"INVALID_HANDLE": ErrInvalidHandle, "ILLEGAL_ADDRESS": ErrIllegalAddress, "NOT_SUPPORTED": ErrNotSupported,
		"UNKNOWN": ErrUnknown, "STUB_LIBRARY": errStubLibrary, "NO_DEVICE": errNoDevice, "NOT_READY": ErrNotReady,
		"SYSTEM_DRIVER_MISMATCH": errDriverMismatch, "PEER_ACCESS_UNSUPPORTED": errPeerUnsupported,
		"PEER_ACCESS_ALREADY_ENABLED": errPeerAlreadyEnabled, "TOO_MANY_PEERS": errTooManyPeers,
		"STREAM_CAPTURE_UNSUPPORTED": errCaptureUnsupported,
	} {
		if byName[name] != ours {
			t.Errorf("%s is %d in cuda.h and %d here", name, byName[name], ours)
		}
	}
}

func requireEverySymbol(t *testing.T, path string) {
	t.Helper()
	library, err := purego.Dlopen(path, purego.RTLD_NOW)
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range symbols {
		if findSymbol(library, s.name) == 0 {
			t.Errorf("%s has no %s", path, s.name)
		}
	}
}

// The mock exports only the version of each function that cuda.h selects.
func TestEverySymbolIsTheCurrentVersion(t *testing.T) {
	requireEverySymbol(t, filepath.Join(mockcuda.Dir(t), mockcuda.LibraryName))
}

func TestEverySymbolIsInNVIDIAsStub(t *testing.T) {
	stub := ToolkitFile(t, "lib/stubs/libcuda.so")
	if testenv.InChild(t) {
		requireEverySymbol(t, stub)
	}
}

// RealDriverDir returns the folder of the libcuda that .ci/install fetches.
func RealDriverDir(t *testing.T) string {
	t.Helper()
	cache, _ := os.UserCacheDir()
	dir := cmp.Or(os.Getenv("CUALLOC_DRIVER"), filepath.Join(cache, "cualloc/driver/cuda-compat"))
	if _, err := os.Stat(filepath.Join(dir, libraryName)); err != nil {
		testenv.Missing(t, "needs NVIDIA's driver library; run .ci/install or set CUALLOC_DRIVER: %v", err)
	}
	return dir
}

func TestEverySymbolIsInNVIDIAsDriver(t *testing.T) {
	dir := RealDriverDir(t)
	if testenv.InChild(t) {
		requireEverySymbol(t, filepath.Join(dir, libraryName))
	}
}
