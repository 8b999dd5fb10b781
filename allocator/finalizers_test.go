package allocator_test

import (
	"runtime"
	"runtime/debug"
	"testing"
	"time"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/allocator/cumem"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/testenv"
)

// array stands for a framework's tensor.
type array struct {
	memory *cumem.Memory
	ptr    cudaext.Ptr
}

// free is slow, so that a collection alone is not enough.
func (x array) free() {
	time.Sleep(2 * time.Millisecond)
	_ = x.memory.MemFreeAsync(x.ptr, 0) // a failure shows as a lack of memory
}

func TestRunFinalizersMakesRoom(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	for name, attach := range map[string]func(*array){
		"finalizers": func(x *array) { runtime.SetFinalizer(x, (*array).free) },
		"cleanups":   func(x *array) { runtime.AddCleanup(x, array.free, *x) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 64*mib, "")
			memory := cumem.New(r.Allocator)
			dropArrays := func() error {
				for range 20 {
					p, err := memory.MemAlloc(16 * mib)
					if err != nil {
						return err
					}
					attach(&array{memory, p})
				}
				return nil
			}
			wantErr(t, dropArrays(), cudaext.ErrOutOfMemory)
			r.OnPressure(allocator.RunFinalizers)
			must(t, dropArrays())
			allocator.RunFinalizers(0)
			equal(t, "allocated", r.Allocated(), 0)
		})
	}
}

func TestRunFinalizersGivesUpOnOneThatIsBlocked(t *testing.T) {
	if !testenv.InChild(t) {
		return
	}
	begun, locked := make(chan struct{}), make(chan struct{})
	runtime.SetFinalizer(&array{}, func(*array) { close(begun); <-locked })
	allocator.RunFinalizers(0)
	<-begun
	close(locked)
}
