package allocator_test

import (
	"errors"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
)

// twin is the placement rules of expandable_segments:False on one plain list. As a device between the
// allocator and the simulator, it learns of segments and events as they happen.
type twin struct {
	cudaext.Device
	t      tester
	pieces []*piece // each segment's in address order

	asking  *piece // the request being served
	freeing *piece
}

type piece struct {
	segment, addr cudaext.Ptr
	size          int64
	stream        allocator.Stream
	small, live   bool
	events        []cudaext.Event
}

func (p *piece) free() bool { return !p.live && len(p.events) == 0 }

func (w *twin) Alloc(size int64) (cudaext.Ptr, error) {
	if best := w.bestFit(w.asking); best != nil && w.asking.addr == 0 {
		w.t.Fatalf("asked the driver although %+v fits", *best)
	}
	w.asking.addr = 1 // later attempts come after a wait, with no search between
	ptr, err := w.Device.Alloc(size)
	if err == nil {
		w.pieces = append(w.pieces, &piece{segment: ptr, addr: ptr, size: size, stream: w.asking.stream, small: w.asking.small})
		w.asking.segment = ptr
	}
	return ptr, err
}

func (w *twin) Free(ptr cudaext.Ptr) error {
	err := w.Device.Free(ptr)
	w.pieces = slices.DeleteFunc(w.pieces, func(p *piece) bool {
		if p.segment == ptr && !p.free() {
			w.t.Fatalf("released the segment of %+v", *p)
		}
		return p.segment == ptr && err == nil
	})
	return err
}

func (w *twin) RecordEvent(e cudaext.Event, s cudaext.Stream) error {
	w.freeing.events = append(w.freeing.events, e)
	return w.Device.RecordEvent(e, s)
}

func (w *twin) QueryEvent(e cudaext.Event) (bool, error) {
	done, err := w.Device.QueryEvent(e)
	if done {
		w.complete(e)
	}
	return done, err
}

func (w *twin) SynchronizeEvent(e cudaext.Event) error {
	defer w.complete(e)
	return w.Device.SynchronizeEvent(e)
}

func (w *twin) complete(e cudaext.Event) {
	for _, p := range w.pieces {
		p.events = slices.DeleteFunc(p.events, func(other cudaext.Event) bool { return other == e })
	}
	w.merge()
}

func (w *twin) merge() {
	for i := len(w.pieces) - 1; i > 0; i-- {
		if p, next := w.pieces[i-1], w.pieces[i]; p.segment == next.segment && p.free() && next.free() {
			p.size += next.size
			w.pieces = slices.Delete(w.pieces, i, i+1)
		}
	}
}

func (w *twin) bestFit(want *piece) (best *piece) {
	for _, p := range w.pieces {
		fits := p.free() && p.stream == want.stream && p.small == want.small && p.size >= want.size
		if fits && (want.segment == 0 || p.segment == want.segment) &&
			(best == nil || p.size < best.size || p.size == best.size && p.addr < best.addr) {
			best = p
		}
	}
	return best
}

// place returns where the request just served should be.
func (w *twin) place() *piece {
	p := w.bestFit(w.asking)
	full := w.totals()[3]+w.asking.size > w.Info().TotalBytes/(2*mib)*(2*mib)
	if p == nil && (full || w.asking.addr != 0) { // there is no new segment, so a piece of the other kind will do
		other := *w.asking
		other.small = !other.small
		p = w.bestFit(&other)
	}
	if p == nil {
		w.t.Fatalf("nothing fits %+v", *w.asking)
		return nil
	}
	if rest := *p; rest.size-w.asking.size > mib || (p.small || w.asking.small) && rest.size > w.asking.size {
		p.size = w.asking.size
		rest.addr, rest.size = p.addr.Add(p.size), rest.size-p.size
		w.pieces = slices.Insert(w.pieces, slices.Index(w.pieces, p)+1, &rest)
	}
	p.live = true
	return p
}

// totals returns allocated, active, inactive-split and reserved bytes.
func (w *twin) totals() (sums [4]int64) {
	for i, p := range w.pieces {
		split := p.addr != p.segment || i+1 < len(w.pieces) && w.pieces[i+1].segment == p.segment
		for k, counts := range [4]bool{p.live, !p.free(), p.free() && split, true} {
			if counts {
				sums[k] += p.size
			}
		}
	}
	return sums
}

func TestPlacementAgreesWithNaiveTwin(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		dev := sim.New(rapid.Int64Range(20, 200).Draw(t, "capacity")*mib, sim.BookkeepingOnly())
		w := &twin{Device: dev, t: t}
		r := newRigOn(t, dev, w, allocator.WithConf(pytorch))
		streams := rapid.SampledFrom([]allocator.Stream{legacy, legacy, r.stream(), r.stream()})
		var bufs []allocator.Buffer
		var pieces []*piece
		tolerate := func(err error) bool {
			if !errors.Is(err, cudaext.ErrOutOfMemory) && !errors.Is(err, cudaext.ErrUnknown) {
				must(t, err)
			}
			return err == nil
		}
		alloc := func(t *rapid.T) {
			size, s := requestSizes.Draw(t, "size"), streams.Draw(t, "stream")
			w.asking = &piece{size: (size + 511) / 512 * 512, stream: s, small: size <= mib}
			if buf, err := r.Alloc(size, s); tolerate(err) {
				p := w.place()
				equal(t, "address", buf.Ptr(), p.addr)
				bufs, pieces = append(bufs, buf), append(pieces, p)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"alloc": alloc, "alloc too": alloc,
			"record": func(t *rapid.T) { tolerate(bufs[pick(t, bufs)].RecordStream(streams.Draw(t, "stream"))) },
			"free": func(t *rapid.T) {
				i := pick(t, bufs)
				w.freeing = pieces[i]
				r.free(bufs[i])
				w.freeing.live = false
				w.merge()
				bufs, pieces = slices.Delete(bufs, i, i+1), slices.Delete(pieces, i, i+1)
			},
			"finish": func(*rapid.T) { dev.Finish() },
			"empty":  func(*rapid.T) { tolerate(r.EmptyCache()) },
			"fail": func(t *rapid.T) {
				calls := []sim.Call{sim.CallAlloc, sim.CallFree, sim.CallQueryEvent}
				dev.FailNext(rapid.SampledFrom(calls).Draw(t, "call"), cudaext.ErrUnknown)
			},
			"": func(*rapid.T) {
				r.check()
				s := r.Stats()
				equal(t, "allocated, active, split, reserved", [4]int64{
					s.AllocatedBytes.All.Current, s.ActiveBytes.All.Current, s.InactiveSplitBytes.All.Current, s.ReservedBytes.All.Current,
				}, w.totals())
			},
		})
	})
}

var requestSizes = rapid.OneOf(
	rapid.Int64Range(1, 4096), rapid.Int64Range(mib/2, mib+1024),
	rapid.Map(rapid.Int64Range(2, 120), func(n int64) int64 { return n * mib / 2 }),
)

// pick draws an index, or skips the action if there is none.
func pick[T any](t *rapid.T, from []T) int {
	if len(from) == 0 {
		t.Skip("nothing to pick")
	}
	return rapid.IntRange(0, len(from)-1).Draw(t, "index")
}
