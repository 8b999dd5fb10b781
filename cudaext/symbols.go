package cudaext

// symbol is one function of the driver library.
type symbol struct {
	name     string
	optional bool
	addr     uintptr // 0 if the library lacks it; set before any device exists
}

// symbols lists everything that loadDriver looks up.
var symbols []*symbol

// required declares a function without which no device opens.
func required(name string) *symbol {
	s := &symbol{name: name}
	symbols = append(symbols, s)
	return s
}

// optional declares a function that a driver may lack. Calling it then gives
// ErrNotSupported.
func optional(name string) *symbol {
	s := required(name)
	s.optional = true
	return s
}

// The names are those that cuda.h's macros expand to. The suffix matters: plain
// cuMemAlloc is exported too, and takes 32-bit sizes.
var (
	cuInit             = required("cuInit")
	cuDriverGetVersion = required("cuDriverGetVersion")

	cuDeviceGet          = required("cuDeviceGet")
	cuDeviceGetCount     = required("cuDeviceGetCount")
	cuDeviceGetName      = required("cuDeviceGetName")
	cuDeviceGetUUID      = required("cuDeviceGetUuid_v2")
	cuDeviceGetAttribute = required("cuDeviceGetAttribute")
	cuDeviceTotalMem     = required("cuDeviceTotalMem_v2")

	cuDevicePrimaryCtxRetain  = required("cuDevicePrimaryCtxRetain")
	cuDevicePrimaryCtxRelease = required("cuDevicePrimaryCtxRelease_v2")
	cuCtxGetCurrent           = required("cuCtxGetCurrent")
	cuCtxGetDevice            = required("cuCtxGetDevice")
	cuCtxPushCurrent          = required("cuCtxPushCurrent_v2")
	cuCtxPopCurrent           = required("cuCtxPopCurrent_v2")
	cuCtxSynchronize          = required("cuCtxSynchronize")

	cuMemGetInfo      = required("cuMemGetInfo_v2")
	cuMemAlloc        = required("cuMemAlloc_v2")
	cuMemFree         = required("cuMemFree_v2")
	cuMemcpyHtoDAsync = required("cuMemcpyHtoDAsync_v2")
	cuMemcpyDtoHAsync = required("cuMemcpyDtoHAsync_v2")
	cuMemcpyDtoDAsync = required("cuMemcpyDtoDAsync_v2")
	cuMemsetD8Async   = required("cuMemsetD8Async")

	cuStreamCreate      = required("cuStreamCreate")
	cuStreamDestroy     = required("cuStreamDestroy_v2")
	cuStreamSynchronize = required("cuStreamSynchronize")
	cuStreamWaitEvent   = required("cuStreamWaitEvent")

	cuEventCreate      = required("cuEventCreate")
	cuEventDestroy     = required("cuEventDestroy_v2")
	cuEventRecord      = required("cuEventRecord")
	cuEventQuery       = required("cuEventQuery")
	cuEventSynchronize = required("cuEventSynchronize")

	cuMemGetAllocationGranularity = optional("cuMemGetAllocationGranularity")
	cuMemAddressReserve           = optional("cuMemAddressReserve")
	cuMemAddressFree              = optional("cuMemAddressFree")
	cuMemCreate                   = optional("cuMemCreate")
	cuMemRelease                  = optional("cuMemRelease")
	cuMemMap                      = optional("cuMemMap")
	cuMemSetAccess                = optional("cuMemSetAccess")
	cuMemUnmap                    = optional("cuMemUnmap")

	cuMemGetAllocationPropertiesFromHandle = optional("cuMemGetAllocationPropertiesFromHandle")
	cuMemExportToShareableHandle           = optional("cuMemExportToShareableHandle")

	cuModuleLoadData    = optional("cuModuleLoadData")
	cuModuleUnload      = optional("cuModuleUnload")
	cuModuleGetFunction = optional("cuModuleGetFunction")
	cuLaunchKernel      = optional("cuLaunchKernel")

	cuStreamBeginCapture              = optional("cuStreamBeginCapture_v2")
	cuStreamEndCapture                = optional("cuStreamEndCapture")
	cuStreamIsCapturing               = optional("cuStreamIsCapturing")
	cuThreadExchangeStreamCaptureMode = optional("cuThreadExchangeStreamCaptureMode")
	cuGraphInstantiate                = optional("cuGraphInstantiateWithFlags")
	cuGraphDestroy                    = optional("cuGraphDestroy")
	cuGraphLaunch                     = optional("cuGraphLaunch")
	cuGraphExecDestroy                = optional("cuGraphExecDestroy")

	cuStreamGetCaptureInfo            = optional("cuStreamGetCaptureInfo_v2")
	cuStreamUpdateCaptureDependencies = optional("cuStreamUpdateCaptureDependencies")
	cuUserObjectCreate                = optional("cuUserObjectCreate")
	cuUserObjectRelease               = optional("cuUserObjectRelease")
	cuGraphRetainUserObject           = optional("cuGraphRetainUserObject")

	cuMemHostAlloc = optional("cuMemHostAlloc")
	cuMemFreeHost  = optional("cuMemFreeHost")

	cuMemHostGetDevicePointer = optional("cuMemHostGetDevicePointer_v2")

	cuDeviceCanAccessPeer = optional("cuDeviceCanAccessPeer")
	cuCtxEnablePeerAccess = optional("cuCtxEnablePeerAccess")

	cuStreamGetID          = optional("cuStreamGetId")
	cuStreamGetCtx         = optional("cuStreamGetCtx")
	cuStreamGetCtxOrParent = optional("cuStreamGetCtx_v2")

	cuIpcGetMemHandle   = optional("cuIpcGetMemHandle")
	cuIpcOpenMemHandle  = optional("cuIpcOpenMemHandle_v2")
	cuIpcCloseMemHandle = optional("cuIpcCloseMemHandle")

	cuMemAllocAsync = optional("cuMemAllocAsync")
	cuMemFreeAsync  = optional("cuMemFreeAsync")

	cuDeviceGetMemPool    = optional("cuDeviceGetMemPool")
	cuMemPoolGetAttribute = optional("cuMemPoolGetAttribute")
	cuMemPoolSetAttribute = optional("cuMemPoolSetAttribute")
)
