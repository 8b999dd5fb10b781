package cudaext

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"unsafe"

	"github.com/cualloc/cualloc/internal/seal"
)

// HostMemory is page-locked memory of the host, which a device can copy to and
// from while the host goes on.
type HostMemory interface {
	seal.Sealed

	// Alloc is cuMemHostAlloc, portable: every device may copy with it. The
	// memory is not cleared, must hold no Go pointers, and lives until it is
	// freed or the context is destroyed.
	Alloc(size int64) ([]byte, error)
	// Free waits for all work in the context, and then frees the memory that
	// starts at b. It does not wait for the copies of other devices.
	Free(b []byte) error
	// CopyToDevice queues a copy on s, which reads src when it runs. src must
	// lie within one result of Alloc.
	CopyToDevice(dst Ptr, src []byte, s Stream) error
	// CopyToHost queues a copy on s, which writes dst when it runs. dst must
	// lie within one result of Alloc.
	CopyToHost(dst []byte, src Ptr, s Stream) error

	// AllocMapped is cuMemHostAlloc, portable and mapped. It returns the address at which
	// kernels and copies reach the memory, over the bus. The memory is not cleared. Where
	// the driver cannot, the error wraps [errors.ErrUnsupported].
	AllocMapped(size int64) (Ptr, error)
	// FreeMapped waits for all work in the context, and then frees what AllocMapped returned.
	FreeMapped(p Ptr) error
}

// gpuHost is the HostMemory of a gpu.
type gpuHost struct {
	seal.Seal
	device *gpu
}

func (d *gpu) HostMemory() (HostMemory, error) {
	if err := needSymbols("pinned host memory", cuMemHostAlloc, cuMemFreeHost); err != nil {
		return nil, err
	}
	return gpuHost{device: d}, nil
}

func (h gpuHost) Alloc(size int64) ([]byte, error) {
	if size <= 0 {
		return nil, fmt.Errorf("%s: size %d is not positive: %w", cuMemHostAlloc.name, size, ErrInvalidValue)
	}
	var start *byte
	if err := h.device.call(cuMemHostAlloc, uintptr(unsafe.Pointer(&start)), uintptr(size), hostAllocPortable); err != nil {
		return nil, err
	}
	b := unsafe.Slice(start, size)
	pinnedBlocks.add(rangeOf(b))
	return b, nil
}

func (h gpuHost) Free(b []byte) error {
	block, ok := pinnedBlocks.take(rangeOf(b).start)
	if !ok {
		return fmt.Errorf("%s: the slice is not the start of live memory from HostMemory.Alloc: %w", cuMemFreeHost.name, ErrInvalidValue)
	}
	err := h.device.Synchronize()
	if err == nil {
		err = h.device.run(cuMemFreeHost, block.start)
	}
	if err != nil {
		pinnedBlocks.add(block)
	}
	return err
}

func (h gpuHost) CopyToDevice(dst Ptr, src []byte, s Stream) error {
	host := rangeOf(src)
	return h.copy(cuMemcpyHtoDAsync, uintptr(dst), host.start, host, s)
}

func (h gpuHost) CopyToHost(dst []byte, src Ptr, s Stream) error {
	host := rangeOf(dst)
	return h.copy(cuMemcpyDtoHAsync, host.start, uintptr(src), host, s)
}

// copy refuses Go memory, which could move or die before the copy runs.
func (h gpuHost) copy(fn *symbol, dst, src uintptr, host hostRange, s Stream) error {
	f, err := h.device.enter()
	if err != nil {
		return err
	}
	defer h.device.leave(f)
	size := host.end - host.start
	if size == 0 {
		return nil
	}
	if !pinnedBlocks.holds(host) {
		return fmt.Errorf("%s: the %d bytes on the host are not within live memory from HostMemory.Alloc: %w", fn.name, size, ErrInvalidValue)
	}
	return fn.run(dst, src, size, uintptr(s))
}

type hostRange struct{ start, end uintptr }

func rangeOf(b []byte) hostRange {
	start := uintptr(unsafe.Pointer(unsafe.SliceData(b)))
	return hostRange{start, start + uintptr(len(b))}
}

// pinnedBlocks belongs to the process, as portable memory does.
var pinnedBlocks hostRanges

type hostRanges struct {
	mu     sync.RWMutex
	sorted []hostRange // disjoint
}

// from returns the index of the first range that ends after address.
func (h *hostRanges) from(address uintptr) int {
	i, _ := slices.BinarySearchFunc(h.sorted, address, func(r hostRange, address uintptr) int {
		return cmp.Compare(r.end-1, address)
	})
	return i
}

// add replaces the ranges that r overlaps: they went with a destroyed context.
func (h *hostRanges) add(r hostRange) {
	h.mu.Lock()
	defer h.mu.Unlock()
	first := h.from(r.start)
	last := first
	for last < len(h.sorted) && h.sorted[last].start < r.end {
		last++
	}
	h.sorted = slices.Replace(h.sorted, first, last, r)
}

func (h *hostRanges) take(start uintptr) (hostRange, bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	i := h.from(start)
	if i == len(h.sorted) || h.sorted[i].start != start {
		return hostRange{}, false
	}
	r := h.sorted[i]
	h.sorted = slices.Delete(h.sorted, i, i+1)
	return r, true
}

func (h *hostRanges) holds(r hostRange) bool {
	h.mu.RLock()
	defer h.mu.RUnlock()
	i := h.from(r.start)
	return i < len(h.sorted) && h.sorted[i].start <= r.start && r.end <= h.sorted[i].end
}
