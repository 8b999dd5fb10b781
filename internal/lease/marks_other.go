//go:build !linux && !windows

package lease

// Where there is no CUDA, the importer is a simulated one in this process, whose counts say it all.

type board struct{}

func (board) set(mark) error   { return nil }
func (board) unset(mark) error { return nil }
func (board) close()           {}

func lastOfRun(m mark) (mark, error) {
	own.Lock()
	defer own.Unlock()
	if own.counts[m] == 0 {
		return 0, nil
	}
	return m, nil
}
