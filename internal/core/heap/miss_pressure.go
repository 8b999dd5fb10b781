package heap

import (
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/core/pressure"
	"github.com/cualloc/cualloc/internal/fault"
)

// mostFruitlessRounds bounds the rounds of callbacks or collections that free buffers but gain
// nothing. Other goroutines may have taken what was freed, so one such round proves little.
const mostFruitlessRounds = 4

func (h *Heap) couldFit(r *Request) bool {
	_, length := r.Spec.Growth()
	return max(r.Spec.Size, length) <= h.info.TotalBytes || h.Settings().Oversubscribe
}

// frees returns the number of buffers ever freed.
func (h *Heap) frees() int64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.ledger.Ever().Buffers - h.ledger.Live().Buffers
}

func (h *Heap) tryAllSteps(r *Request) error {
	r.frees = h.frees()
	r.SkippedSync = h.stillValid(r) && h.owner.Overflow.SkipSync(r)
	return h.runBeforePressure(r, Plan{Wait: Blocking, SkipSync: r.SkippedSync})
}

// runBeforePressure is RunSteps, and tells the observer if the program's buffers are next.
func (h *Heap) runBeforePressure(r *Request, plan Plan) error {
	err := h.RunSteps(r, plan)
	if noRoom(err) && h.couldFit(r) && (h.HasCollected() || h.Pressure.Callbacks.Any()) {
		spec := r.Spec
		spec.Call = PlainCall
		if plan.FirstStep {
			spec.Call = TryCall
		}
		h.lockAndDeny(Pressed, spec)
	}
	return err
}

// retryIfFreed counts anyone's frees: cleanups or other goroutines may have got there first.
func (h *Heap) retryIfFreed(r *Request) error {
	if h.frees() == r.frees {
		return ErrNoRoom
	}
	return h.tryAllSteps(r)
}

// round is what one call of the pressure callbacks has achieved.
type round struct {
	Headroom      // afterwards
	ran           bool
	freed, gained bool // buffers; room
}

func (h *Heap) callOnce(r *Request) (round, error) {
	if !h.Pressure.Callbacks.Any() {
		return round{}, nil
	}
	before, err := h.Headroom()
	if fault.IsSticky(err) {
		return round{}, wrap(err)
	}
	frees := h.frees()
	if !h.Pressure.Callbacks.Call(&h.Pressure.Runs, r.Size) {
		return round{}, nil
	}
	r.AddTried("call the pressure callbacks")
	after, failure := h.Headroom()
	known := err == nil && failure == nil
	if after.Capturing { // nothing that is freed can be released
		return round{after, true, false, known && after.Room > before.Room}, nil
	}
	return round{after, true, h.frees() != frees, known && after.Available > before.Available}, nil
}

// callCallbacks repeats them for as long as that brings the request nearer.
func (h *Heap) callCallbacks(r *Request) error {
	var failedWith int64 // what emptying the cache promised when that last failed
	for fruitless := 0; fruitless < mostFruitlessRounds; {
		got, err := h.callOnce(r)
		if err != nil {
			return err
		}
		if !got.ran {
			break
		}

		// A callback that frees a little at a time must not cost an emptied cache each time.
		promised := got.Room + got.Releasable
		stillShort := got.gained && !got.Pending && promised < max(r.Size, failedWith+ledger.Granule)
		if stillShort {
			err = h.runBeforePressure(r, Plan{FirstStep: true})
		} else { // without a gain, it may still have made room that the driver does not report
			failedWith, err = promised, h.tryAllSteps(r)
		}

		switch {
		case !noRoom(err), !got.gained && !got.freed:
			return err
		case r.Size > got.Ceiling: // no more rounds would do
			return h.retryIfFreed(r)
		case !got.gained:
			fruitless++
		}
	}
	return h.retryIfFreed(r)
}

// collect runs the Go collector for as long as that frees buffers.
func (h *Heap) collect(r *Request) error {
	h.Pressure.Collecting.Lock()
	defer h.Pressure.Collecting.Unlock()
	err := h.retryIfFreed(r) // the one before us may have freed enough for both
	for round := 0; round < mostFruitlessRounds && noRoom(err); round++ {
		ran := h.Collect(pressure.Rationed)
		if ran {
			r.AddTried("run the Go collector")
		}
		if h.frees() == r.frees {
			break
		}
		err = h.tryAllSteps(r)
	}
	return err
}

// FreeLive has other allocators release their caches, or else calls the callbacks and the collector
// once. It reports whether any of them ran.
func (h *Heap) FreeLive(size int64) bool {
	if h.releaseNeighbours() {
		return true
	}
	called := h.Pressure.Callbacks.Call(&h.Pressure.Runs, size)
	return h.Collect(pressure.Rationed) || called
}
