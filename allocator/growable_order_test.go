package allocator_test

import (
	"errors"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext/sim"
)

// readOn queues a read of all of g on a stream other than its own.
func (r rig) readOn(g *allocator.Growable, reader allocator.Stream) {
	must(r.t, errors.Join(r.dev.Synchronize(), g.RecordStream(reader)))
	must(r.t, r.dev.Launch(reader.Handle(), sim.Work{Reads: []sim.Range{{Ptr: g.Buffer().Ptr(), Size: g.Len()}}}))
}

func (r rig) writeFrom(g *allocator.Growable, offset int64, s allocator.Stream) {
	must(r.t, r.dev.Launch(s.Handle(), sim.Work{Writes: []sim.Range{{Ptr: g.Buffer().Ptr().Add(offset), Size: g.Len() - offset}}}))
}

func TestRegrowthComesAfterThoseWhoReadWhatWasCutOff(t *testing.T) {
	for _, c := range []struct{ first, cut, again int64 }{
		{1000, 600, 1000}, {9 * mib, 600, 1000}, {9 * mib, 1024, 1025}, {9 * mib, 0, 20 * mib},
	} {
		for _, retire := range []bool{false, true} {
			r := newRig(t, gib, "")
			own, reader := r.stream(), r.stream()
			g := r.growable(r, gib, c.first, own)
			r.readOn(g, reader)
			if retire {
				must(t, reader.Retire())
			}
			waits := r.hostWaits()
			must(t, errors.Join(g.Resize(c.cut), g.Resize(c.again)))
			r.writeFrom(g, c.cut, own)
			equal(t, "waits on the host", r.hostWaits(), waits)
			r.check()
		}
	}
}

func TestGrowableLendsAfterItsStreamIsRetired(t *testing.T) {
	r := newRig(t, 32*mib, "")
	own, next := r.stream(), r.stream()
	g := r.growable(r, gib, 30*mib, own)
	r.writeFrom(g, 0, own)
	must(t, errors.Join(own.Retire(), g.Resize(mib)))
	wantErr(t, g.Resize(2*mib), allocator.ErrStream)
	r.writeFrom(r.growable(r, gib, 30*mib, next), 0, next)
}

func TestGrowableKeepsItsPagesInAGraphsPool(t *testing.T) {
	for _, policy := range []allocator.Policy{allocator.Segments, allocator.Pages} {
		r := newRig(t, 32*mib, paged)
		p, s := r.pool(policy), r.stream()
		g := r.growable(p, gib, 20*mib, s)
		r.during(p, func() {}, s)
		must(t, g.Resize(0))
		_ = r.oom(20*mib, legacy)
		must(t, g.Resize(30*mib))
		equal(t, "pages moved", r.Stats().Pages.Moved, 0)
		must(t, errors.Join(g.Free(), p.Close()))
		r.free(r.alloc(32*mib, legacy))
		r.closeClean()
	}
}

func TestGrowableUnderOtherSettings(t *testing.T) {
	for _, conf := range []string{"page_size:6MiB", paged + ",page_size:2MiB", "roundup_power2_divisions:4", "host_overflow:1GiB", "debug:True"} {
		r := newRig(t, 60*mib, conf)
		g := r.growable(r, 100*mib+1, 7*mib, legacy)
		found, err := r.Lookup(g.Buffer().Ptr())
		must(t, err)
		equal(t, "the buffer at its address", found, g.Buffer())
		for _, offset := range []int64{256, 512} {
			_, err = r.Lookup(g.Buffer().Ptr().Add(offset))
			wantErr(t, err, allocator.ErrNotLive)
		}
		must(t, errors.Join(g.Resize(60*mib), g.Resize(mib)))
		_ = oomOf(t, g.Resize(100*mib+1))
		must(t, errors.Join(g.Resize(60*mib), g.Free()))
		r.closeClean()
	}
}

func TestAdviceHelpsAGrowableBesidePinnedSegments(t *testing.T) {
	grow := func(conf string) error {
		r := newRig(t, gib, conf, sim.BookkeepingOnly())
		r.free(r.alloc(900*mib, legacy))
		r.alloc(2*mib, legacy)
		return r.growable(r, gib, 0, legacy).Resize(500 * mib)
	}
	must(t, grow(""))
	e := oomOf(t, grow(pytorch))
	equal(t, "cause", e.Cause, allocator.CauseFragmentation)
	must(t, grow(e.Fix))
}
