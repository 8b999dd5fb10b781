package lease

import (
	"fmt"
	"os"
	"syscall"
)

// A mark is a read lock on one byte of this directory, of the kind that belongs to an open file.
// That takes no right to write, and one descriptor for any number. The driver keeps its own
// state of shared memory here, so containers that share buffers have the directory in common.
const directory = "/dev/shm"

// F_OFD_GETLK and F_OFD_SETLK, which package syscall lacks.
const getLock, setLock = 36, 37

type board struct{ file *os.File }

func (b *board) set(m mark) (err error) {
	if b.file == nil {
		b.file, err = os.Open(directory)
	}
	if err == nil {
		_, err = lock(b.file, setLock, syscall.F_RDLCK, m)
	}
	return err
}

func (b *board) unset(m mark) error {
	_, err := lock(b.file, setLock, syscall.F_UNLCK, m)
	return err
}

func (b *board) close() {
	_ = b.file.Close() // nothing was written
	b.file = nil
}

func lastOfRun(m mark) (mark, error) {
	file, err := os.Open(directory) // anew, since an open file does not see its own locks
	if err != nil {
		return 0, err
	}
	defer func() { _ = file.Close() }()
	found, err := lock(file, getLock, syscall.F_WRLCK, m)
	if err != nil || found.Type == syscall.F_UNLCK {
		return 0, err
	}
	return max(m, mark(found.Start+found.Len-1)), nil
}

func lock(file *os.File, command int, kind int16, m mark) (syscall.Flock_t, error) {
	l := syscall.Flock_t{Type: kind, Start: int64(m), Len: 1}
	if err := syscall.FcntlFlock(file.Fd(), command, &l); err != nil {
		return l, fmt.Errorf("a lock on %s: %w", directory, err)
	}
	return l, nil
}
