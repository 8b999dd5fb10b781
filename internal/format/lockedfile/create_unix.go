//go:build unix

package lockedfile

import (
	"errors"
	"io"
	"os"
	"syscall"
)

type locked struct{ *os.File }

// Create is os.Create, with a lock until Close.
func Create(path string) (io.WriteCloser, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return nil, err
	}
	if err := claim(file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return locked{file}, nil
}

func claim(file *os.File) error {
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return err // a pipe or a device has no contents to lose
	}
	// Any other failure is that of a file system without locks, which can still be written.
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		return &os.PathError{Op: "open", Path: file.Name(), Err: ErrBusy}
	}
	return file.Truncate(0)
}

func (l locked) Close() error {
	_ = syscall.Flock(int(l.Fd()), syscall.LOCK_UN) // or a forked child would keep the lock
	return l.File.Close()
}
