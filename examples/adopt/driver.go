package adopt

import (
	"errors"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/allocator/cumem"
	"github.com/cualloc/cualloc/cudaext"
)

// WithScratch stands for a binding's code that called cuMemAlloc and cuMemFree. launch may queue
// work on any stream.
func WithScratch(a *allocator.Allocator, size int64, launch func(cudaext.Ptr) error) (err error) {
	memory := cumem.New(a)
	p, err := memory.MemAlloc(size)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, memory.MemFree(p)) }()
	return launch(p)
}
