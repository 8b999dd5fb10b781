package allocator_test

import (
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/testenv"
)

type growableMaker interface {
	NewGrowable(int64, allocator.Stream) (*allocator.Growable, error)
}

func (r rig) growable(from growableMaker, most, size int64, s allocator.Stream) *allocator.Growable {
	r.t.Helper()
	g, err := from.NewGrowable(most, s)
	must(r.t, err)
	must(r.t, g.Resize(size))
	return g
}

func (r rig) memoryCalls() int64 {
	return r.dev.Count(sim.CallAlloc, sim.CallFree, sim.CallCreate, sim.CallRelease, sim.CallMap, sim.CallUnmap, sim.CallSetAccess, sim.CallMemInfo)
}

func TestGrowableReachesAllThatIsSpare(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		r := newRig(t, 24*gib, conf, sim.BookkeepingOnly())
		r.alloc(14*gib, legacy)
		r.free(r.alloc(4*gib, r.stream()), r.alloc(5*gib, legacy))
		g := r.growable(r, 64*gib, 0, r.stream())
		start := g.Buffer().Ptr()
		var err error
		for err == nil {
			err = g.Resize(g.Len() + 30*mib + 7)
		}
		_ = oomOf(t, err)
		equal(t, "at least 9.9 GiB", g.Len() >= 10*gib*99/100, true)
		equal(t, "address", g.Buffer().Ptr(), start)
	})
}

func TestGrowablesThatGrowByTurnsWasteUnderAPageEach(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		r := newRig(t, 24*gib, conf, sim.BookkeepingOnly())
		var all []*allocator.Growable
		for range 64 {
			all = append(all, r.growable(r, gib, 0, legacy))
		}
		equal(t, "reserved while empty", r.Reserved(), 0)
		for i := range 64 * 100 {
			must(t, all[i%64].Resize(all[i%64].Len()+300_001))
		}
		equal(t, "within a page each", r.Reserved()-r.Allocated() < 64*2*mib, true)
		equal(t, "buffers", r.Stats().Allocations.All.Added, 64)
		for _, g := range all {
			must(t, g.Free())
		}
		r.closeClean()
	})
}

func TestGrowableCallsNoDriverWithinItsPages(t *testing.T) {
	r := newRig(t, gib, "")
	g := r.growable(r, gib, 9*mib, legacy)
	before := r.memoryCalls() + r.hostWaits()
	for _, size := range []int64{9*mib + 1, 10 * mib, mib, 0, 10 * mib} {
		must(t, g.Resize(size))
		equal(t, "allocated", r.Allocated(), (size+511)/512*512)
	}
	equal(t, "driver calls", r.memoryCalls()+r.hostWaits(), before)
}

func TestViewIsStaleOnceCutShort(t *testing.T) {
	r := newRig(t, gib, "")
	g := r.growable(r, gib, 1000, legacy)
	short := g.Buffer()
	must(t, g.Resize(5000))
	long := g.Buffer()
	front, err := long.Slice(0, 2000)
	must(t, err)
	must(t, g.Resize(2000))
	must(t, g.Resize(5000))
	equal(t, "live: short, front, long, new", [4]bool{short.Live(), front.Live(), long.Live(), g.Buffer().Live()}, [4]bool{true, true, false, true})
	wantErr(t, short.Free(), allocator.ErrNotLive)
	wantErr(t, r.FreePtr(short.Ptr()), allocator.ErrNotLive)
	wantErr(t, g.Resize(gib+1), allocator.ErrSize)
	must(t, g.Free())
	equal(t, "live after the free", short.Live(), false)
	wantErr(t, g.Free(), allocator.ErrNotLive)
	wantErr(t, g.Resize(1), allocator.ErrNotLive)
}

func TestGrowableInAScope(t *testing.T) {
	r := newRig(t, gib, "")
	tenant := r.Scope("tenant")
	request := tenant.Scope("request")
	must(t, tenant.SetLimit(10*mib))
	kept, dropped := r.growable(request, gib, 4*mib, legacy), r.growable(request, gib, 5*mib, legacy)
	equal(t, "cause", oomOf(t, dropped.Resize(7*mib)).Cause, allocator.CauseLimit)
	must(t, request.Escape(kept.Buffer()))
	must(t, kept.Buffer().SetLabel("cache"))
	must(t, request.Close())
	wantErr(t, dropped.Resize(1), allocator.ErrNotLive)
	must(t, kept.Resize(10*mib))
	equal(t, "holder", r.Holders()[0], allocator.Holder{Label: "cache", Buffers: 1, Bytes: 10 * mib})
	r.check()
	must(t, tenant.Close())
	r.closeClean()
}

