package replay

import "time"

// What the driver's calls cost on an H100 with driver 580: the self-test's medians at
// 2 MiB, as docs/benchmarks.md gives them.
const (
	mallocCost    = 34 * time.Microsecond
	freeCost      = 30 * time.Microsecond
	createCost    = 9400 * time.Nanosecond
	mapCost       = 1400 * time.Nanosecond
	setAccessCost = 22 * time.Microsecond
	unmapCost     = 15 * time.Microsecond
	releaseCost   = 10 * time.Microsecond
)

// HostWaits counts the calls in which the host waits for the device. cuMemFree is one.
func (c Calls) HostWaits() int64 { return c.Synchronize + c.Free }

// ModelledTime estimates the host's time in these calls. It is not a measurement,
// and must be labelled as modelled wherever it is shown. Waits count as nothing,
// since their length depends on kernels that a trace does not record. Events are left
// out too. With pages, the calls of the probe at start-up are included.
func (c Calls) ModelledTime() time.Duration {
	// One call sets access to many handles but costs for each, so it goes by mappings.
	return time.Duration(c.Malloc)*mallocCost + time.Duration(c.Free)*freeCost +
		time.Duration(c.Create)*createCost + time.Duration(c.Release)*releaseCost +
		time.Duration(c.Map)*(mapCost+setAccessCost) + time.Duration(c.Unmap)*unmapCost
}
