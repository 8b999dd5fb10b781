package cudaext

import (
	"errors"
	"os"
	"slices"
	"sync"
	"unsafe"
)

// Libraries such as NCCL and UCX can register a page only if it was created exportable, and for a
// network card, RDMA-capable. A device may advertise either and then refuse it, as WSL does with RDMA
// at cuMemSetAccess. So the first Create tries each on a page of its own.

// sharingFeature is one such property of a page.
type sharingFeature struct {
	attribute uintptr // that advertises it
	set       func(*memAllocationProp)
}

// Both are Linux's. A Windows handle needs security attributes, which are not ours to choose.
var sharingFeatures = [...]sharingFeature{
	{attributePosixHandles, func(p *memAllocationProp) { p.handleTypes = handleTypePosix }},
	{attributeVirtualRDMA, func(p *memAllocationProp) { p.rdmaCapable = 1 }},
}

// sharing is what is known of them on one device.
type sharing struct {
	mu             sync.Mutex
	decided, works [len(sharingFeatures)]bool
}

// pageProperties returns the properties of a new page, with every feature that is known to work.
func (v *gpuVirtual) pageProperties() (memAllocationProp, error) {
	known := &v.device.sharing
	known.mu.Lock()
	defer known.mu.Unlock()
	properties := v.properties
	for i, feature := range sharingFeatures {
		with := properties
		feature.set(&with)
		if !known.decided[i] {
			var err error
			if known.works[i], known.decided[i], err = v.probe(feature.attribute, with); err != nil {
				return properties, err
			}
		}
		if known.works[i] {
			properties = with
		}
	}
	return properties, nil
}

// probe reports whether pages with these properties work. A failure counts against them only if a
// plain page works and they then fail again, so a device that is full or busy leaves it undecided.
func (v *gpuVirtual) probe(advertisedBy uintptr, properties memAllocationProp) (works, decided bool, err error) {
	if advertised, _ := attribute(v.device.handle, advertisedBy); advertised == 0 || hostOS != "linux" {
		return false, true, nil
	}
	trials := func() (err error) {
		if works, err = v.try(properties); works || err != nil {
			decided = works
			return err
		}
		if decided, err = v.try(v.properties); !decided || err != nil {
			return err
		}
		works, err = v.try(properties)
		return err
	}
	// Relaxed mode spares the graph captures of other threads.
	if graphs, unsupported := v.device.Graphs(); unsupported == nil {
		err = graphs.Relaxed(trials)
	} else {
		err = trials()
	}
	return works, decided && err == nil, err
}

// try reports whether such a page can be made accessible. The error is a sticky fault, or that of giving it back.
func (v *gpuVirtual) try(properties memAllocationProp) (works bool, err error) {
	var undo []func() error
	defer func() {
		for _, f := range slices.Backward(undo) {
			err = errors.Join(err, f())
		}
	}()
	size := v.granularity
	page, refusal := v.create(size, properties)
	if refusal != nil {
		return false, ifSticky(refusal)
	}
	undo = append(undo, func() error { return v.Release(page) })
	p, refusal := v.Reserve(size)
	if refusal != nil {
		return false, ifSticky(refusal)
	}
	undo = append(undo, func() error { return v.Unreserve(p, size) })
	if refusal = v.Map(p, size, page); refusal != nil {
		return false, ifSticky(refusal)
	}
	undo = append(undo, func() error { return v.Unmap(p, size) })
	refusal = v.SetAccess(p, size)
	return refusal == nil, ifSticky(refusal)
}

// ifSticky keeps an error only if it has ruined the context.
func ifSticky(err error) error {
	if result, ok := errors.AsType[Result](err); ok && result.Sticky() {
		return err
	}
	return nil
}

// PageSharing tells the self-test what the driver says of a page.
func (g gpuInner) PageSharing(page Page) (exportable, rdmaCapable bool, err error) {
	var properties memAllocationProp
	err = g.device.call(cuMemGetAllocationPropertiesFromHandle, uintptr(unsafe.Pointer(&properties)), uintptr(page))
	return properties.handleTypes&handleTypePosix != 0, properties.rdmaCapable != 0, err
}

// ExportPage returns a file by which another process can map the page.
func (g gpuInner) ExportPage(page Page) (*os.File, error) {
	var descriptor int32
	err := g.device.call(cuMemExportToShareableHandle, uintptr(unsafe.Pointer(&descriptor)), uintptr(page), handleTypePosix, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(descriptor), "exported page"), nil
}
