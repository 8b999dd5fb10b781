//go:build amd64 || arm64

package cudaext

import "errors"

// flag is something that a thread of the driver can raise without running Go code: here a POSIX
// semaphore in C's heap.
type flag uintptr

const semaphoreBytes = 128 // sem_t has 32 in glibc, and at most 128 in musl

var libc struct{ calloc, free, semInit, semPost, semTryWait uintptr }

// findFlagCalls looks in the libraries that the driver's depends on.
func findFlagCalls(library uintptr) {
	libc.calloc, libc.free = findSymbol(library, "calloc"), findSymbol(library, "free")
	libc.semInit, libc.semPost = findSymbol(library, "sem_init"), findSymbol(library, "sem_post")
	libc.semTryWait = findSymbol(library, "sem_trywait")
}

// newFlag also returns the C function that raises the flag that it is given.
func newFlag() (f flag, raise uintptr, err error) {
	if min(libc.calloc, libc.free, libc.semInit, libc.semPost, libc.semTryWait) == 0 {
		return 0, 0, errors.New("the driver's C library has no semaphores")
	}
	f = flag(callC(libc.calloc, []uintptr{1, semaphoreBytes}))
	if f == 0 {
		return 0, 0, errors.New("the host has no memory for a semaphore")
	}
	callC(libc.semInit, []uintptr{uintptr(f), 0, 0}) // it cannot fail with these arguments
	return f, libc.semPost, nil
}

// raised is true only once.
func (f flag) raised() bool {
	fr := frames.Get().(*frame)
	defer frames.Put(fr)
	fr.args[0] = uintptr(f)
	return int32(callC(libc.semTryWait, fr.args[:1])) == 0
}

func (f flag) free() { callC(libc.free, []uintptr{uintptr(f)}) }
