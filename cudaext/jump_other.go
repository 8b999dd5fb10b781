//go:build !(linux && amd64)

package cudaext

// Here every call takes the general way: see jump_linux_amd64.go.
const registerArgs = -1

func jump(uintptr, []uintptr) int32 { return int32(ErrNotSupported) }
