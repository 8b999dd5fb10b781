package replay

import (
	"context"
	"errors"

	"github.com/cualloc/cualloc/allocator"
)

// A replay has no other goroutine to free a buffer, so AllocWait, ResizeWait and Wake must end where they
// would wait. They wait for a quota, which can be asked beforehand, or for the device, and
// then they call the pressure callbacks first.

// errWouldWait is the result of a call that was ended there.
var errWouldWait = errors.New("the request would wait")

// demand says what becomes of a call that would wait.
type demand bool

const (
	mayGiveUp demand = false // it got nothing in the run either: errWouldWait
	mustGet   demand = true  // an out-of-memory error
)

// quota is a scope, and the limit that the trace has given it.
type quota struct {
	scope *allocator.Scope
	limit int64
	outer *quota
}

// allocWait makes the call of AllocWait that begins with the i-th event.
func (p *program) allocWait(i int, d demand) (buffers []allocator.Buffer, err error) {
	in, s, sizes := p.trace.In[i], p.streams[p.trace.Events[i].Stream], sizesOf(p.call(i))
	from := p.sources[in]
	if s.captured { // it never waits
		return from.AllocWait(context.Background(), s.Stream, sizes...)
	}
	refused, err := p.quotas[in].refuses(func() error {
		_, err := from.AllocWait(context.Background(), s.Stream, sizes...)
		return err
	})
	switch {
	case err != nil:
		return nil, err
	case refused > 0 && d == mayGiveUp:
		return nil, errWouldWait
	case refused > 0:
		_, err = from.Alloc(refused, s.Stream) // for the quota's own error
		return nil, err
	}
	err = p.withoutWaiting(d, 0, func(ctx context.Context) error {
		granted, err := from.AllocWait(ctx, s.Stream, sizes...)
		if err == nil {
			buffers = granted
		}
		return err
	})
	return buffers, err
}

// resizeWait makes a call of ResizeWait.
func (p *program) resizeWait(g *growable, length int64, d demand) error {
	resize := func() error { return g.Resize(length) }
	switch refused, err := g.quota.refuses(resize); {
	case err != nil:
		return err
	case refused > 0:
		return resize() // for the quota's own error
	}
	return p.withoutWaiting(d, min(g.Len(), 1), func(ctx context.Context) error { return g.ResizeWait(ctx, length) })
}

// refuses returns what a request counts toward a quota, if q or one around it has no room for that,
// and otherwise 0. A request that counts nothing is made.
func (q *quota) refuses(request func() error) (int64, error) {
	for ; q != nil; q = q.outer {
		if q.limit == allocator.NoLimit {
			continue
		}
		// A limit of 0 refuses at once and leaves the cache alone, and the error has the figures.
		if err := q.scope.SetLimit(0); err != nil {
			return 0, err
		}
		refusal := request()
		if err := q.scope.SetLimit(q.limit); err != nil {
			return 0, err
		}
		e, ok := errors.AsType[*allocator.OOMError](refusal)
		if !ok || e.Quota == nil {
			return 0, refusal
		}
		if e.Rounded > q.limit-e.Quota.UsedBytes {
			return e.Rounded, nil
		}
	}
	return 0, nil
}

// withoutWaiting makes a call, and cancels it if it is about to wait for room on the device.
// So many live buffers are the call's own.
func (p *program) withoutWaiting(d demand, own int64, call func(context.Context) error) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	instead := errWouldWait
	defer p.allocator.OnPressure(func(int64) {
		if ctx.Err() != nil || p.nothingToWaitFor(own) {
			return
		}
		cancel()
		if d == mustGet { // from a callback the call does not queue: it is served, or says why not
			instead = call(context.Background())
		}
	})()
	if err := call(ctx); ctx.Err() == nil {
		return err
	}
	return instead
}

// nothingToWaitFor reports whether a call that finds no room fails by itself.
func (p *program) nothingToWaitFor(own int64) bool {
	return len(p.captures) == 0 && p.allocator.Stats().Allocations.All.Current <= own && !p.isOn("wait_for_others")
}
