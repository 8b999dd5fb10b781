package allocator

import (
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/bridge"
)

// The C library's callbacks need two calls that a Go program does not.
func init() {
	bridge.FreePtrOn = func(a any, ptr cudaext.Ptr, stream any) error {
		return a.(*Allocator).heap.FreePtr(ptr, stream.(Stream).s, true)
	}
	bridge.StopTrace = func(a any) error {
		if stop := a.(*Allocator).stopTrace.Swap(nil); stop != nil {
			return (*stop)()
		}
		return nil
	}
}
