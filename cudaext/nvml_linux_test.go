//go:build amd64 || arm64

package cudaext

import (
	"path/filepath"
	"testing"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/cualloc/cualloc/internal/mockcuda"
	"github.com/cualloc/cualloc/internal/testenv"
)

// PlayContainer decides, until the test ends, whether the process is in a PID namespace.
func PlayContainer(t *testing.T, inside bool) {
	before := inPIDNamespace
	inPIDNamespace = func() bool { return inside }
	t.Cleanup(func() { inPIDNamespace = before })
}

func TestNVMLConstantsAndLayoutsMatchTheHeader(t *testing.T) {
	mock := mockcuda.LoadNVML(t)
	var info nvmlProcessInfo
	for expression, ours := range map[string]uintptr{
		"NVML_SUCCESS":                                  nvmlSuccess,
		"NVML_ERROR_NOT_SUPPORTED":                      uintptr(errNVMLNotSupported),
		"NVML_ERROR_NO_PERMISSION":                      uintptr(errNVMLNoPermission),
		"NVML_ERROR_NOT_FOUND":                          uintptr(errNVMLNotFound),
		"NVML_ERROR_INSUFFICIENT_SIZE":                  uintptr(errNVMLInsufficientSize),
		"NVML_ERROR_DRIVER_NOT_LOADED":                  uintptr(errNVMLDriverNotLoaded),
		"NVML_ERROR_FUNCTION_NOT_FOUND":                 uintptr(errNVMLFunctionNotFound),
		"NVML_ERROR_GPU_IS_LOST":                        uintptr(errNVMLGPUIsLost),
		"NVML_ERROR_OPERATING_SYSTEM":                   uintptr(errNVMLOperatingSystem),
		"NVML_ERROR_LIB_RM_VERSION_MISMATCH":            uintptr(errNVMLVersionMismatch),
		"-NVML_VALUE_NOT_AVAILABLE":                     1,
		"sizeof(nvmlReturn_t)":                          unsafe.Sizeof(errNVMLNotFound),
		"sizeof(nvmlDevice_t)":                          unsafe.Sizeof(nvmlDevice(0)),
		"sizeof(nvmlProcessInfo_t)":                     unsafe.Sizeof(info),
		"sizeof(nvmlProcessInfo_v2_t)":                  unsafe.Sizeof(info),
		"offsetof(nvmlProcessInfo_v2_t, pid)":           unsafe.Offsetof(info.pid),
		"offsetof(nvmlProcessInfo_v2_t, usedGpuMemory)": unsafe.Offsetof(info.bytes),
	} {
		if theirs := mock.Constant(expression); theirs != int64(ours) {
			t.Errorf("%s is %d in C and %d in Go", expression, theirs, ours)
		}
	}
}

func TestEveryNVMLSymbolIsInNVIDIAsStub(t *testing.T) {
	toolkit, err := mockcuda.NVMLToolkit()
	if err != nil {
		testenv.Missing(t, "%v", err)
	}
	if !testenv.InChild(t) {
		return
	}
	library, err := purego.Dlopen(filepath.Join(toolkit, "lib/stubs/libnvidia-ml.so"), purego.RTLD_NOW)
	if err != nil {
		testenv.Missing(t, "needs NVML's stub: %v", err)
	}
	n := bindNVML(library)
	for _, f := range []nvmlFunction{n.start, n.deviceByUUID, n.computeProcesses, n.mpsProcesses, n.graphicsProcesses, n.nameOfProcess} {
		if f.addr == 0 {
			t.Errorf("the stub has no %s", f.name)
		}
	}
}
