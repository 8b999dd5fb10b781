//go:build amd64 || arm64

package allocator_test

import (
	"bytes"
	"errors"
	"runtime"
	"testing"
	"time"
	"unsafe"

	"github.com/cualloc/cualloc/allocator/pinned"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/mockcuda"
	"github.com/cualloc/cualloc/internal/testenv"
)

// cudaStreamCreate makes such streams, and any use of the legacy stream ruins their capture.
func TestCaptureOfABlockingStreamOnTheMock(t *testing.T) {
	if !testenv.InChild(t) {
		return
	}
	driver := mockcuda.Load(t)
	r := rigOnDriver(t)
	dev := r.Device()
	var handle cudaext.Stream
	must(t, dev.Do(func() error {
		equal(t, "cuStreamCreate", driver.Call("cuStreamCreate", uintptr(unsafe.Pointer(&handle)), 0), 0)
		return nil
	}))
	s, err := r.AdoptStream(handle)
	must(t, err)
	graphs, err := dev.Graphs()
	must(t, err)
	host, err := pinned.New(dev)
	must(t, err)
	source, err := host.Alloc(probe)
	must(t, err)
	copy(source.Bytes(), bytes.Repeat([]byte{0x42}, probe))
	buf := r.alloc(probe, legacy)
	r.free(r.alloc(30*mib, legacy))

	graph, err := graphs.Capture(handle, func() error {
		must(t, r.Configure("release_after_idle:20ms"))
		time.Sleep(80 * time.Millisecond)
		return errors.Join(r.Configure("release_after_idle:off"), source.CopyToBuffer(buf, s))
	})
	must(t, err)
	must(t, graphs.Launch(graph, handle))
	must(t, wantBytes(dev, "the copy", buf.Ptr(), 0x42, handle))
}

func TestCaptureThatOnlyFreesOnTheMock(t *testing.T) {
	if !testenv.InChild(t) {
		return
	}
	mockcuda.Load(t)
	r := rigOnDriver(t)
	dev := r.Device()
	handle, err := dev.CreateStream()
	must(t, err)
	s, err := r.AdoptStream(handle)
	must(t, err)
	graphs, err := dev.Graphs()
	must(t, err)
	early, survivor := r.alloc(probe, s), r.alloc(probe, s)
	graph, err := graphs.Capture(handle, func() error {
		return errors.Join(dev.Fill(early.Ptr(), 0xEE, probe, handle), early.Free())
	})
	must(t, err)
	later := r.alloc(probe, s)
	must(t, errors.Join(dev.Fill(later.Ptr(), 0x11, probe, handle), graphs.Launch(graph, handle)))
	must(t, wantBytes(dev, "a later buffer", later.Ptr(), 0x11, handle))

	// The mock fails a test in which a dead handle reaches it.
	must(t, errors.Join(graphs.Destroy(graph), dev.DestroyStream(handle), survivor.Free(), later.Free(), r.EmptyCache()))
}

// Handle 2 names the stream of whoever asks, so one thread's capture must not pass for another's.
func TestPerThreadCapturesAreKeptApartOnTheMock(t *testing.T) {
	if !testenv.InChild(t, "MOCKCUDA_PER_THREAD=1") {
		return
	}
	mockcuda.Load(t)
	r := rigOnDriver(t)
	dev, handle := r.Device(), cudaext.PerThreadStream
	graphs, err := dev.Graphs()
	must(t, err)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	s, err := r.ForeignStream(handle, 100)
	must(t, err)
	early := r.alloc(probe, s)

	var others cudaext.Graph
	begun, end, ended := make(chan error, 1), make(chan struct{}), make(chan error)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		own, err := r.ForeignStream(handle, 101)
		buf, noBuffer := r.Alloc(probe, own)
		var notCaptured error
		others, notCaptured = graphs.Capture(handle, func() error {
			begun <- errors.Join(err, noBuffer, dev.Fill(buf.Ptr(), 0, probe, handle), r.EmptyCache()) // which asks about every stream
			<-end
			return nil
		})
		close(begun)
		ended <- notCaptured
	}()
	must(t, <-begun)
	graph, err := graphs.Capture(handle, func() error {
		return errors.Join(dev.Fill(early.Ptr(), 0xEE, probe, handle), early.Free())
	})
	close(end)
	must(t, errors.Join(err, <-ended))
	must(t, errors.Join(graphs.Destroy(others), r.EmptyCache()))

	later := r.alloc(probe, s)
	must(t, errors.Join(dev.Fill(later.Ptr(), 0x11, probe, handle), graphs.Launch(graph, handle)))
	must(t, wantBytes(dev, "a later buffer", later.Ptr(), 0x11, handle))
}
