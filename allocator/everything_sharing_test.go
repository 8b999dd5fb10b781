package allocator_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"time"

	"github.com/cualloc/cualloc/allocator"
)

// fillQuota allocates until a quota refuses, and then waits there until the limit is lifted.
func (w *worker) fillQuota() bool {
	limit := 2 * w.anySize()
	tenant := []func(string) *allocator.Scope{w.Scope, w.pools[0].Scope, w.pools[1].Scope}[w.random.IntN(3)]("tenant")
	defer func() { w.ok(tenant.Close()) }()
	if !w.ok(tenant.SetLimit(limit)) {
		return false
	}
	inner, s := tenant.Scope("request"), w.anyStream()
	for used := int64(0); ; {
		buf, err := inner.Alloc(limit/3, s)
		if e, ok := errors.AsType[*allocator.OOMError](err); ok && e.Quota != nil {
			break
		}
		if !w.ok(err) {
			return false
		}
		used += buf.Len()
		equal(w.t, "within the quota", used <= limit, true)
		defer w.verify(w.written(buf, s))
	}
	ctx, cancel := context.WithTimeout(context.Background(), 4*time.Millisecond)
	defer cancel()
	defer time.AfterFunc(time.Millisecond, func() { _ = tenant.SetLimit(allocator.NoLimit) }).Stop()
	_, err := inner.AllocWait(ctx, s, limit/3)
	return !errors.Is(err, context.DeadlineExceeded) && w.ok(err)
}

func (w *worker) askAvailable() bool {
	n := w.Available(w.anyStream())
	equal(w.t, "available is within the device", n >= 0 && n <= w.dev.Info().TotalBytes, true)
	return n > 0
}

func (w *worker) changeIdleRelease() bool {
	return w.ok(w.Configure("release_after_idle:" + []string{"off", "10ms"}[w.random.IntN(2)]))
}

// shareBuffer checks a buffer's pattern through an import of it. Half of the time the buffer has
// been freed by then, and the pool has served others.
func (w *worker) shareBuffer() bool {
	s := w.anyStream()
	buf, err := w.pools[allocator.Segments].Alloc(w.anySize(), s)
	if !w.ok(err) {
		return false
	}
	h := w.written(buf, s)
	free := sync.OnceFunc(func() { w.ok(h.Free()) })
	defer free()
	data, err := h.Export()
	if errors.Is(err, allocator.ErrCapture) || h.Overflowed() || !w.ok(err) {
		return false
	}
	m, err := w.Import(data)
	if errors.Is(err, allocator.ErrCapture) || !w.ok(err) {
		return false
	}
	if w.random.IntN(2) == 0 {
		free()
		if next, err := w.pools[allocator.Segments].Alloc(h.Len(), s); w.ok(err) {
			w.ok(w.written(next, s).Free())
		}
	}
	w.verifyAt(h, m.Ptr())
	for err = m.Close(); errors.Is(err, allocator.ErrCapture) || errors.Is(err, errInjected); err = m.Close() {
		runtime.Gosched() // until another worker's capture ends
	}
	return w.ok(err)
}
