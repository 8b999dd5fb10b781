package allocator_test

import (
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
)

func TestRecordStreamDelaysReuseAndPoolsEvents(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		r := newRig(t, gib, conf)
		first, second := r.stream(), r.stream()
		for range 5 {
			buf := r.alloc(1024, legacy)
			for _, s := range []allocator.Stream{first, second, first, legacy} {
				must(t, buf.RecordStream(s))
			}
			r.free(buf)
			must(t, r.dev.SynchronizeStream(first.Handle()))
			early := r.alloc(1024, legacy)
			equal(t, "reused with one stream pending", early.Ptr() == buf.Ptr(), false)
			must(t, r.dev.SynchronizeStream(second.Handle()))
			late := r.alloc(1024, legacy)
			equal(t, "address once both are done", late.Ptr(), buf.Ptr())
			r.free(early, late)
		}
		equal(t, "events recorded", r.dev.Count(sim.CallRecordEvent), 10)
		equal(t, "events created", r.dev.Count(sim.CallCreateEvent), 2)
		r.closeClean()
	})
}

func TestAdoptStream(t *testing.T) {
	r := newRig(t, gib, "")
	adopt := func(handle cudaext.Stream) allocator.Stream {
		s, err := r.AdoptStream(handle)
		must(t, err)
		return s
	}
	equal(t, "handles 0 and 1", [2]allocator.Stream{adopt(0), adopt(1)}, [2]allocator.Stream{})
	_, err := r.AdoptStream(2)
	wantErr(t, err, allocator.ErrStream)
	wantErr(t, legacy.Retire(), allocator.ErrStream)

	handle, err := r.dev.CreateStream()
	must(t, err)
	s := adopt(handle)
	equal(t, "adopted again", adopt(handle), s)
	must(t, s.Retire())
	must(t, s.Retire())
	_, err = r.Alloc(1, s)
	wantErr(t, err, allocator.ErrStream)
	wantErr(t, r.alloc(1, legacy).RecordStream(s), allocator.ErrStream)
	equal(t, "the id is reused with the handle", adopt(handle).ID() == s.ID(), false)
	must(t, r.dev.DestroyStream(handle))
}

func TestRetiredStreamsCachePassesOnAfterItsWork(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		r := newRig(t, gib, conf)
		r.raiseBudget(conf, 200*mib)
		old := r.stream()
		idle, survivor := r.alloc(40*mib, old), r.alloc(40*mib, old)
		must(t, r.dev.Fill(idle.Ptr(), 1, idle.Len(), old.Handle()))
		r.free(idle)
		must(t, old.Retire())

		early := r.alloc(40*mib, r.stream())
		equal(t, "reused before the last event", early.Ptr() == idle.Ptr(), false)
		r.dev.Finish()
		next := r.stream()
		equal(t, "address after it", r.alloc(40*mib, next).Ptr(), idle.Ptr())
		r.free(survivor)
		equal(t, "address of a buffer that outlived its stream", r.alloc(40*mib, next).Ptr(), survivor.Ptr())
	})
}

func TestRetiredStreamStillGuardsItsUses(t *testing.T) {
	r := newRig(t, gib, "")
	s, buf := r.stream(), r.alloc(1024, legacy)
	must(t, buf.RecordStream(s))
	must(t, s.Retire())
	records := r.dev.Count(sim.CallRecordEvent)
	r.free(buf)
	equal(t, "records on a destroyed stream", r.dev.Count(sim.CallRecordEvent)-records, 0)
	equal(t, "reused early", r.alloc(1024, legacy).Ptr() == buf.Ptr(), false)
	r.dev.Finish()
	equal(t, "address afterwards", r.alloc(1024, legacy).Ptr(), buf.Ptr())
}

func TestStreamForEachRequestGathersNothing(t *testing.T) {
	eachPolicy(t, func(t *testing.T, conf string) {
		r := newRig(t, gib, conf)
		weights := r.alloc(mib, legacy)
		var warm sim.Resources
		for i := range 200 {
			s := r.stream()
			must(t, weights.RecordStream(s))
			r.free(r.alloc(5*mib, s), r.alloc(100, s))
			must(t, s.Retire())
			r.dev.Finish()
			if i == 5 {
				warm = r.dev.Resources()
			}
		}
		equal(t, "held on the device", r.dev.Resources(), warm)
	})
}

func TestFailedRecordHoldsTheBlockUntilItIsSafe(t *testing.T) {
	r := newRig(t, gib, pytorch)
	s := r.stream()
	freeBlind := func() allocator.Buffer {
		buf := r.alloc(1024, legacy)
		must(t, buf.RecordStream(s))
		r.dev.FailNext(sim.CallRecordEvent, cudaext.ErrUnknown)
		wantErr(t, buf.Free(), cudaext.ErrUnknown)
		equal(t, "live", buf.Live(), false)
		r.dev.Finish()
		return buf
	}
	blind := freeBlind()
	witness := r.alloc(1024, legacy)
	equal(t, "reused with no event to vouch for it", witness.Ptr() == blind.Ptr(), false)
	must(t, witness.RecordStream(s))
	r.free(witness)
	r.dev.Finish()
	again := r.alloc(1024, legacy)
	equal(t, "address after a later event", again.Ptr(), blind.Ptr())
	r.free(again)

	freeBlind()
	must(t, r.EmptyCache())
	equal(t, "reserved after a wait for the context", r.Reserved(), 0)
}

func TestFailedRecordStreamStillGuards(t *testing.T) {
	r := newRig(t, gib, "")
	buf := r.alloc(1024, legacy)
	r.dev.FailNext(sim.CallCreateEvent, cudaext.ErrUnknown)
	wantErr(t, buf.RecordStream(r.stream()), cudaext.ErrUnknown)
	r.free(buf)
	equal(t, "pending", r.Stats().PendingBytes(), 1024)
	r.closeClean()
}

func TestRetiringGathersNothing(t *testing.T) {
	r := newRig(t, gib, "")
	r.dev.FailNext(sim.CallDestroyStream, cudaext.ErrUnknown)
	wantErr(t, r.stream().Retire(), cudaext.ErrUnknown)
	for range 50 {
		r.dev.Finish()
		must(t, r.stream().Retire())
	}
	equal(t, "held", r.dev.Resources(), sim.Resources{Events: 1})
}

func TestKnownStreamCanBeFoundAfterClose(t *testing.T) {
	r := newRig(t, gib, "")
	s, buf := r.stream(), r.alloc(1, legacy)
	equal(t, "Close reports the buffer", r.Close() != nil, true)
	found, err := r.AdoptStream(s.Handle())
	must(t, err)
	equal(t, "stream", found, s)
	r.free(buf)
}
