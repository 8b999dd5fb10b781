package cudaext

import "sync"

// The driver may crash on the handle of a destroyed stream, and tells nobody when one goes. So
// the binding remembers the streams that it has made, whichever Device later destroys them.
var madeStreams sync.Map // from Stream to *madeStream

type madeStream struct {
	maker     *gpu
	mu        sync.Mutex // held over a question, so that the handle outlasts it
	destroyed bool
	answer    captureInfo
}

func forgetStream(s Stream) {
	if made, ok := madeStreams.LoadAndDelete(s); ok {
		m := made.(*madeStream)
		m.mu.Lock()
		defer m.mu.Unlock()
		m.destroyed = true
	}
}

// Watch serves internal/optional.
func (g gpuInner) Watch(s Stream) func() (uint64, error) {
	if s == PerThreadStream {
		owner := threadID()
		return func() (uint64, error) {
			id, err := g.CaptureID(s)
			if id != 0 && threadID() != owner { // the handle has named another thread's stream
				return 0, nil
			}
			return id, err
		}
	}
	made, ok := madeStreams.Load(s)
	if !ok {
		return nil
	}
	m := made.(*madeStream)
	if !m.maker.hold() { // its context may have gone, and the handle be another's
		return nil
	}
	_ = m.maker.drop()
	return func() (id uint64, err error) {
		m.mu.Lock()
		if !m.destroyed {
			id, err = g.device.captureID(s, &m.answer)
		}
		m.mu.Unlock()
		return id, err
	}
}
