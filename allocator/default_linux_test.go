//go:build amd64 || arm64

package allocator_test

import (
	"errors"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/allocator/cumem"
	"github.com/cualloc/cualloc/internal/mockcuda"
	"github.com/cualloc/cualloc/internal/testenv"
)

func TestTheShortWayInOnTheMock(t *testing.T) {
	if !testenv.InChild(t, "CUALLOC_DEVICE=", "MOCKCUDA_BYTES=134217728", "CUALLOC_CONF=host_overflow:256MiB") {
		return
	}
	mockcuda.Load(t)
	a, err := allocator.Default(0)
	must(t, err)
	r := rig{Allocator: a, t: t}
	dev, s := a.Device(), r.stream()
	equal(t, "simulated", dev.Info().Simulated, false)
	buf, beside := r.alloc(4, s), r.alloc(4, legacy)
	must(t, errors.Join(dev.Fill(buf.Ptr(), 'f', 4, s.Handle()), buf.CopyFromHost([]byte("xy"))))
	wantCopied(t, buf, "xyff")

	memory := cumem.New(nil)
	p, err := memory.MemAlloc(4)
	must(t, err)
	equal(t, "buffers of the default allocator", a.Stats().Allocations.All.Current, 3)
	graphs, err := dev.Graphs()
	must(t, err)
	capture, err := r.pool(allocator.Segments).BeginCapture(s)
	must(t, err)
	graph, err := graphs.Capture(s.Handle(), func() error {
		wantNoCopy(t, buf, 4, allocator.ErrCapture)
		must(t, beside.CopyFromHost([]byte("side")))
		wantErr(t, memory.MemFree(p), allocator.ErrCapture)
		return errors.Join(dev.Fill(p, 'g', 4, s.Handle()), dev.Copy(buf.Ptr(), p, 4, s.Handle()), memory.MemFreeAsync(p, s.Handle()))
	})
	must(t, errors.Join(err, capture.End(), graphs.Launch(graph, s.Handle()), s.Retire()))
	wantCopied(t, buf, "gggg")
	next, err := memory.MemAlloc(4)
	must(t, errors.Join(err, memory.MemFree(next)))
	equal(t, "the graph's memory is reused", next == p, false)

	r.alloc(96*mib, legacy)
	overflowed := r.onHost(96*mib, legacy)
	must(t, overflowed.CopyFromHost([]byte("host")))
	wantCopied(t, overflowed, "host")
}
