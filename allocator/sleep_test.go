package allocator_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/testenv"
)

// model is a pool of pages with filled buffers of several kinds, and idle memory between.
type model struct {
	*allocator.Pool
	r       rig
	stream  allocator.Stream
	cache   *allocator.Growable
	buffers []allocator.Buffer
}

func (r rig) model() *model {
	m := &model{Pool: r.pool(allocator.Pages), r: r, stream: r.stream()}
	for _, size := range []int64{1000, 5 * mib, 12 * mib, 3 * mib} {
		m.buffers = append(m.buffers, allocIn(r.t, m.Pool, size, m.stream))
	}
	r.free(m.buffers[2])
	m.cache = r.growable(m.Pool, gib, 3*mib, m.stream)
	m.buffers[2] = m.cache.Buffer()
	for i, buf := range m.buffers {
		r.fill(buf, byte(i+1), m.stream)
	}
	return m
}

func (m *model) verify() {
	m.r.t.Helper()
	for i, buf := range m.buffers {
		m.r.wantFill(buf, byte(i+1), m.stream)
	}
	m.r.check()
}

func (m *model) free() {
	m.r.free(m.buffers[0], m.buffers[1], m.buffers[3])
	must(m.r.t, m.cache.Free())
}

func TestSleepGivesAllBackAndWakeRestoresIt(t *testing.T) {
	for _, conf := range []string{"", paged, "debug:True"} {
		r := newRig(t, 64*mib, conf)
		m := r.model()
		live := r.Allocated()
		must(t, m.Sleep(allocator.KeepContents))
		must(t, m.Sleep(allocator.DiscardContents))
		r.check()
		s := r.Stats()
		equal(t, "reserved, allocated, the pool's", [3]int64{r.Reserved(), r.Allocated(), m.Stats().ReservedBytes.Current}, [3]int64{})
		equal(t, "sleeping, the pool's", [2]int64{s.Sleep.LiveBytes, m.Stats().SleepingBytes}, [2]int64{live, live})
		rounding := s.Sleep.HostBytes - live
		equal(t, "each is saved in whole pages of the host", rounding >= 0 && rounding < int64(len(m.buffers)*os.Getpagesize()), true)
		equal(t, "in the table", strings.Contains(s.String(), "Growable buffers: 1\nSleep: 11.00 MiB asleep"), true)
		_, err := m.Alloc(1, m.stream)
		wantErr(t, err, allocator.ErrAsleep)
		wantErr(t, m.cache.Resize(4*mib), allocator.ErrAsleep)

		other := r.alloc(63*mib, legacy)
		r.fill(other, 9, legacy)
		r.free(other)
		must(t, errors.Join(m.Wake(t.Context()), m.Wake(t.Context())))
		equal(t, "allocated, saved", [2]int64{r.Allocated(), r.Stats().Sleep.HostBytes}, [2]int64{live, 0})
		m.verify()
		must(t, m.cache.Resize(9*mib))
		m.free()
		r.closeClean()
	}
}

func TestFreeingWhileAsleep(t *testing.T) {
	r := newRig(t, 64*mib, "")
	m := r.model()
	big := allocIn(t, m.Pool, 32*mib, m.stream)
	must(t, errors.Join(big.RecordStream(legacy), m.Sleep(allocator.KeepContents), big.Free()))
	r.check()
	r.alloc(30*mib, legacy) // so there is no room for what was freed
	must(t, m.Wake(t.Context()))
	m.verify()

	r = newRig(t, 64*mib, "")
	m = r.model()
	must(t, m.Sleep(allocator.KeepContents))
	m.free()
	equal(t, "saved", r.Stats().Sleep.HostBytes, 0)
	r.closeClean()
}

func TestSimulatorReportsWorkOnSleepingMemory(t *testing.T) {
	dev := sim.New(64 * mib)
	a, err := allocator.New(dev, allocator.WithoutEnvironment())
	must(t, err)
	m := rig{a, t, dev}.model()
	must(t, m.Sleep(allocator.DiscardContents))
	equal(t, "saved", a.Stats().Sleep.HostBytes, 0)
	_ = dev.Fill(m.buffers[1].Ptr(), 1, 8, m.stream.Handle())
	dev.Finish()
	equal(t, "reported", dev.Err() != nil, true)
}

