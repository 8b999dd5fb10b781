package heap

import (
	"runtime"
	"slices"

	"github.com/cualloc/cualloc/internal/track/holders"
)

// Call is the way in which a buffer was asked for.
type Call uint8

// The calls.
const (
	PlainCall Call = iota
	TryCall
	WaitCall
)

// Spec is a request as its caller wants it. Make one with [Heap.Spec].
type Spec struct {
	Size   int64
	Stream *Stream
	Scope  *Scope // or nil
	Call   Call
	Waiter *Waiter // of a WaitCall
	// Recorded says that an observer listened when the request was made.
	Recorded bool

	goal      goal
	holder    *holders.Holder // nil unless a stack was recorded
	unsampled int64           // the buffers without a stack that this one stands for
}

func plainSpec(size int64, s *Stream, scope *Scope) Spec {
	return Spec{Size: size, Stream: s, Scope: scope, goal: newBuffer{}}
}

// Spec records the caller's stack if the settings ask for it. It also lets the observer
// flush, since a panic in that loses nothing before the buffer exists.
func (h *Heap) Spec(size int64, s *Stream, scope *Scope) Spec {
	spec := plainSpec(size, h.resolve(s), scope)
	h.mu.lockQuickly()
	interval, flush := h.stackInterval, h.flushDue
	spec.Recorded = h.recording
	h.mu.unlockQuickly()
	if flush {
		h.FlushIfDue()
	}
	if interval == 0 || size <= 0 {
		return spec
	}
	if weight := holders.Sample(size, interval); weight > 0 {
		var pcs [holders.MaxDepth]uintptr
		stack := pcs[:runtime.Callers(3, pcs[:])]
		var label *holders.Label
		if scope != nil {
			label = scope.Label
		}
		h.mu.lockQuickly()
		defer h.mu.unlockQuickly()
		spec.holder = h.holders.Holder(label, stack)
		if spec.holder.Stack != nil {
			spec.unsampled = weight - 1
		}
	}
	return spec
}

// Holder returns who will hold the buffer, or nil.
func (spec *Spec) Holder() *holders.Holder {
	if spec.holder == nil && spec.Scope != nil {
		return spec.Scope.holder
	}
	return spec.holder
}

// IsBuffer reports whether the request is for a new buffer.
func (spec *Spec) IsBuffer() bool { return spec.goal == newBuffer{} }

// Growth returns the growable buffer that the request extends and its new length, or nil and 0.
func (spec *Spec) Growth() (*Growable, int64) {
	to, _ := spec.goal.(resize)
	return to.g, to.length
}

// Wakes reports whether the request is to wake the pool of its scope.
func (spec *Spec) Wakes() bool {
	_, is := spec.goal.(wake)
	return is
}

// Request is a Spec that missed the cache.
type Request struct {
	Spec Spec

	// The heap sets these before each step.
	Size  int64 // of the block
	Exact int64 // the bytes that will be used: those requested, and any guards
	Cache *Cache

	// A policy sets these.
	Refusal     error // the driver's last out-of-memory error
	NoAddresses bool  // the driver refused to reserve addresses
	HostRefusal error // why the host gave no memory

	// Tried names the steps of recovery so far.
	Tried []string
	// SkippedSync says that those which wait for the device were left out the last time.
	SkippedSync bool

	buffer  Handle
	invalid error // why it can no longer be served
	served  bool  // although it has no new buffer
	frees   int64 // the heap's, when all steps last began
	missed  bool  // it has been counted as a miss
	retried bool  // and as a retry
	toHost  bool  // it is overflowing
	isSum   bool  // of a waiter's sizes, so it can only be explained
}

// Buffer returns the result of a request that was served.
func (r *Request) Buffer() Handle { return r.buffer }

// Done reports whether the request was served, or no longer can be.
func (r *Request) Done() bool { return r.buffer.block != nil || r.served || r.invalid != nil }

// Grows reports whether the request is to extend a growable buffer by Size, at [Claim.After].
func (r *Request) Grows() bool {
	g, _ := r.Spec.Growth()
	return g != nil
}

// AddTried adds a step to those tried, if it has a name.
func (r *Request) AddTried(step string) {
	if step != "" && !slices.Contains(r.Tried, step) {
		r.Tried = append(r.Tried, step)
	}
}
