package allocator_test

import (
	"github.com/cualloc/cualloc/allocator"
)

// The actions of TestEverythingAtOnce on streams that a library owns.

// useForeignStream has a stream come, work and die without Retire. Its handle goes to whoever
// next creates a stream.
func (w *worker) useForeignStream() bool {
	s := w.foreign()
	defer w.destroy(s)
	alloc := []func(int64, allocator.Stream) (allocator.Buffer, error){w.Alloc, w.pools[0].Alloc, w.pools[1].Alloc}[w.random.IntN(3)]
	buf, err := alloc(w.anySize(), s)
	if !w.ok(err) {
		return false
	}
	h := w.written(buf, s)
	if w.random.IntN(4) == 0 && w.handOver(&h, legacy) { // it outlives its stream
		w.held = append(w.held, h)
		return true
	}
	w.verify(h)
	if len(w.held) > 0 { // its use is noted even if the driver fails, so it must go before the stream
		w.handOver(&w.held[0], s)
		w.release(0)
	}
	return w.ok(h.Free())
}
