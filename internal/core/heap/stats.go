package heap

import (
	"maps"

	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/oom"
	"github.com/cualloc/cualloc/internal/track/holders"
	"github.com/cualloc/cualloc/internal/track/steps"
	"github.com/cualloc/cualloc/stats"
)

// Nothing in this file walks the blocks.

// Stats returns the counters.
func (h *Heap) Stats() stats.Stats {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.stats()
}

func (h *Heap) stats() stats.Stats {
	h.catchUp()
	s := h.ledger.Stats()
	graphs, _ := h.graphBytes()
	s.GraphBytes, s.Growables, s.Sleep.HostBytes = graphs[ledger.Small]+graphs[ledger.Large], int64(len(h.growables)), h.savedBytes
	s.LeasedBytes, s.Collections, s.Driver = h.leases.bytes, h.Pressure.Collector.Runs(), h.device.Calls()
	s.Driver.RecordEvent += h.fences.Records
	s.Driver.QueryEvent += h.fences.Queries
	return s
}

// Bytes returns the allocated and the reserved bytes.
func (h *Heap) Bytes() (allocated, reserved int64) {
	h.mu.lockQuickly()
	defer h.mu.Unlock()
	n := h.ledger.Figures()
	return n.Allocated, n.Reserved
}

// PagesMoved returns that counter of Stats.
func (h *Heap) PagesMoved() int64 {
	h.mu.lockQuickly()
	defer h.mu.Unlock()
	return h.ledger.PagesMoved()
}

// ResetPeaks lowers every peak to its current value.
func (h *Heap) ResetPeaks() { h.Read(func(View) { h.ledger.ResetPeaks() }) }

// Reading returns the heap's part of a reading. Its RecentPeaks are those since the last.
func (h *Heap) Reading() stats.Reading {
	h.mu.Lock()
	defer h.mu.Unlock()
	s, r := h.stats(), h.ledger.Reading()
	graphs, _ := h.graphBytes()
	r.Stats, r.SmallGraphBytes, r.Quotas = s, graphs[ledger.Small], h.View().QuotasByLabel()
	r.LimitBytes, r.BytesByLabel = max(0, min(h.ledger.Rules.Ceiling, h.info.TotalBytes)), map[string]int64{"": 0}
	r.RefusalsByLabel = maps.Clone(h.refusals)
	for _, held := range h.holdings() {
		if held.Bytes > 0 {
			r.BytesByLabel[held.Key().Label] += held.Bytes
		}
	}
	for a := range h.arenas {
		for c := range a.Caches() {
			if b := c.Free().Largest(); b != nil && !a.Graph && !a.OffDevice() {
				r.LargestFreeBytes = max(r.LargestFreeBytes, b.Size())
			}
		}
	}
	return r
}

// holdings needs mu.
func (h *Heap) holdings() []holders.Holding { return h.holders.Holdings(h.ledger.Live()) }

// Holders returns who holds the live buffers, largest first.
func (h *Heap) Holders() []holders.Summary {
	h.mu.Lock()
	holdings := h.holdings()
	h.mu.Unlock()
	return holders.Summarize(holdings)
}

// Sites returns the buffers of each label and call stack.
func (h *Heap) Sites() []stats.Site {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.holders.Sites(h.ledger.Live(), h.ledger.Ever(), h.stackInterval > 1)
}

// EndStep records the end of a step of the program's loop, and returns its figures.
func (h *Heap) EndStep() steps.End {
	h.mu.lockQuickly()
	defer h.mu.Unlock()
	h.emit(Event{Op: StepEnded})
	peak, dropped := h.ledger.EndStep()
	for q := range h.quotas {
		q.lastPeak, q.peak = q.peak, q.used
	}
	return steps.End{Live: h.ledger.Live(), Peak: peak, Dropped: dropped, Holdings: h.holdings()}
}

// CountRefusal counts the error of a quota. No observer hears of it, since whoever reads of that
// failure would blame the device.
func (h *Heap) CountRefusal(over *QuotaError) {
	h.mu.lockQuickly()
	defer h.mu.unlockQuickly()
	h.ledger.CountFailures(string(oom.Limit), 1)
	h.refusals[over.Label]++
}

// CountFailure counts an out-of-memory error, at which so much was free on the device.
func (h *Heap) CountFailure(r *Request, cause string, free int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ledger.CountFailures(cause, 1)
	h.emit(Event{Op: OutOfMemory, Spec: &r.Spec, Arena: r.Cache.Arena, Bytes: free})
	h.deny(Exhausted, r.Spec)
	if r.Spec.Waiter != nil {
		r.Spec.Waiter.denied = true
	}
}
