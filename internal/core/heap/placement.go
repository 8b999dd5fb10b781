package heap

import "github.com/cualloc/cualloc/cudaext"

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