func TestSleepRefusals(t *testing.T) {
	r := newRig(t, 128*mib, "sleep_host_limit:16MiB")
	wantErr(t, r.pool(allocator.Segments).Sleep(allocator.KeepContents), errors.ErrUnsupported)
	first, second := r.model(), r.model()
	must(t, first.Sleep(allocator.KeepContents))
	wantErr(t, second.Sleep(allocator.KeepContents), allocator.ErrSleepLimit)
	equal(t, "asleep", second.Asleep(), false)
	second.verify()
	r.during(r.pool(allocator.Segments), func() {
		wantErr(t, second.Sleep(allocator.DiscardContents), allocator.ErrCapture)
		wantErr(t, first.Wake(t.Context()), allocator.ErrCapture)
	}, r.stream())
	wantErr(t, first.Capturing(func() error { return nil }, first.stream), allocator.ErrAsleep)
}

func TestWakeWaitsForRoomAndCallbacksMayPutPoolsToSleep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 32*mib, "")
		first := r.model()
		must(t, first.Sleep(allocator.KeepContents))
		held := r.alloc(24*mib, legacy)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		wantErr(t, first.Wake(ctx), context.DeadlineExceeded)
		equal(t, "asleep, with nothing taken", first.Asleep() && r.Reserved() == 24*mib, true)
		time.AfterFunc(time.Second, func() { r.free(held) })
		must(t, first.Wake(t.Context()))
		first.verify()

		r.OnPressure(func(int64) { must(t, first.Sleep(allocator.KeepContents)) })
		r.free(r.alloc(30*mib, legacy))
		must(t, first.Wake(t.Context()))
		first.verify()
	})
}

func TestFailureAtAnyCallOfResizeSleepOrWakeLosesNothing(t *testing.T) {
	for _, fault := range []error{cudaext.ErrUnknown, cudaext.ErrOutOfMemory} {
		for _, lasting := range []int{1, 1000} {
			for at, reached := 1, true; reached; at += testenv.Size(1, 7) {
				r := newRig(t, 40*mib, paged)
				m := r.model()
				must(t, m.cache.RecordStream(legacy))
				calls := 0
				r.dev.Intercept(func(sim.Call) error {
					if calls++; calls >= at && calls < at+lasting {
						return fault
					}
					return nil
				})
				_ = errors.Join(m.cache.Resize(20*mib), m.cache.Resize(3*mib), m.cache.Resize(6*mib), m.Sleep(allocator.KeepContents), m.Wake(t.Context()))
				r.dev.Intercept(nil)
				reached = calls >= at
				must(t, errors.Join(r.Check(), m.Wake(t.Context()), r.EmptyCache()))
				m.verify()
				m.free()
				r.closeClean()
			}
		}
	}
}

func TestSleepCountsWhatTheHostHolds(t *testing.T) {
	r := newRig(t, 64*mib, "sleep_host_limit:3MiB")
	first, second := r.pool(allocator.Pages), r.pool(allocator.Pages)
	var buffers []allocator.Buffer
	for range 8 {
		buffers = append(buffers, allocIn(t, first, mib/4, legacy))
	}
	must(t, first.Sleep(allocator.KeepContents))
	r.free(buffers[1:]...)
	equal(t, "while one buffer pins the copy of all", r.Stats().Sleep.HostBytes, 2*mib)
	allocIn(t, second, 2*mib, legacy)
	wantErr(t, second.Sleep(allocator.KeepContents), allocator.ErrSleepLimit)
	r.check()
	r.free(buffers[0])
	equal(t, "once it has gone", r.Stats().Sleep.HostBytes, 0)

	tiny := r.pool(allocator.Pages)
	allocIn(t, tiny, 1, legacy)
	must(t, tiny.Sleep(allocator.KeepContents))
	equal(t, "of one byte", r.Stats().Sleep.HostBytes, int64(os.Getpagesize()))
}
