//go:build !((linux || windows) && (amd64 || arm64))

package cudaext

type flag uintptr

func findFlagCalls(uintptr) {}

func newFlag() (flag, uintptr, error) { return 0, 0, ErrNotSupported }

func (flag) raised() bool { return false }

func (flag) free() {}
