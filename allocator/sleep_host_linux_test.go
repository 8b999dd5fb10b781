package allocator_test

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"testing"
	"time"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/testenv"
)

// bytesElsewhere keeps the device's bytes out of this process, as a GPU does.
type bytesElsewhere struct{ *sim.Device }

func (bytesElsewhere) CopyToDevice(cudaext.Ptr, []byte, cudaext.Stream) error { return nil }

func (bytesElsewhere) CopyToHost(dst []byte, _ cudaext.Ptr, _ cudaext.Stream) error {
	for i := 0; i < len(dst); i += 4096 {
		dst[i] = 1
	}
	return nil
}

func residentBytes(t *testing.T) int64 {
	statm, err := os.ReadFile("/proc/self/statm")
	must(t, err)
	var size, resident int64
	_, err = fmt.Sscan(string(statm), &size, &resident)
	must(t, err)
	return resident * int64(os.Getpagesize())
}

func TestHostGetsTheCopiesBack(t *testing.T) {
	if !testenv.InChild(t) {
		return
	}
	debug.SetGCPercent(-1)
	dev := sim.New(gib)
	r := newRigOn(t, dev, bytesElsewhere{dev})
	model := r.pool(allocator.Pages)
	scope := model.Scope("weights")
	for _, size := range append(make([]int64, 512), 64*mib) {
		_, err := scope.Alloc(max(size, 128<<10), legacy)
		must(t, err)
	}
	before := residentBytes(t)
	for range 2 {
		must(t, model.Sleep(allocator.KeepContents))
		equal(t, "the copies are resident", residentBytes(t)-before > 100*mib, true)
		must(t, model.Wake(t.Context()))
		equal(t, "they have gone at the wake", residentBytes(t)-before < 32*mib, true)
	}
	must(t, errors.Join(model.Sleep(allocator.KeepContents), scope.Close()))
	for start := time.Now(); residentBytes(t)-before > 32*mib; time.Sleep(time.Millisecond) {
		if time.Since(start) > patience {
			t.Fatal("the copies of freed buffers stay")
		}
	}
}
