package heap

import "math"

// Headroom is what the counters and the driver say can be had. It is cheap, so that a
// caller that is short of memory need not empty the cache to find out.
type Headroom struct {
	Room       int64 // could still be reserved
	Releasable int64 // at most what emptying the cache would add, pending frees included
	// Available is Room and all memory that is neither live nor a graph's: what perfect
	// packing would give. WithoutOthers is the same if nobody else used the device.
	Available, WithoutOthers int64
	PendingBytes             int64 // the part of Releasable and Available that takes a wait
	Ceiling                  int64 // the most that the settings let be reserved
	Buffers                  int64 // live
	Leased                   int64 // bytes that are freed, and open in another process
	Pending, Capturing       bool  // some event has yet to complete; a capture is open
}

// Headroom asks the driver only for its free memory.
func (h *Heap) Headroom() (Headroom, error) {
	if h.growth.TryLock() { // otherwise a miss is about to look
		h.owner.Observer.BeforeGrowth()
		h.growth.Unlock()
	}
	free, err := h.device.FreeMemory()
	if err != nil {
		return Headroom{}, Failed("asking for free memory", err)
	}
	u, config := h.Usage(), h.Settings()
	room := min(u.Ceiling-u.Reserved, math.MaxInt64/2) // negative after a limit was lowered
	o := Headroom{
		Releasable: u.Releasable, Available: u.Idle, Ceiling: u.Ceiling, Buffers: u.Buffers, Leased: u.Leased,
		Pending: u.HasPending && !u.Capturing, Capturing: u.Capturing,
	}
	if o.Pending {
		o.PendingBytes = u.Pending - u.Leased
		o.Releasable, o.Available = o.Releasable+o.PendingBytes, o.Available+o.PendingBytes
	}
	o.WithoutOthers = o.Available + room
	if !h.spills() {
		room = min(room, max(free-config.Headroom, -u.Reserved))
	}
	o.Available += room
	o.Room = max(room, 0)
	return o, nil
}

// spills reports whether more than the device has free may be reserved.
func (h *Heap) spills() bool {
	config := h.Settings()
	return config.Oversubscribe && h.info.SpillsToHost && config.Headroom == 0
}
