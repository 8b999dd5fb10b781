package replay

import (
	"sync"
	"sync/atomic"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/simconfig"
)

// addresses has the device hand out those that the run's driver did, since they break ties
// between blocks of one size.
type addresses struct {
	offered []trace.Hint // for the present event
	ranges  atomic.Int64 // handed out so far
}

// mostOffered bounds the search for each range. One call seldom gets more than two.
const mostOffered = 256

func (a *addresses) option(c *simconfig.Config) {
	c.Place = func(size int64, fits func(cudaext.Ptr) bool) cudaext.Ptr {
		a.ranges.Add(1)
		for i, h := range a.offered[:min(len(a.offered), mostOffered)] {
			if p := cudaext.Ptr(h.Addr); size-granule < h.Value && h.Value <= size && fits(p) {
				copy(a.offered[1:], a.offered[:i])
				a.offered = a.offered[1:]
				return p
			}
		}
		return 0
	}
}

// hinted is a device on which work completes when a trace says so, or when the allocator waits
// for it. The simulator underneath still counts the calls. It is for one goroutine, and for those
// that AllocWait starts, so mu guards it.
type hinted struct {
	*sim.Device
	mu       sync.Mutex
	now      int32  // the index of the present event
	serial   uint64 // of the latest mark
	allDone  uint64 // marks up to this one are complete
	waits    uint64
	marks    map[cudaext.Event]mark
	byHandle map[cudaext.Stream]*progress
	streams  []*progress // in the order of opening
	touched  []*progress // during the present event
	// moving says that marks now guard pages that move. The run may have had no such marks, so
	// those up to movesDone are complete without a hint.
	moving    bool
	movesDone uint64
	// repeating says that the present call stands for the rest of one that had already missed in the
	// run. Until it misses too, its polls are none of the run's, and learn nothing new.
	repeating bool
	// nextHandle is that of the next stream. Under the peer's rules any is valid.
	nextHandle cudaext.Stream
}

// progress is how far one stream's work has got.
type progress struct {
	doneAt     int32  // marks from events up to this one are complete
	doneSerial uint64 // and so are those up to this one
	queries    int64  // answered with no, during the present event
	coming     []trace.Hint
}

// mark is where an event of the driver's was last recorded.
type mark struct {
	stream *progress
	at     int32
	serial uint64
	move   bool
}

func newHinted(d *sim.Device) *hinted {
	h := &hinted{Device: d, marks: map[cudaext.Event]mark{}, byHandle: map[cudaext.Stream]*progress{}}
	h.open(0)
	return h
}

// open adds the next stream. One that is given the default stream's handle has no marks of its own.
func (d *hinted) open(handle cudaext.Stream) {
	d.mu.Lock()
	defer d.mu.Unlock()
	s := &progress{doneAt: -1}
	if d.streams = append(d.streams, s); handle != 0 || len(d.streams) == 1 {
		d.byHandle[handle] = s
	}
}

// begin starts an event. What was to complete during the last one now has.
func (d *hinted) begin(i int, moving, repeating bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, s := range d.touched {
		for _, h := range s.coming {
			s.doneAt = max(s.doneAt, h.UpTo)
		}
		s.queries, s.coming = 0, s.coming[:0]
	}
	d.now, d.moving, d.repeating, d.touched = int32(i), moving, repeating, d.touched[:0]
}

func (d *hinted) done(h trace.Hint) {
	d.mu.Lock()
	defer d.mu.Unlock()
	s := d.streams[h.Stream]
	s.coming, d.touched = append(s.coming, h), append(d.touched, s)
}

// waited notes a wait of the program's or a step, either of which gives moves time to complete.
func (d *hinted) waited(counts bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.movesDone = d.serial; counts {
		d.waits++
	}
}

// finishAll is a wait for all work.
func (d *hinted) finishAll() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.allDone = d.serial
	d.waits++
}

func (d *hinted) HostWaits() uint64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.waits
}

func (d *hinted) RecordEvent(e cudaext.Event, s cudaext.Stream) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.serial++
	d.marks[e] = mark{d.byHandle[s], d.now, d.serial, d.moving}
	return d.Device.RecordEvent(e, s)
}

func (d *hinted) QueryEvent(e cudaext.Event) (bool, error) {
	if _, err := d.Device.QueryEvent(e); err != nil {
		return false, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	m := d.marks[e]
	s := m.stream
	if s == nil {
		return true, nil
	}
	for ; !d.repeating && len(s.coming) > 0 && s.coming[0].Value <= s.queries; s.coming = s.coming[1:] {
		s.doneAt = max(s.doneAt, s.coming[0].UpTo)
	}
	if m.at <= s.doneAt || m.serial <= max(d.allDone, s.doneSerial) || m.move && m.serial <= d.movesDone {
		return true, nil
	}
	if !d.repeating {
		s.queries, d.touched = s.queries+1, append(d.touched, s)
	}
	return false, nil
}

func (d *hinted) MemInfo() (free, total int64, err error) {
	d.missed()
	return d.Device.MemInfo()
}

func (d *hinted) Alloc(size int64) (cudaext.Ptr, error) {
	d.missed()
	return d.Device.Alloc(size)
}

func (d *hinted) missed() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.repeating = false
}

func (d *hinted) SynchronizeEvent(e cudaext.Event) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if m := d.marks[e]; m.stream != nil {
		m.stream.doneSerial = max(m.stream.doneSerial, m.serial)
	}
	d.waits++
	return d.Device.SynchronizeEvent(e)
}

func (d *hinted) Synchronize() error {
	d.finishAll()
	return d.Device.Synchronize()
}

func (d *hinted) Free(p cudaext.Ptr) error {
	d.finishAll()
	return d.Device.Free(p)
}

func (d *hinted) CreateStream() (cudaext.Stream, error) { return d.nextHandle, nil }

func (d *hinted) DestroyStream(cudaext.Stream) error { return nil }

// Graphs has only the calls that an allocator makes: a replay captures no work.
func (d *hinted) Graphs() (cudaext.Graphs, error) { return noGraphs{}, nil }

type noGraphs struct{ cudaext.Graphs }

func (noGraphs) IsCapturing(cudaext.Stream) (bool, error) { return false, nil }

func (noGraphs) Relaxed(f func() error) error { return f() }
