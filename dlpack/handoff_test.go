//go:build cgo && linux

package dlpack_test

import (
	"bytes"
	"errors"
	"runtime"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/allocator/alloctest"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/dlpack"
	"github.com/cualloc/cualloc/tensor"
)

const mib = 1 << 20

func underEachPolicy(t *testing.T, test func(t *testing.T, a *allocator.Allocator, producer, consumer allocator.Stream)) {
	for _, conf := range []string{"expandable_segments:False", "expandable_segments:True"} {
		t.Run(conf, func(t *testing.T) {
			a := alloctest.New(t, sim.New(64*mib), allocator.WithConf(conf))
			producer, err1 := a.NewStream()
			consumer, err2 := a.NewStream()
			must(t, errors.Join(err1, err2))
			test(t, a, producer, consumer)
		})
	}
}

// wantBytes reads the first 16 bytes of m, as its consumer would.
func wantBytes(t *testing.T, a *allocator.Allocator, m dlpack.Managed, on allocator.Stream, value byte) {
	t.Helper()
	got := make([]byte, 16)
	must(t, a.Device().CopyToHost(got, cudaext.Ptr((*versioned)(m.Ptr).data), on.Handle()))
	if !bytes.Equal(got, bytes.Repeat([]byte{value}, 16)) {
		t.Errorf("the consumer read %v, want all %d", got, value)
	}
}

func TestExportOrdersTheConsumer(t *testing.T) {
	underEachPolicy(t, func(t *testing.T, a *allocator.Allocator, live, consumer allocator.Stream) {
		retired, err1 := a.NewStream()
		handle, err2 := a.Device().CreateStream()
		destroyed, err3 := a.AdoptStream(handle)
		must(t, errors.Join(err1, err2, err3))
		for producer, end := range map[allocator.Stream]func() error{
			live: func() error { return nil }, {}: func() error { return nil },
			retired: retired.Retire, destroyed: func() error { return a.Device().DestroyStream(handle) },
		} {
			buf, err := a.Alloc(16, producer)
			must(t, err)
			value := byte(1 + producer.ID())
			must(t, errors.Join(a.Device().Fill(buf.Ptr(), value, 16, producer.Handle()), end()))
			m, err := dlpack.Export(a, buf, dlpack.Versioned, consumer, dlpack.Uint8, 16)
			must(t, err)
			wantBytes(t, a, m, consumer, value)
			must(t, m.Delete())
		}
	})
}

func TestExportOutlivesItsScopesAndTheCollector(t *testing.T) {
	underEachPolicy(t, func(t *testing.T, a *allocator.Allocator, producer, consumer allocator.Stream) {
		for _, collected := range []bool{false, true} {
			request := a.Scope("request")
			buf, err := request.Scope("step").Alloc(40*mib, producer)
			must(t, err)
			var owner *allocator.Collected
			if collected {
				owner, err = buf.Collected()
				must(t, err)
				buf = owner.Buffer()
			}
			must(t, a.Device().Fill(buf.Ptr(), 7, 16, producer.Handle()))
			m, err := dlpack.Export(a, buf, dlpack.Versioned, consumer, dlpack.Uint8, 16)
			runtime.KeepAlive(owner)
			must(t, errors.Join(err, request.Close()))
			runtime.GC()
			if next, err := a.Alloc(40*mib, producer); err == nil {
				t.Fatalf("the export's memory was reused for %v", next)
			}
			wantBytes(t, a, m, consumer, 7)
			must(t, m.Delete())
			wantLive(t, a, 0)
		}
	})
}

