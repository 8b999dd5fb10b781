package heap

import "errors"

// ChoosePages decides the default policy's change for it: it makes the change now, or holds it off
// until a later call. There is no way back from pages.
func (h *Heap) ChoosePages(wanted bool) error {
	h.growth.Lock()
	defer h.growth.Unlock()
	f := &h.fallback
	if !wanted && f.pages != nil {
		return errors.New("cualloc: settings: expandable_segments cannot change to False after the change to pages")
	}
	if h.isCapturing() {
		return errorf(ErrCapture, "expandable_segments cannot change now")
	}
	h.mu.Lock()
	if wanted == (f.to == nil) {
		f.to, f.heldOff = f.heldOff, f.to
	}
	h.mu.Unlock()
	if !wanted || f.to == nil {
		return nil
	}
	err := h.changeToPages()
	if f.pages != nil {
		f.news.Store(nil) // it would say that the device is full
	}
	return wrap(err)
}
