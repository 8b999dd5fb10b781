//go:build amd64 || arm64

package cudaext

import "golang.org/x/sys/windows"

// flag is something that a thread of the driver can raise without running Go code: here an event.
type flag windows.Handle

var setEvent = windows.NewLazySystemDLL("kernel32.dll").NewProc("SetEvent")

func findFlagCalls(uintptr) {}

// newFlag also returns the C function that raises the flag that it is given.
func newFlag() (f flag, raise uintptr, err error) {
	if err := setEvent.Find(); err != nil {
		return 0, 0, err
	}
	event, err := windows.CreateEvent(nil, 0, 0, nil)
	return flag(event), setEvent.Addr(), err
}

// raised is true only once.
func (f flag) raised() bool {
	state, err := windows.WaitForSingleObject(windows.Handle(f), 0)
	return err == nil && state == windows.WAIT_OBJECT_0
}

func (f flag) free() { _ = windows.CloseHandle(windows.Handle(f)) }
