//go:build amd64 || arm64

package mockcuda

import "testing"

// NVML steers the loaded mock of NVML. Its state belongs to the process and has
// no lock, so change it only while nothing calls the library.
type NVML struct{ loaded }

// ProcessKind says which of NVML's lists a process is in.
type ProcessKind uintptr

// The lists, as in csrc/nvml/mock.h.
const (
	Compute ProcessKind = iota
	Graphics
	MPS
)

// LoadNVML makes the mock, less the source files named in omit, this process's
// libnvidia-ml.so.1 for good. It has no devices, now and after the test.
func LoadNVML(t testing.TB, omit ...string) *NVML {
	t.Helper()
	n := &NVML{nvmlLibrary.load(t, omit)}
	t.Cleanup(func() { n.call("mockReset") })
	return n
}

// AddDevice adds a device without processes.
func (n *NVML) AddDevice(uuid string) { n.call("mockAddDevice", uintptr(cString(uuid))) }

// AddProcess adds an entry to a list of a device, and the device if it is new.
// Bytes of -1 are not available, and neither is an empty name.
func (n *NVML) AddProcess(uuid string, kind ProcessKind, pid int, bytes int64, name string) {
	n.call("mockAddProcess", uintptr(cString(uuid)), uintptr(kind), uintptr(pid), uintptr(bytes), uintptr(cString(name)))
}

// Grow starts compute processes just before each of the next so many listings,
// until there are excess more than the caller has room for.
func (n *NVML) Grow(excess, times int) { n.call("mockGrow", uintptr(excess), uintptr(times)) }

// Fail makes the calls whose symbols start with prefix return result, in place
// of any earlier failure. A result of 0 ends it.
func (n *NVML) Fail(prefix string, result int32) {
	n.call("mockFail", uintptr(cString(prefix)), uintptr(result))
}

// Starts returns how often the process has initialised the library.
func (n *NVML) Starts() int64 { return n.call("mockStarts") }

// Constant returns the value of a C expression listed in csrc/nvml/abi.c, or -1.
func (n *NVML) Constant(expression string) int64 {
	return n.call("mockConstant", uintptr(cString(expression)))
}
