package allocator_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
)

// during runs f in a declared capture of the streams.
func (r rig) during(p *allocator.Pool, f func(), streams ...allocator.Stream) {
	r.t.Helper()
	must(r.t, p.Capturing(func() error { f(); return nil }, streams...))
}

func TestCaptureReusesOnlyItsOwnBuffers(t *testing.T) {
	r := newRig(t, gib, "")
	p, s := r.pool(allocator.Segments), r.stream()
	constant := allocIn(t, p, 16*mib, s)
	r.during(p, func() {
		r.free(constant)
		own := r.alloc(16*mib, s)
		equal(t, "the constant's memory is reused", own.Ptr() == constant.Ptr(), false)
		r.free(own)
		equal(t, "the next address", r.alloc(16*mib, s).Ptr(), own.Ptr())
	}, s)
}

func TestCaptureReusesWhatAnEarlierOneLeftPending(t *testing.T) {
	r := newRig(t, gib, "")
	p, s, side := r.pool(allocator.Segments), r.stream(), r.stream()
	for range 3 {
		r.during(p, func() {
			buf := r.alloc(16*mib, s)
			must(t, errors.Join(buf.RecordStream(side), buf.Free()))
		}, s, side)
		r.dev.Finish()
	}
	equal(t, "reserved", r.Reserved(), 16*mib)
}

func TestFailureBesideACaptureHoldsNoPages(t *testing.T) {
	for _, r := range []rig{newRig(t, 100*mib, paged), newRig(t, gib, paged+",memory_limit:100MiB")} {
		p, s := r.pool(allocator.Segments), r.stream()
		earlier := r.alloc(48*mib, r.stream())
		r.during(p, func() {
			r.free(earlier)
			r.oom(60*mib, legacy)
			r.alloc(40*mib, s)
		}, s)
	}
}

func TestWaitersAndACapture(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 100*mib, "")
		p, s := r.pool(allocator.Segments), r.stream()
		earlier := r.alloc(60*mib, r.stream())
		beside := make(chan error, 1)
		r.during(p, func() {
			r.free(earlier)
			go func() {
				_, err := r.AllocWait(context.Background(), legacy, 70*mib)
				beside <- err
			}()
			synctest.Wait()
			equal(t, "waiting for the capture to end", r.Stats().Waiting, 1)
			own, err := r.AllocWait(context.Background(), s, 20*mib)
			must(t, err)
			r.free(own...)
			_, err = r.AllocWait(context.Background(), s, 50*mib)
			wantErr(t, err, cudaext.ErrOutOfMemory)
		}, s)
		must(t, <-beside)
		synctest.Wait()
	})
}

func TestDebugModeDoesNotPoisonAGraphsMemory(t *testing.T) {
	r := newRig(t, gib, "debug:True")
	p, s := r.pool(allocator.Segments), r.stream()
	constant := allocIn(t, p, probe, s)
	must(t, r.dev.Fill(constant.Ptr(), 7, probe, s.Handle()))
	r.during(p, func() {}, s)
	r.free(constant)
	must(t, wantBytes(r.dev, "the constant", constant.Ptr(), 7, s.Handle()))
}

func TestClosingAGraphsPoolLeavesNothingWithoutCaching(t *testing.T) {
	r := newRig(t, gib, "no_caching:True")
	p, closed, s := r.pool(allocator.Segments), r.pool(allocator.Segments), r.stream()
	constant := r.alloc(16*mib, s)
	must(t, closed.Close())
	r.during(p, func() {
		r.free(constant)
		must(t, closed.Close())
	}, s)
	must(t, p.Close())
	equal(t, "reserved", r.Reserved(), 0)
}

func TestAdviceSuitsPoolsAndGraphs(t *testing.T) {
	// pin leaves 190 MiB idle in a pool, behind a live buffer.
	pin := func(r rig, p *allocator.Pool) {
		r.free(allocIn(r.t, p, 200*mib, legacy))
		allocIn(r.t, p, 10*mib, legacy)
	}
	for conf, fix := range map[string]string{pytorch: slack, paged: ""} {
		r := newRig(t, 220*mib, conf)
		pin(r, r.pool(allocator.Segments))
		oom := r.oom(100*mib, legacy)
		equal(t, "the fix for idle memory in a pool", oom.Fix, fix)
		equal(t, "the pool is blamed", strings.Contains(oom.Error(), "belongs to another pool"), true)
		if fix != "" {
			r = newRig(t, 220*mib, conf+","+fix)
			pin(r, r.pool(allocator.Segments))
			r.alloc(100*mib, legacy)
		}
	}

	// Only pages would fit this within the device, and no setting gives a pool those.
	r := newRig(t, 400*mib, pytorch+",memory_limit:200MiB")
	r.free(r.alloc(200*mib, legacy))
	r.alloc(10*mib, legacy)
	_, err := r.pool(allocator.Segments).AllocWait(context.Background(), legacy, 300*mib)
	oom, _ := errors.AsType[*allocator.OOMError](err)
	equal(t, "a waiter is told of a setting that its pool ignores", oom == nil || strings.Contains(oom.Fix, paged), false)

	r = newRig(t, 100*mib, "")
	p, s := r.pool(allocator.Segments), r.stream()
	r.during(p, func() {
		r.free(r.alloc(60*mib, s))
		equal(t, "advice during the capture", strings.Contains(r.oom(70*mib, s).Advice[0], "capture a smaller batch"), true)
	}, s)
	equal(t, "advice after it", strings.Contains(r.oom(70*mib, s).Advice[0], "Close the pool"), true)
}

func TestCaptureByBeginAndEnd(t *testing.T) {
	r := newRig(t, gib, "")
	s := r.stream()
	begin := func() *allocator.Capture {
		capture, err := r.pool(allocator.Segments).BeginCapture(s)
		must(t, err)
		r.free(r.alloc(16*mib, s))
		return capture
	}
	failed := begin()
	must(t, failed.Abort())
	wantErr(t, failed.End(), allocator.ErrCapture)
	equal(t, "kept for the aborted capture", r.Stats().GraphBytes, 0)

	capture := begin()
	none, err := r.pool(allocator.Segments).BeginCapture(s)
	wantErr(t, err, allocator.ErrCapture)
	must(t, none.Abort())
	ended := make(chan error)
	go func() { ended <- capture.End() }()
	must(t, <-ended)
	must(t, errors.Join(capture.End(), capture.Abort(), r.EmptyCache()))
	equal(t, "kept for the graph", r.Stats().GraphBytes, 16*mib)
	equal(t, "reserved", r.Reserved(), 16*mib)
}
