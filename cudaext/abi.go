package cudaext

import "structs"

// Constants and structures of cuda.h. The tests compare each with the header.

const (
	streamNonBlocking  = 1
	eventDisableTiming = 2

	attributeIntegrated   = 18
	attributeTCCDriver    = 35
	attributeComputeMajor = 75
	attributeComputeMinor = 76

	attributeVirtualMemory = 102
	allocationTypePinned   = 1
	locationTypeDevice     = 1
	accessReadWrite        = 3
	granularityMinimum     = 0
	attributePosixHandles  = 103
	attributeVirtualRDMA   = 110
	handleTypePosix        = 1

	attributeMemoryPools = 115
	poolReleaseThreshold = 4
	poolReservedHigh     = 6
	hostAllocPortable    = 1
	hostAllocDeviceMap   = 2

	captureModeGlobal          = 0
	captureModeThread          = 1
	captureModeRelaxed         = 2
	captureStatusNone          = 0
	captureStatusActive        = 1
	captureSetDependencies     = 1
	userObjectNoDestructorSync = 1

	ipcHandleSize     = 64
	ipcLazyPeerAccess = 1
)

// deviceHandle is a CUdevice, which need not equal the ordinal.
type deviceHandle int32

// memLocation is a CUmemLocation.
type memLocation struct {
	_    structs.HostLayout
	kind int32
	id   deviceHandle
}

// memAccessDesc is a CUmemAccessDesc.
type memAccessDesc struct {
	_        structs.HostLayout
	location memLocation
	flags    int32
}

// memAllocationProp is a CUmemAllocationProp.
type memAllocationProp struct {
	_           structs.HostLayout
	kind        int32
	handleTypes int32
	location    memLocation
	_           uintptr // win32HandleMetaData
	_           uint8   // allocFlags.compressionType
	rdmaCapable uint8
	_           [6]byte // the rest of allocFlags
}
