package cudaext

import "unsafe"

// A free on a created stream makes a driver call, so that call's cost is most of the free's.
// purego passes 32 integers and 8 floats each time, which takes twice as long as the crossing
// into C itself. Calls whose arguments all go in registers need none of that.
const registerArgs = 6

type jumpArgs struct {
	fn   uintptr
	args [registerArgs]uintptr
}

// jumpAddress is that of the assembly, a C function that takes a *jumpArgs.
var jumpAddress uintptr

// The runtime keeps cgocall linkable, for purego among others (go.dev/issue/67401).
//
//go:linkname cgocall runtime.cgocall
//go:noescape
func cgocall(fn uintptr, arg unsafe.Pointer) int32

// jump calls a C function that returns an int, with at most registerArgs arguments.
func jump(fn uintptr, args []uintptr) int32 {
	j := jumpArgs{fn: fn}
	copy(j.args[:], args)
	return cgocall(jumpAddress, unsafe.Pointer(&j))
}
