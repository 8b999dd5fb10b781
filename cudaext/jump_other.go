//go:build !(linux && amd64)

package cudaext

// Here every call takes the general way: see jump_linux_amd64.go.
const registerArgs = -1

func jump(uintptr, []uintptr) Result { return ErrNotSupported }

func (s *symbol) result4(a, b, c, d uintptr) Result { return s.result(a, b, c, d, 0, 0) }

func jumpInContext(_ Context, fn *symbol, _ []uintptr) (*symbol, Result) { return fn, ErrNotSupported }
