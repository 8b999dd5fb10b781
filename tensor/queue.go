package tensor

import (
	"errors"
	"runtime"

	"github.com/cualloc/cualloc/internal/bridge"
)

// queue runs launch, which queues work on the memory of operands. They may have nil entries.
// It checks them last thing, since allocating the result can put a pool to sleep.
func (e *engine) queue(operands []*Tensor, launch func() error) error {
	defer runtime.KeepAlive(operands)
	for _, t := range operands {
		if t == nil {
			continue
		}
		if err := t.Err(); err != nil {
			return err
		}
	}
	capture, err := e.noteCapture(operands...)
	if err != nil {
		return err
	}
	err = launch()
	for _, t := range operands {
		if t != nil && t.storage.borrowed != nil {
			err = errors.Join(err, t.storage.borrowed.noteUse(capture, nil))
		}
	}
	return err
}

// overwrite runs write, which changes t in place. For a view of the caller's buffer, the write
// takes its place among the work of that buffer's own stream.
func (t *Tensor) overwrite(write func() error) error {
	s := t.storage
	s.version++
	if !s.isView() {
		return write()
	}
	if err := bridge.OrderBefore(s.buffer, t.engine.stream); err != nil {
		return err
	}
	err := write()
	return errors.Join(err, bridge.OrderAfter(s.buffer, t.engine.stream))
}
