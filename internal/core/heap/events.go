package heap

import "github.com/cualloc/cualloc/cudaext"

// Observer is told what the heap does, and changes none of it.
type Observer interface {
	// Observe is called under the same hold of mu as the change, so the events of many
	// goroutines come in an order that could have been one's.
	Observe(Event)
	// BeforeGrowth comes before a decision that depends on free memory. Only growth is held.
	BeforeGrowth()
	// Flush is called on the user's goroutine, with nothing held that a panic would lose.
	Flush()
}

// Event is one thing that has happened. Its Op says which fields are set.
type Event struct {
	Op     Op
	Call   Call
	Block  *Block
	Arena  *Arena
	Stream *Stream
	Scope  *Scope
	Spec   *Spec
	Bytes  int64
}

// Op is a kind of event.
type Op uint8

// The kinds of event. Those before Configured come only while the observer subscribes.
const (
	Allocated   Op = iota // Block is live, for Call
	Freed                 // Block is about to be
	Cached                // Block is about to be free for reuse
	Granted               // Block is what an AllocWait returns, with Bytes others before it
	Withheld              // Block is pending, without having been live
	Used                  // Block, on Stream
	Escaped               // Block is about to leave its scope
	Resized               // Block, the anchor of a growable buffer, is about to have Bytes, for Call
	Denied                // Spec got nothing
	OverQuota             // the same, because of a quota
	Pressed               // the same so far, and the program's buffers are next
	Exhausted             // the same, and that is an out-of-memory error
	ScopeOpened           // Scope
	ScopeClosed           // Scope

	Configured
	ChangedToPages
	Emptying      // the cache
	Trimming      // to Bytes
	StepEnded     //
	OutOfMemory   // Spec in Arena, with Bytes free
	LimitSet      // Scope has a quota of Bytes
	GrowableMade  // Block is its anchor
	GrowableFreed // the same
	Added         // Block is a new segment or region
	Removing      // Block, a whole segment or region
	Mapped        // Block has pages behind it
	Unmapped      // Block has lost them
	ReservedMoved // to Bytes
	StreamOpened  // Stream
	Retiring      // Stream is about to get its last fence
	Abandoning    // the same for one whose handle is dead
	Retired       // Stream has got that fence
	CachePassedOn // from Stream to the others
	PoolOpened    // Arena
	PoolClosing   // Arena
	Moving        // the blocks of Arena are about to leave the device's counters, or to return
	Moved         // they have
	Slept         // Arena
	Woke          // Arena
	CaptureBegan  // the last of [View.Captures]
	CaptureEnded  // whose first stream is Stream
	CaptureFailed // the same, and it left no graph
)

// emit needs mu.
func (h *Heap) emit(e Event) { h.owner.Observer.Observe(e) }

// emitIfRecording is emit for the frequent events. It needs mu.
func (h *Heap) emitIfRecording(op Op, b *Block) {
	if h.recording {
		h.owner.Observer.Observe(Event{Op: op, Block: b})
	}
}

func (h *Heap) lockAndEmit(e Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.emit(e)
}

// Subscribe says whether the observer wants the frequent events, and whether the next
// allocation should call its Flush.
func (v View) Subscribe(events, flush bool) {
	v.h.recording, v.h.flushDue = events, flush
	v.h.refresh()
}

// WatchFences changes who gets the calls for pending frees, which come under mu. It must be
// the same device underneath.
func (v View) WatchFences(dev cudaext.Device) { v.h.fences.SetDevice(dev) }

// FlushIfDue may run the user's code.
func (h *Heap) FlushIfDue() {
	h.mu.lockQuickly()
	due := h.flushDue
	h.mu.unlockQuickly()
	if due {
		h.owner.Observer.Flush()
	}
}

// deny tells of a request that got nothing, unless another goroutine has made it invalid since.
// It needs mu.
func (h *Heap) deny(op Op, spec Spec) {
	if !h.recording {
		return
	}
	if _, err := spec.goal.validate(h, spec); err == nil {
		h.emit(Event{Op: op, Spec: new(spec)})
	}
}

func (h *Heap) lockAndDeny(op Op, spec Spec) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.deny(op, spec)
}

func denialOf(err error) Op {
	if Refusal(err) != nil {
		return OverQuota
	}
	return Denied
}
