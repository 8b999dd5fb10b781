package cudaext

import (
	"fmt"
	"unsafe"

	"github.com/cualloc/cualloc/internal/seal"
)

// gpuVirtual is the VirtualMemory of a gpu. The driver only reads its fields.
type gpuVirtual struct {
	seal.Seal
	device      *gpu
	granularity int64
	properties  memAllocationProp // of a plain page
	access      memAccessDesc
}

func (d *gpu) VirtualMemory() (VirtualMemory, error) {
	if err := needSymbols("virtual memory", cuMemGetAllocationGranularity, cuMemAddressReserve,
		cuMemAddressFree, cuMemCreate, cuMemRelease, cuMemMap, cuMemSetAccess, cuMemUnmap); err != nil {
		return nil, err
	}
	if err := d.needAttribute("virtual memory", attributeVirtualMemory); err != nil {
		return nil, err
	}
	location := d.location()
	v := &gpuVirtual{
		device:     d,
		properties: memAllocationProp{kind: allocationTypePinned, location: location},
		access:     memAccessDesc{location: location, flags: accessReadWrite},
	}
	err := d.call(cuMemGetAllocationGranularity,
		uintptr(unsafe.Pointer(&v.granularity)), uintptr(unsafe.Pointer(&v.properties)), granularityMinimum)
	if err != nil {
		return nil, err
	}
	return v, nil
}

func (d *gpu) location() memLocation { return memLocation{kind: locationTypeDevice, id: d.handle} }

// needAttribute fails if the device says that it lacks a capability.
func (d *gpu) needAttribute(capability string, attribute uintptr) error {
	var supported int32
	if err := d.call(cuDeviceGetAttribute, uintptr(unsafe.Pointer(&supported)), attribute, uintptr(d.handle)); err != nil {
		return err
	}
	if supported == 0 {
		return fmt.Errorf("%s does not support %s: %w", d.info.Name, capability, ErrNotSupported)
	}
	return nil
}

// needSymbols names the first optional function of a capability that the driver lacks.
func needSymbols(capability string, needed ...*symbol) error {
	for _, s := range needed {
		if s.addr == 0 {
			return fmt.Errorf("%s needs %s, which this driver lacks: %w", capability, s.name, ErrNotSupported)
		}
	}
	return nil
}

func (v *gpuVirtual) Granularity() int64 { return v.granularity }

// checkPages is stricter than the driver, which reserves by the host's page size.
func (v *gpuVirtual) checkPages(fn *symbol, size int64) error {
	if size <= 0 || size%v.granularity != 0 {
		return fmt.Errorf("%s: size %d is not a positive multiple of %d: %w", fn.name, size, v.granularity, ErrInvalidValue)
	}
	return nil
}

func (v *gpuVirtual) Reserve(size int64) (Ptr, error) {
	if err := v.checkPages(cuMemAddressReserve, size); err != nil {
		return 0, err
	}
	var p Ptr
	err := v.device.call(cuMemAddressReserve, uintptr(unsafe.Pointer(&p)), uintptr(size), uintptr(v.granularity), 0, 0)
	if err != nil {
		return 0, err
	}
	return p, nil
}

func (v *gpuVirtual) Unreserve(p Ptr, size int64) error {
	if err := v.checkPages(cuMemAddressFree, size); err != nil {
		return err
	}
	return v.device.run(cuMemAddressFree, uintptr(p), uintptr(size))
}

func (v *gpuVirtual) Create(size int64) (Page, error) {
	if err := v.checkPages(cuMemCreate, size); err != nil {
		return 0, err
	}
	properties, err := v.pageProperties()
	if err != nil {
		return 0, err
	}
	return v.create(size, properties)
}

func (v *gpuVirtual) create(size int64, properties memAllocationProp) (Page, error) {
	var page Page
	err := v.device.call(cuMemCreate, uintptr(unsafe.Pointer(&page)), uintptr(size), uintptr(unsafe.Pointer(&properties)), 0)
	if err != nil {
		return 0, err
	}
	return page, nil
}

func (v *gpuVirtual) Release(page Page) error { return v.device.run(cuMemRelease, uintptr(page)) }

func (v *gpuVirtual) Map(p Ptr, size int64, page Page) error {
	if err := v.checkPages(cuMemMap, size); err != nil {
		return err
	}
	return v.device.run(cuMemMap, uintptr(p), uintptr(size), 0, uintptr(page), 0)
}

func (v *gpuVirtual) SetAccess(p Ptr, size int64) error { return v.setAccess(p, size, &v.access) }

func (v *gpuVirtual) setAccess(p Ptr, size int64, access *memAccessDesc) error {
	if err := v.checkPages(cuMemSetAccess, size); err != nil {
		return err
	}
	return v.device.call(cuMemSetAccess, uintptr(p), uintptr(size), uintptr(unsafe.Pointer(access)), 1)
}

func (v *gpuVirtual) Unmap(p Ptr, size int64) error {
	if err := v.checkPages(cuMemUnmap, size); err != nil {
		return err
	}
	return v.device.run(cuMemUnmap, uintptr(p), uintptr(size))
}
