package allocator

// OnPressure registers a callback for when an allocation of size bytes, after
// rounding, is about to fail: the place to drop caches of one's own. The allocation
// is tried again afterwards, and the callbacks are repeated for as long as they free
// memory. The size is 0 when [Allocator.RetryForeign] asks. A request larger than the
// device calls nothing. The result removes the callback.
//
// Callbacks run under no lock, on the goroutine that allocates, and may free and
// allocate. An allocation that a callback or an observer makes from this allocator calls
// neither in turn. Up to 64 goroutines run them at once; a further one waits for a second
// at most, and then goes on without. A panic passes to the caller of the allocation, and
// the allocator stays usable.
func (a *Allocator) OnPressure(callback func(size int64)) (remove func()) {
	return a.heap.Pressure.Callbacks.Add(callback)
}

// OnOOM registers an observer of each out-of-memory error, before it is returned.
// It runs as the callbacks of [Allocator.OnPressure] do, and must not change the
// error. The result removes the observer.
func (a *Allocator) OnOOM(observer func(*OOMError)) (remove func()) {
	return a.observers.Add(observer)
}
