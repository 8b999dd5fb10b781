package ledger

import (
	"maps"

	"github.com/cualloc/cualloc/internal/core/meter"
	"github.com/cualloc/cualloc/internal/track/history"
	"github.com/cualloc/cualloc/internal/track/holders"
	"github.com/cualloc/cualloc/stats"
)

// side is the counters of the blocks in one place: on the device, on the host, or asleep.
type side struct {
	allocations, allocatedBytes, requestedBytes, splits, splitBytes gauge
	pending, pendingBytes                                           pendingGauge
	requestSizes                                                    [64]int64 // by the power of two that covers them
	segments, reservedBytes                                         gauge
	oversizeAllocations, oversizeSegments                           meter.Gauge
}

func (n *side) active() int64 { return n.allocatedBytes.total() + n.pendingBytes.total() }

func (n *side) live() holders.Amount {
	return holders.Amount{Buffers: n.allocations.total(), Bytes: n.allocatedBytes.total()}
}

// notePeaks follows a rise in what is live or pending.
func (n *side) notePeaks() {
	n.pending.observe(&n.allocations)
	n.pendingBytes.observe(&n.allocatedBytes)
}

// enter counts an active block that was not placed on this side.
func (n *side) enter(b *Block) {
	kind := b.Data.Cache.Kind
	n.requestedBytes.add(kind, b.Data.Requested)
	if b.Data.State == Live {
		n.allocations.add(kind, 1)
		n.allocatedBytes.add(kind, b.Size())
	} else {
		n.pending.add(kind, 1)
		n.pendingBytes.add(kind, b.Size())
	}
	n.notePeaks()
}

// leave undoes enter.
func (n *side) leave(b *Block) {
	kind := b.Data.Cache.Kind
	n.requestedBytes.sub(kind, b.Data.Requested)
	if b.Data.State == Live {
		n.allocations.sub(kind, 1)
		n.allocatedBytes.sub(kind, b.Size())
	} else {
		n.pending.current[kind]--
		n.pendingBytes.current[kind] -= b.Size()
	}
}

// Total names a plain count.
type Total int

// The totals.
const (
	Misses       Total = iota
	ServedMisses       // those that ended in a buffer on the device
	Retries
	SyncAllStreams
	ChangesToPages // at most one
	Sleeps
	Wakes
	CollectedFrees // of buffers that were handed to the Go collector
	DroppedBytes   // that the collector freed in this step
	deviceAllocs
	deviceFrees
	numTotals
)

// totals is the counters that belong to no side.
type totals struct {
	counts   [numTotals]int64
	pages    stats.Pages
	failures map[string]int64   // by cause
	earlier  [spans]stats.Peaks // what the gauges' own peaks no longer cover
	stepPeak int64              // of live bytes on all sides, up to the last change off the device
}

// Count adds n to a total.
func (l *Ledger) Count(t Total, n int64) { l.counts[t] += n }

// Total returns a total.
func (l *Ledger) Total(t Total) int64 { return l.counts[t] }

// PagesMoved returns how many pages have moved.
func (l *Ledger) PagesMoved() int64 { return l.pages.Moved }

// CountFailures adds n to the failures of a cause.
func (l *Ledger) CountFailures(cause string, n int64) { l.failures[cause] += n }

// Figures is the present bytes on the device.
type Figures struct {
	Requested, Allocated, Pending, Active, Split, Reserved int64
	Buffers                                                int64 // live
	EverAllocated                                          int64
	Pages                                                  stats.Pages
	Asleep                                                 int64 // live, and so not on the device
}

// Figures returns the device's.
func (l *Ledger) Figures() Figures {
	n := &l.device
	return Figures{
		Requested: n.requestedBytes.total(), Allocated: n.allocatedBytes.total(), Pending: n.pendingBytes.total(),
		Active: n.active(), Split: n.splitBytes.total(), Reserved: l.Reserved(), Buffers: n.allocations.total(),
		EverAllocated: n.allocatedBytes.everAdded(), Pages: l.pages, Asleep: l.asleep.allocatedBytes.total(),
	}
}

// Reserved returns the bytes that the driver has charged on the device.
func (l *Ledger) Reserved() int64 { return l.device.reservedBytes.total() }

// EverRemoved returns the bytes on the device that have stopped being live, plus those that have stopped being active.
func (l *Ledger) EverRemoved() int64 {
	n := &l.device
	return n.allocatedBytes.byKind().All.Removed + n.pendingBytes.plus(n.allocatedBytes).byKind().All.Removed
}

// Live returns the live buffers of all sides.
func (l *Ledger) Live() holders.Amount {
	return l.device.live().Plus(l.host.live()).Plus(l.asleep.live())
}

// Ever returns all that was ever allocated.
func (l *Ledger) Ever() holders.Amount {
	return holders.Amount{Buffers: int64(l.serial), Bytes: l.device.allocatedBytes.everAdded() + l.host.allocatedBytes.everAdded()}
}

// PeakRequested returns the most bytes ever requested at once, with so many more than now.
func (l *Ledger) PeakRequested(more int64) int64 {
	n := &l.device.requestedBytes
	return max(l.earlier[sinceStart].Requested, n.peak, n.total()+more)
}

