package allocator_test

import "github.com/cualloc/cualloc/internal/bridge"

// handOff keeps a buffer past its scope, as a DLPack export does, and rewrites it on another
// stream, as a checked pinned copy or a tensor view does. Only the allocator orders the streams.
func (w *worker) handOff() bool {
	scope, own, other := w.Scope("hand-off"), w.anyStream(), w.anyStream()
	buf, err := scope.Alloc(w.anySize(), own)
	if !w.ok(err) {
		w.ok(scope.Close())
		return false
	}
	h := w.written(buf, own)
	must(w.t, bridge.Keep(buf))
	w.ok(scope.Close())
	equal(w.t, "live after its scope", buf.Live(), true)
	defer func() {
		w.verify(h)
		w.ok(buf.Free())
	}()
	if !w.ok(bridge.OrderBefore(buf, other)) {
		return false
	}
	h.last = other
	w.verify(h)
	w.write(&h, other)
	if !w.ok(bridge.OrderAfter(buf, other)) {
		return false
	}
	h.last = own
	return own != other
}
