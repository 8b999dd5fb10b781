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

type contextArgs struct {
	jumpArgs
	context        Context
	get, push, pop uintptr
	failed         uintptr // get or push, if fn was not called
}

// The addresses of the assembly: C functions that take a *jumpArgs and a *contextArgs.
var jumpAddress, inContextAddress uintptr

// The runtime keeps cgocall linkable, for purego among others (go.dev/issue/67401).
//
//go:linkname cgocall runtime.cgocall
//go:noescape
func cgocall(fn uintptr, arg unsafe.Pointer) int32

// jump calls a C function that returns an int, with at most registerArgs arguments.
func jump(fn uintptr, args []uintptr) Result {
	j := jumpArgs{fn: fn}
	copy(j.args[:], args)
	return Result(cgocall(jumpAddress, unsafe.Pointer(&j)))
}

// result4 is result for a function that the driver has, and whose further arguments are all 0.
func (s *symbol) result4(a, b, c, d uintptr) Result {
	var j jumpArgs // filled in place, since a copy would stall on these stores
	j.fn, j.args[0], j.args[1], j.args[2], j.args[3] = s.addr, a, b, c, d
	return Result(cgocall(jumpAddress, unsafe.Pointer(&j)))
}

// jumpInContext makes the driver calls of enter, fn and leave in one crossing, during which the
// thread cannot change. It returns the function whose result it gives.
func jumpInContext(context Context, fn *symbol, args []uintptr) (*symbol, Result) {
	var j contextArgs
	j.fn, j.context, j.get, j.push, j.pop = fn.addr, context, cuCtxGetCurrent.addr, cuCtxPushCurrent.addr, cuCtxPopCurrent.addr
	copy(j.args[:], args)
	r := Result(cgocall(inContextAddress, unsafe.Pointer(&j)))
	switch j.failed {
	case j.get:
		return cuCtxGetCurrent, r
	case j.push:
		return cuCtxPushCurrent, r
	}
	return fn, r
}