func TestRefusedExportStaysItsScopes(t *testing.T) {
	underEachPolicy(t, func(t *testing.T, a *allocator.Allocator, producer, consumer allocator.Stream) {
		scope := a.Scope("request")
		kv, err1 := scope.NewGrowable(8*mib, producer)
		buf, err2 := scope.Alloc(16, producer)
		slice, err3 := buf.Slice(0, 16)
		pool, err4 := a.NewPool("model", allocator.Pages)
		asleep, err5 := pool.Alloc(16, producer)
		must(t, errors.Join(err1, err2, err3, err4, err5, kv.Resize(mib), pool.Sleep(allocator.KeepContents)))
		refused := func(buf allocator.Buffer, want error) {
			t.Helper()
			if _, err := dlpack.Export(a, buf, dlpack.Versioned, consumer, dlpack.Uint8, 16); !errors.Is(err, want) {
				t.Errorf("got %v, want %v", err, want)
			}
		}
		refused(kv.Buffer(), allocator.ErrNotLive)
		refused(slice, allocator.ErrNotLive)
		refused(asleep, allocator.ErrAsleep)
		must(t, consumer.Retire())
		refused(buf, allocator.ErrStream)
		must(t, errors.Join(scope.Close(), asleep.Free(), pool.Close()))
		wantLive(t, a, 0)
	})
}

func TestEmptyExportHasNoDataAndFreesItsBuffer(t *testing.T) {
	underEachPolicy(t, func(t *testing.T, a *allocator.Allocator, producer, consumer allocator.Stream) {
		buf, err := a.Alloc(16, producer)
		must(t, err)
		m, err := dlpack.Export(a, buf, dlpack.Versioned, consumer, dlpack.Uint8, 8, 0)
		must(t, err)
		if data := (*versioned)(m.Ptr).data; data != 0 {
			t.Errorf("data is %#x", data)
		}
		must(t, m.Delete())
		wantLive(t, a, 0)
	})
}

func TestImportOfOurExportIsOrderedWhicheverConsumerWasNamed(t *testing.T) {
	underEachPolicy(t, func(t *testing.T, a *allocator.Allocator, producer, consumer allocator.Stream) {
		from, err1 := tensor.New(a, producer)
		to, err2 := tensor.New(a, consumer)
		m, err3 := dlpack.ExportTensor(from.Full(7, 2), dlpack.Versioned, producer)
		x, err4 := dlpack.Import(to, m)
		must(t, errors.Join(err1, err2, err3, err4))
		wantValues(t, x, 7, 7)
		must(t, errors.Join(to.Close(), from.Close()))
	})
}

func TestImportFromAnotherAllocator(t *testing.T) {
	underEachPolicy(t, func(t *testing.T, a *allocator.Allocator, _, consumer allocator.Stream) {
		other, err1 := allocator.New(a.Device(), allocator.WithoutEnvironment())
		from, err2 := tensor.New(other, allocator.Stream{})
		to, err3 := tensor.New(a, consumer)
		m, err4 := dlpack.ExportTensor(from.Full(7, 2), dlpack.Versioned, allocator.Stream{})
		must(t, errors.Join(err1, err2, err3, err4, a.Device().Synchronize()))
		x, err := dlpack.Import(to, m)
		must(t, err)
		wantValues(t, x, 7, 7)
		must(t, errors.Join(to.Close(), from.Close(), other.Close()))
	})
}

func TestTensorOfAnAdoptedStreamIsPassedOnWithoutAWait(t *testing.T) {
	underEachPolicy(t, func(t *testing.T, a *allocator.Allocator, _, consumer allocator.Stream) {
		dev := a.Device()
		handle, err1 := dev.CreateStream()
		adopted, err2 := a.AdoptStream(handle)
		from, err3 := tensor.New(a, adopted)
		to, err4 := tensor.New(a, consumer)
		must(t, errors.Join(err1, err2, err3, err4))
		source := from.Full(7, 2)
		waits := dev.HostWaits()
		m, err1 := dlpack.ExportTensor(source, dlpack.Versioned, consumer)
		x, err2 := dlpack.Import(to, m)
		must(t, errors.Join(err1, err2))
		if n := dev.HostWaits() - waits; n != 0 {
			t.Errorf("the host waited %d times", n)
		}
		wantValues(t, x, 7, 7)
		must(t, errors.Join(to.Close(), from.Close(), dev.DestroyStream(handle)))
	})
}
