package allocator_test

import (
	"bytes"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext/sim"
)

func wantCopied(t *testing.T, buf allocator.Buffer, want string) {
	t.Helper()
	got := make([]byte, len(want))
	must(t, buf.CopyToHost(got))
	equal(t, "the bytes", string(got), want)
}

func wantNoCopy(t *testing.T, buf allocator.Buffer, size int, want error) {
	t.Helper()
	wantErr(t, buf.CopyFromHost(bytes.Repeat([]byte("!"), size)), want)
	wantErr(t, buf.CopyToHost(make([]byte, size)), want)
}

func TestCopiesStayInsideLiveBuffers(t *testing.T) {
	r := newRig(t, gib, "")
	buf, neighbour := r.filled(r.alloc(512, legacy), 'a', legacy), r.filled(r.alloc(512, legacy), 'n', legacy)
	part, err := buf.Slice(2, 3)
	must(t, err)
	wantNoCopy(t, buf, 1024, allocator.ErrSize)
	wantNoCopy(t, part, 4, allocator.ErrSize)
	wantNoCopy(t, allocator.Buffer{}, 1, allocator.ErrSize)
	must(t, allocator.Buffer{}.CopyFromHost(nil))
	must(t, part.CopyFromHost([]byte("xy")))
	wantCopied(t, buf, "aaxyaa")
	wantCopied(t, neighbour, "nnnn")

	r.free(buf)
	next := r.filled(r.alloc(512, legacy), 'b', legacy)
	equal(t, "the address", next.Ptr(), buf.Ptr())
	for _, size := range []int{0, 1} {
		wantNoCopy(t, buf, size, allocator.ErrNotLive)
		wantNoCopy(t, part, size, allocator.ErrNotLive)
	}
	wantCopied(t, next, "bbbb")
}

func TestCopiesFollowQueuedWork(t *testing.T) {
	for name, end := range map[string]func(rig, allocator.Stream){
		"open":    func(rig, allocator.Stream) {},
		"retired": func(r rig, s allocator.Stream) { must(r.t, s.Retire()) },
		"passed on": func(r rig, s allocator.Stream) {
			must(r.t, s.Retire())
			must(r.t, r.EmptyCache())
		},
	} {
		for kind, open := range map[string]func(rig) allocator.Stream{"created": rig.stream, "adopted": rig.library} {
			t.Run(kind+" and "+name, func(t *testing.T) {
				eachPolicy(t, func(t *testing.T, conf string) {
					r := newRig(t, gib, conf)
					s, other := open(r), r.stream()
					read, written, shared := r.alloc(4, s), r.alloc(4, s), r.alloc(4, s)
					must(t, shared.RecordStream(other))
					r.filled(read, 'r', s)
					r.filled(written, 'w', s)
					r.filled(shared, 's', other)
					end(r, s)
					if kind == "adopted" {
						must(t, r.dev.DestroyStream(s.Handle()))
					}
					must(t, written.CopyFromHost([]byte("xy")))
					wantCopied(t, read, "rrrr")
					wantCopied(t, written, "xyww")
					wantCopied(t, shared, "ssss")
				})
			})
		}
	}
}

func TestCopyOutlastsARetireOfItsStream(t *testing.T) {
	r := newRig(t, gib, "")
	s := r.stream()
	buf := r.alloc(4, s)
	r.dev.Intercept(func(call sim.Call) error {
		if call == sim.CallCopy {
			return s.Retire()
		}
		return nil
	})
	must(t, buf.CopyFromHost([]byte("late")))
	wantCopied(t, buf, "late")
	r.free(buf)
	r.closeClean()
}

func TestCopiesOfEveryKindOfBuffer(t *testing.T) {
	r, full := filledCard(t, "")
	overflowed := r.onHost(4*mib, r.stream())
	r.free(full)
	collected, err := r.alloc(4, r.stream()).Collected()
	must(t, err)
	growable, err := r.NewGrowable(gib, r.stream())
	must(t, err)
	must(t, growable.Resize(8))
	pool := r.pool(allocator.Pages)
	sleeper, view := allocIn(t, pool, 4, legacy), growable.Buffer()
	for _, buf := range []allocator.Buffer{overflowed, collected.Buffer(), view, sleeper} {
		must(t, buf.CopyFromHost([]byte("kept")))
		wantCopied(t, buf, "kept")
	}

	must(t, growable.Resize(2))
	wantNoCopy(t, view, 4, allocator.ErrNotLive)
	must(t, pool.Sleep(allocator.KeepContents))
	wantNoCopy(t, sleeper, 4, allocator.ErrAsleep)
	must(t, pool.Wake(t.Context()))
	wantCopied(t, sleeper, "kept")
}

func TestCopiesRuinNoCapture(t *testing.T) {
	for name, open := range map[string]func(rig) allocator.Stream{"created": rig.stream, "adopted": rig.foreign} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, gib, "")
			s := open(r)
			captured, beside := r.alloc(4, s), r.alloc(4, r.stream())
			body := func() {
				wantNoCopy(t, captured, 4, allocator.ErrCapture)
				must(t, beside.CopyFromHost([]byte("side")))
				wantCopied(t, beside, "side")
			}
			must(t, r.graphAPI().Destroy(r.captureRaw(s, body)))
			must(t, r.graphAPI().Destroy(r.captureGraph(r.pool(allocator.Segments), s, body)))
			must(t, captured.CopyFromHost([]byte("over")))
		})
	}
}
