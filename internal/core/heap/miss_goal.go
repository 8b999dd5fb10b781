package heap

import (
	"cmp"

	"github.com/cualloc/cualloc/internal/core/ledger"
)

// goal is what a miss serves: a new buffer, a resize or a wake. Its methods need mu.
type goal interface {
	// validate returns the arena that must serve the request, or why none may.
	validate(*Heap, Spec) (*Arena, error)
	// size returns the bytes that it takes.
	size(*Heap, Spec) int64
	// admit sets the request's cache, and returns a [*QuotaError] if a quota forbids it.
	admit(*Heap, *Request, *Arena) error
	// search serves it from its cache if it can.
	search(*Heap, *Request)
	// serve does so from a block that has just become free there.
	serve(*Heap, *Request, *Block)
}

// locate brings r in line with the present, and reports whether it is still valid. It needs mu.
func (h *Heap) locate(r *Request) bool {
	h.assertMuHeld()
	goal := r.Spec.goal
	arena, err := goal.validate(h, r.Spec)
	if err == nil {
		if r.toHost && h.mayOverflow(r, arena) {
			arena = h.host
		}
		r.Size, r.Exact = goal.size(h, r.Spec), r.Spec.Size+2*h.ledger.Rules.Guard
		err = goal.admit(h, r, arena)
	}
	r.invalid = err
	return err == nil
}

type newBuffer struct{}

func (newBuffer) validate(h *Heap, spec Spec) (*Arena, error) {
	s, scope := spec.Stream, spec.Scope
	switch {
	case s.heap != h:
		return nil, h.checkStream(s)
	case h.closed:
		return nil, ErrHeapClosed
	case scope != nil && scope.closed:
		return nil, scope.errClosed()
	case s.Retired():
		return nil, h.checkStream(s)
	case spec.Size < 0:
		return nil, errorf(ErrSize, "%d bytes is negative; did a product overflow?", spec.Size)
	case spec.Size > ledger.MaxRequest:
		return nil, errorf(ErrSize, "%d bytes is above the limit of 2^60", spec.Size)
	}
	arena := h.arenaOf(scope)
	switch capture := h.captures[&s.queue]; {
	case arena.Closed:
		return nil, arena.errClosed()
	case !arena.Awake():
		return nil, arena.errAsleep()
	case capture != nil:
		return capture, nil
	case arena.Graph:
		return nil, arena.errGraph()
	}
	return arena, nil
}

func (newBuffer) size(h *Heap, spec Spec) int64 { return h.ledger.Rules.BlockSize(spec.Size) }

func (newBuffer) admit(h *Heap, r *Request, a *Arena) error {
	r.Cache = h.cachesOf(a, r.Spec.Stream)[a.KindOf(r.Size)].paged()
	return h.checkQuota(r.Spec.Scope, r.Spec.Size, r.Size)
}

func (n newBuffer) search(h *Heap, r *Request) {
	if r.Cache.Arena.Traits.OnHost { // whose policy chooses the block
		return
	}
	if b := h.find(r.Cache, r.Size); b != nil {
		n.serve(h, r, b)
	}
}

func (newBuffer) serve(h *Heap, r *Request, b *Block) {
	scope := r.Spec.Scope
	if scope != nil && scope.closed { // all but scopes change only under growth
		r.invalid = scope.errClosed()
		return
	}
	r.invalid = h.checkQuota(scope, r.Spec.Size, r.Size)
	if r.invalid != nil {
		return
	}
	r.buffer = h.grant(&r.Spec, b, r.Size)
	if !r.Cache.Arena.Traits.OnHost {
		h.ledger.Count(ledger.ServedMisses, 1)
	}
}

// resize grows a buffer to a length.
type resize struct {
	g      *Growable
	length int64
}

func (to resize) validate(h *Heap, _ Spec) (*Arena, error) {
	return to.g.Cache.Arena, h.checkResize(to.g, to.length)
}

func (to resize) size(*Heap, Spec) int64 { return max(to.g.lacks(to.length), 0) }

func (to resize) admit(h *Heap, r *Request, _ *Arena) error {
	r.Cache, r.Spec.Scope = to.g.Cache, to.g.Spec.Scope // it may have escaped
	return h.checkGrowth(to.g, to.length)
}

func (to resize) search(h *Heap, r *Request) { to.serve(h, r, nil) }

func (to resize) serve(h *Heap, r *Request, _ *Block) {
	g, empty := to.g, to.g.body == nil
	r.invalid = cmp.Or(h.checkResize(g, max(to.length, g.Length)), h.checkGrowth(g, to.length))
	r.served = r.invalid == nil && h.extend(g, to.length, r.Spec.Call)
	if r.served && empty {
		h.ledger.Count(ledger.ServedMisses, 1)
	}
}

// wake gives a pool its pages back. Its policy serves it, through [Change.Woken].
type wake struct {
	newBuffer
	version uint64 // of the pool, when the size was worked out
}

func (w wake) validate(h *Heap, spec Spec) (*Arena, error) {
	return spec.Scope.Arena, h.checkWake(spec.Scope.Arena, w.version)
}

func (wake) size(_ *Heap, spec Spec) int64 { return spec.Size }
func (wake) search(*Heap, *Request)        {}
