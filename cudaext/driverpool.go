package cudaext

import (
	"fmt"
	"math"
	"unsafe"
)

// gpuInner is what a gpu keeps in its seal, out of users' reach. Its methods
// serve internal/tool/driverpool.
type gpuInner struct{ device *gpu }

func (g gpuInner) CheckPool() error {
	if err := needSymbols("the driver's memory pool", cuMemAllocAsync, cuMemFreeAsync); err != nil {
		return err
	}
	return g.device.needAttribute("memory pools", attributeMemoryPools)
}

func (g gpuInner) AllocAsync(size int64, s Stream) (Ptr, error) {
	if size <= 0 {
		return 0, fmt.Errorf("%s: size %d is not positive: %w", cuMemAllocAsync.name, size, ErrInvalidValue)
	}
	var p Ptr
	if err := g.device.call(cuMemAllocAsync, uintptr(unsafe.Pointer(&p)), uintptr(size), uintptr(s)); err != nil {
		return 0, err
	}
	return p, nil
}

func (g gpuInner) FreeAsync(p Ptr, s Stream) error {
	return g.device.run(cuMemFreeAsync, uintptr(p), uintptr(s))
}

func (g gpuInner) KeepIdle() error {
	threshold := uint64(math.MaxUint64)
	return g.poolAttribute(cuMemPoolSetAttribute, poolReleaseThreshold, &threshold)
}

func (g gpuInner) PeakReserved() (int64, error) {
	var peak uint64
	err := g.poolAttribute(cuMemPoolGetAttribute, poolReservedHigh, &peak)
	return int64(peak), err
}

func (g gpuInner) poolAttribute(access *symbol, attribute uintptr, value *uint64) error {
	if err := needSymbols("the driver's memory pool", cuDeviceGetMemPool, access); err != nil {
		return err
	}
	var pool uintptr
	if err := g.device.call(cuDeviceGetMemPool, uintptr(unsafe.Pointer(&pool)), uintptr(g.device.handle)); err != nil {
		return err
	}
	return g.device.call(access, pool, attribute, uintptr(unsafe.Pointer(value)))
}
