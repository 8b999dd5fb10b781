package heap

// ShareLimit counts what another allocator has reserved toward the limit, in place of the figure
// before. It releases nothing; an allocation does, if that is needed.
func (h *Heap) ShareLimit(reserved int64) {
	h.growth.Lock()
	defer h.growth.Unlock()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.apply(h.Settings().Beside(reserved))
}
