package lease

import "sync"

// mark is above 0. Each system has a type board that keeps this process's, and a function
//
//	lastOfRun(m mark) (mark, error)
//
// which looks at those of all processes. Its result is 0 if m is not set. Otherwise it is m, or a
// later mark up to which all are set.
type mark int64

// own is this process's marks. The system does not count how often each was set.
var own = struct {
	sync.Mutex
	counts map[mark]int
	board  board // open while there are any
}{counts: map[mark]int{}}

func set(m mark) error {
	own.Lock()
	defer own.Unlock()
	defer closeIfUnused()
	if own.counts[m] == 0 {
		if err := own.board.set(m); err != nil {
			return err
		}
	}
	own.counts[m]++
	return nil
}

func unset(m mark) error {
	own.Lock()
	defer own.Unlock()
	defer closeIfUnused()
	if own.counts[m] > 1 {
		own.counts[m]--
		return nil
	}
	if err := own.board.unset(m); err != nil {
		return err
	}
	delete(own.counts, m)
	return nil
}

func closeIfUnused() {
	if len(own.counts) == 0 {
		own.board.close()
	}
}
