package heap

import (
	"errors"
	"fmt"
	"os"

	"github.com/cualloc/cualloc/blocks"
	"github.com/cualloc/cualloc/cudaext"
)

// Placement is where a live buffer lies.
type Placement struct {
	BlockBytes int64
	// The driver's allocation that holds it. On pages there is none, and this is the block.
	Base      cudaext.Ptr
	BaseBytes int64

	OnPages, OnHost bool
}

// Placement makes no call to the driver.
func (x Handle) Placement() (p Placement, err error) {
	err = x.update(func(_ *Heap, b *Block) error {
		traits := CacheOf(b).Policy.Traits()
		p = Placement{b.Size(), cudaext.Ptr(b.Segment().Addr()), b.Segment().Size(), traits.Moves, traits.OnHost}
		if p.OnPages {
			p.Base, p.BaseBytes = cudaext.Ptr(b.Addr()), b.Size()
		}
		return nil
	})
	return p, err
}

// ExportedPage is a page that another process can map by its File, which the caller closes.
type ExportedPage struct {
	Start cudaext.Ptr
	Size  int64
	File  *os.File
}

// PageExporter is a policy whose pages other processes can map.
type PageExporter interface {
	ExportPage(at blocks.Addr) (ExportedPage, error)
}

// ExportPage exports the page behind an address in the buffer. That stays there while the buffer is live,
// unless it is resized or its pool sleeps.
func (x Handle) ExportPage(at cudaext.Ptr) (ExportedPage, error) {
	var policy PageExporter
	err := x.update(func(_ *Heap, b *Block) error {
		policy, _ = CacheOf(b).Policy.(PageExporter)
		return nil
	})
	if err != nil {
		return ExportedPage{}, err
	}
	if policy == nil || at < x.Ptr || at >= x.Ptr+cudaext.Ptr(x.Size) {
		return ExportedPage{}, fmt.Errorf("%v have no page at %#x: %w", x, uint64(at), errors.ErrUnsupported)
	}
	calls := heapOf(x.block).calls
	defer calls.Unrelax(calls.Relax())
	return policy.ExportPage(blocks.Addr(at))
}
