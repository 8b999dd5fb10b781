package lease

import (
	"errors"
	"fmt"
	"syscall"
	"unsafe"
)

// A mark is a named event, which exists for as long as some process has a handle of it.

var (
	kernel32    = syscall.NewLazyDLL("kernel32.dll")
	createEvent = kernel32.NewProc("CreateEventW")
	openEvent   = kernel32.NewProc("OpenEventW")
)

func (m mark) name() *uint16 {
	name, _ := syscall.UTF16PtrFromString(fmt.Sprintf(`Global\cualloc-lease-%x`, int64(m))) // it has no null
	return name
}

type board map[mark]syscall.Handle

func (b *board) set(m mark) error {
	handle, _, err := createEvent.Call(0, 0, 0, uintptr(unsafe.Pointer(m.name())))
	if handle == 0 {
		return fmt.Errorf("creating a named event: %w", err)
	}
	if *b == nil {
		*b = board{}
	}
	(*b)[m] = syscall.Handle(handle)
	return nil
}

func (b *board) unset(m mark) error {
	if err := syscall.CloseHandle((*b)[m]); err != nil {
		return fmt.Errorf("closing a named event: %w", err)
	}
	delete(*b, m)
	return nil
}

func (b *board) close() { *b = nil }

func lastOfRun(m mark) (mark, error) {
	handle, _, err := openEvent.Call(syscall.SYNCHRONIZE, 0, uintptr(unsafe.Pointer(m.name())))
	switch {
	case handle != 0:
		return m, syscall.CloseHandle(syscall.Handle(handle))
	case errors.Is(err, syscall.ERROR_FILE_NOT_FOUND):
		return 0, nil
	}
	return 0, fmt.Errorf("opening a named event: %w", err)
}