// span is one reader of peaks. Each starts its span again when it likes, without
// disturbing the others, and a hit still keeps only one peak a gauge.
type span int

const (
	sinceReset span = iota
	thisStep
	sinceReading
	sinceStart // never starts again
	spans
)

func (l *Ledger) peaks(s span) stats.Peaks {
	n := &l.device
	return history.Higher(l.earlier[s], stats.Peaks{
		Requested: n.requestedBytes.peak, Allocated: n.allocatedBytes.peak,
		Active: max(n.allocatedBytes.peak, n.pendingBytes.peak), Reserved: n.reservedBytes.peak,
	})
}

// restart returns the peaks of a span and starts it again.
func (l *Ledger) restart(s span) (ended stats.Peaks) {
	for each := range spans {
		l.earlier[each] = l.peaks(each)
	}
	n := &l.device
	for _, g := range []*gauge{&n.requestedBytes, &n.allocatedBytes, &n.reservedBytes} {
		g.peak = g.total()
	}
	n.pendingBytes.peak = n.active()
	ended, l.earlier[s] = l.earlier[s], stats.Peaks{}
	return ended
}

// foldStepPeak comes before any change to the live bytes off the device, which the device's peak leaves out.
func (l *Ledger) foldStepPeak() {
	l.stepPeak = max(l.stepPeak, l.restart(thisStep).Allocated+l.host.allocatedBytes.total()+l.asleep.allocatedBytes.total())
}

// EndStep returns the peak of live bytes in a step of the program's loop, and what the collector freed.
func (l *Ledger) EndStep() (peak, dropped int64) {
	l.foldStepPeak()
	peak, dropped = l.stepPeak, l.counts[DroppedBytes]
	l.stepPeak, l.counts[DroppedBytes] = 0, 0
	return peak, dropped
}

// ResetPeaks lowers every peak to its current value.
func (l *Ledger) ResetPeaks() {
	l.restart(sinceReset)
	for _, n := range []*side{&l.device, &l.host} {
		for _, g := range []*gauge{&n.allocations, &n.allocatedBytes, &n.requestedBytes, &n.splits, &n.splitBytes, &n.segments, &n.reservedBytes} {
			g.resetPeaks()
		}
		n.oversizeAllocations.ResetPeak()
		n.oversizeSegments.ResetPeak()
		n.pending.resetPeaks(&n.allocations)
		n.pendingBytes.resetPeaks(&n.allocatedBytes)
	}
}

// Overflow returns the counters of the host's side.
func (l *Ledger) Overflow() stats.Overflow {
	n := &l.host
	return stats.Overflow{
		Allocations: n.allocations.byKind().All, AllocatedBytes: n.allocatedBytes.byKind().All,
		ActiveBytes: n.pendingBytes.plus(n.allocatedBytes).byKind().All, ReservedBytes: n.reservedBytes.byKind().All,
	}
}

// Stats returns the ledger's part of the counters.
func (l *Ledger) Stats() stats.Stats {
	n, count := &l.device, &l.counts
	s := stats.Stats{
		RequestedBytes: n.requestedBytes.byKind(), AllocatedBytes: n.allocatedBytes.byKind(), ReservedBytes: n.reservedBytes.byKind(),
		ActiveBytes: n.pendingBytes.plus(n.allocatedBytes).byKind(), InactiveSplitBytes: n.splitBytes.byKind(),
		Allocations: n.allocations.byKind(), Active: n.pending.plus(n.allocations).byKind(),
		InactiveSplit: n.splits.byKind(), Segments: n.segments.byKind(),
		OversizeAllocations: n.oversizeAllocations.Stat(), OversizeSegments: n.oversizeSegments.Stat(), MaxSplitSize: l.Rules.MaxSplit,
		Hits: int64(l.serial) - l.host.allocations.everAdded() - count[ServedMisses], Misses: count[Misses], Retries: count[Retries],
		SyncAllStreams: count[SyncAllStreams], DeviceAllocs: count[deviceAllocs], DeviceFrees: count[deviceFrees],
		Pages: l.pages, ChangedToPages: count[ChangesToPages] > 0, Overflow: l.Overflow(),
		Sleep: stats.Sleep{LiveBytes: l.asleep.allocatedBytes.total(), Sleeps: count[Sleeps], Wakes: count[Wakes]},
	}
	p := l.peaks(sinceReset)
	s.RequestedBytes.All.Peak, s.AllocatedBytes.All.Peak = p.Requested, p.Allocated
	s.ActiveBytes.All.Peak, s.ReservedBytes.All.Peak = p.Active, p.Reserved
	if s.MaxSplitSize == Unset {
		s.MaxSplitSize = -1
	}
	for _, failures := range l.failures {
		s.Failures += failures
	}
	return s
}

// Reading returns what the ledger adds to its Stats in a reading. The peaks are those since the last.
func (l *Ledger) Reading() stats.Reading {
	return stats.Reading{RequestSizes: l.device.requestSizes, FailuresByCause: maps.Clone(l.failures), RecentPeaks: l.restart(sinceReading)}
}
