// Package driverpool reaches the driver's own caching allocator,
// cuMemAllocAsync, so that it can be timed beside ours. It is not part of the
// seam because nothing else may depend on it.
package driverpool

import (
	"fmt"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/seal"
)

// Pool is a device's current memory pool. By default the driver takes back its
// idle memory at every wait for a stream, an event or the context.
type Pool interface {
	// AllocAsync returns memory that later work on s may use.
	AllocAsync(size int64, s cudaext.Stream) (cudaext.Ptr, error)
	// FreeAsync frees p after the work queued on s.
	FreeAsync(p cudaext.Ptr, s cudaext.Stream) error
	// KeepIdle stops the driver from taking idle memory back, for the rest of the process.
	KeepIdle() error
	// PeakReserved returns the most bytes that the pool has held.
	PeakReserved() (int64, error)
}

// Of returns the pool of dev, or an error that says why there is none and wraps
// errors.ErrUnsupported.
func Of(dev cudaext.Device) (Pool, error) {
	pool, ok := seal.Inner(dev).(interface {
		Pool
		CheckPool() error
	})
	if !ok {
		return nil, fmt.Errorf("cuMemAllocAsync needs a driver: %w", cudaext.ErrNotSupported)
	}
	if err := pool.CheckPool(); err != nil {
		return nil, err
	}
	return pool, nil
}