func TestGrowableRefusals(t *testing.T) {
	_, err := newRig(t, gib, "", sim.NoVirtualMemory()).NewGrowable(mib, legacy)
	wantErr(t, err, errors.ErrUnsupported)
	r := newRig(t, gib, "")
	s, p := r.stream(), r.pool(allocator.Segments)
	own, recorded := r.growable(r, gib, mib, s), r.growable(r, gib, mib, r.stream())
	must(t, recorded.RecordStream(s))
	r.during(p, func() {
		wantErr(t, own.Resize(2*mib), allocator.ErrCapture)
		wantErr(t, recorded.Resize(0), allocator.ErrCapture)
		must(t, recorded.Resize(8*mib))
	}, s)
	must(t, errors.Join(p.Close(), own.Free(), recorded.Resize(0)))
	_, leaked := errors.AsType[*allocator.LeakError](r.Close())
	equal(t, "an empty one is a leak", leaked, true)
	must(t, recorded.Free())
	equal(t, "left on the device", r.dev.Resources(), sim.Resources{})
}

func TestFreedGrowablesLeaveNoAddressesBehind(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		r := newRig(t, gib, conf, sim.BookkeepingOnly())
		for i := range int64(2000) {
			must(t, r.growable(r, gib, i%3*4*mib, legacy).Free())
			r.dev.Finish()
		}
		equal(t, "few are left", r.dev.Resources().Reservations < 10 && r.Reserved() <= 16*mib, true)
	})
}

// The simulator checks the order of all work, and each buffer's first bytes must survive.
func TestGrowablesBesideOtherBuffers(t *testing.T) {
	for _, conf := range []string{"", paged, paged + ",history:50", "debug:True", "no_caching:True"} {
		for seed := range uint64(testenv.Size(6, 1)) {
			playGrowables(t, newRig(t, 96*mib, conf), rand.New(rand.NewPCG(seed, 1)))
		}
	}
}

func playGrowables(t *testing.T, r rig, random *rand.Rand) {
	streams, pool := []allocator.Stream{legacy, r.stream(), r.stream()}, r.pool(allocator.Policy(random.IntN(2)))
	event, err := r.dev.CreateEvent()
	must(t, err)
	type slot struct {
		*allocator.Growable
		stream allocator.Stream
	}
	slots := make([]slot, 4)
	for range 120 {
		i, other := random.IntN(len(slots)), streams[random.IntN(len(streams))]
		g, size := &slots[i], 8+random.Int64N(40*mib)>>random.IntN(4)
		switch op := random.IntN(10); {
		case g.Growable == nil:
			*g = slot{r.growable([]growableMaker{r, pool}[i%2], 64*mib, 0, other), other}
		case op < 5:
			before := g.Len()
			if err := g.Resize(size); err != nil {
				wantErr(t, err, cudaext.ErrOutOfMemory)
				equal(t, "length after a failure", g.Len(), before)
			} else if size > before {
				added, err := g.Buffer().Slice(before, size-before)
				must(t, errors.Join(err, r.dev.Fill(added.Ptr(), byte(i), min(added.Len(), 8), g.stream.Handle())))
				must(t, r.dev.Launch(g.stream.Handle(), sim.Work{Writes: []sim.Range{{Ptr: added.Ptr(), Size: added.Len()}}}))
			}
		case op < 7 && g.Len() > 0:
			must(t, errors.Join(g.RecordStream(other), r.dev.RecordEvent(event, g.stream.Handle()), r.dev.WaitEvent(other.Handle(), event)))
			must(t, r.dev.Launch(other.Handle(), sim.Work{Reads: []sim.Range{{Ptr: g.Buffer().Ptr(), Size: g.Len()}}}))
		case op == 7:
			if g.Len() > 0 {
				var first [1]byte
				must(t, r.dev.CopyToHost(first[:], g.Buffer().Ptr(), g.stream.Handle()))
				equal(t, "first byte", first[0], byte(i))
			}
			must(t, g.Free())
			g.Growable = nil
		default:
			if buf, err := r.Alloc(size, other); err == nil {
				must(t, r.dev.Launch(other.Handle(), sim.Work{Writes: []sim.Range{{Ptr: buf.Ptr(), Size: size}}}))
				r.free(buf)
			}
		}
		r.check()
	}
	for _, g := range slots {
		if g.Growable != nil {
			must(t, g.Free())
		}
	}
	must(t, r.dev.DestroyEvent(event))
	r.closeClean()
}
