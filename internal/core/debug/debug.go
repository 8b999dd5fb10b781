// Package debug is the guard bytes and the poison of the setting debug:True.
//
// A buffer has guard bytes before it and after its last byte. They are checked when it is
// freed, after a wait for the device. Nothing is written or checked during a capture, where the
// fills would be captured and the wait refused, nor in a pool that is not awake.
package debug

import (
	"errors"
	"fmt"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/track/holders"
)

// As floats, new memory is NaN and freed memory is NaN or huge, so a read of either spreads into
// the results.
const (
	guardBytes  = ledger.DriverAlignment
	guardValue  = 0xFB
	newPoison   = 0xFF
	freedPoison = 0x7F
)

// Overrun is a write just outside a buffer. It converts to allocator.GuardError.
type Overrun struct {
	Ptr         cudaext.Ptr
	Len, Offset int64
	Label, Site string
}

// Guards implements [heap.Guards].
type Guards struct {
	Heap *heap.Heap
	// Report returns the error for a damaged guard.
	Report func(Overrun) error
}

// buffer is a live one, as the guards need it.
type buffer struct {
	heap.Handle
	stream          cudaext.Stream // its own, or the legacy stream if that may be dead
	holder          holders.Summary
	guarded, poison bool
}

// describe is for the allocation of b, or for a call that does not name its stream and so
// waits for the device first.
func describe(v heap.View, b *heap.Block, allocating bool) buffer {
	c := heap.CacheOf(b)
	x := buffer{
		Handle: v.HandleOf(b), holder: holders.Holding{Holder: ledger.HolderOf(b)}.Key(),
		guarded: b.Data.Flags&ledger.Guarded != 0 && c.Arena.Awake(),
		poison:  c.Arena.Awake() && !c.Arena.Graph && b.Data.Flags&ledger.Leased == 0, // a graph or an importer may go on reading it
	}
	if !c.Stream.Retired() && (allocating || !c.Stream.Adopted()) {
		x.stream = c.Stream.Handle()
	}
	return x
}

// Write gives a new buffer its guards and poison.
func (g Guards) Write(handle heap.Handle) error {
	var x buffer
	g.Heap.Read(func(v heap.View) {
		if b := v.BlockOf(handle); b != nil && !v.Usage().Capturing && heap.CacheOf(b).Arena.Awake() {
			b.Data.Flags |= ledger.Guarded
			x = describe(v, b, true)
		}
	})
	if !x.guarded {
		return nil
	}
	dev := g.Heap.Device()
	return heap.Failed("cualloc", errors.Join(
		dev.Fill(x.Ptr.Add(-guardBytes), guardValue, guardBytes, x.stream),
		dev.Fill(x.Ptr.Add(x.Size), guardValue, guardBytes, x.stream),
		g.poison(x, newPoison)))
}

// poison waits, so that the fill cannot land on the caller's data even if the buffer's
// first use is on another stream.
func (g Guards) poison(x buffer, value byte) error {
	err := g.Heap.Device().Fill(x.Ptr, value, x.Size, x.stream)
	if err == nil {
		err = g.Heap.Device().SynchronizeStream(x.stream)
	}
	if err != nil && x.stream == 0 { // fills may still be queued there, which the buffer's own stream knows nothing of
		g.Heap.NoteLegacyUse(x.Handle)
	}
	return err
}

// Check looks at the guards of a buffer that is about to be freed, and poisons it.
func (g Guards) Check(handle heap.Handle) error {
	if g.Heap.Usage().Capturing {
		return nil
	}
	var x buffer
	g.Heap.Read(func(v heap.View) { x = describe(v, v.BlockOf(handle), false) })
	if err := g.synchronize(); err != nil {
		return err
	}
	damage := g.check(x)
	if !x.poison {
		return damage
	}
	return errors.Join(damage, heap.Failed("cualloc", g.poison(x, freedPoison)))
}

// synchronize waits for all streams, since any may still be writing. It is not counted.
func (g Guards) synchronize() error {
	return heap.Failed("cualloc", g.Heap.Device().Device.Synchronize())
}

// CheckAll waits for the device and checks the guards of every live buffer.
func (g Guards) CheckAll() error {
	if !g.Heap.Settings().Debug {
		return fmt.Errorf("cualloc: guard bytes need the setting debug:True: %w", errors.ErrUnsupported)
	}
	return g.Heap.Exclusively(func() error {
		if g.Heap.Usage().Capturing {
			return fmt.Errorf("%w: checking guards would wait for the device", heap.ErrCapture)
		}
		if err := g.synchronize(); err != nil {
			return err
		}
		var all []buffer
		g.Heap.Read(func(v heap.View) {
			for b := range v.LiveBlocks {
				all = append(all, describe(v, b, false))
			}
		})
		var errs []error
		for _, x := range all {
			errs = append(errs, g.check(x))
		}
		return errors.Join(errs...)
	})
}

func (g Guards) check(x buffer) error {
	if !x.guarded {
		return nil
	}
	var before, after [guardBytes]byte
	err := errors.Join(
		g.Heap.Device().CopyToHost(before[:], x.Ptr.Add(-guardBytes), x.stream),
		g.Heap.Device().CopyToHost(after[:], x.Ptr.Add(x.Size), x.stream))
	if errors.Is(err, cudaext.ErrNotSupported) {
		return nil // a simulated device that holds no bytes
	}
	if err != nil {
		return heap.Failed("cualloc", err)
	}
	for i := range int64(guardBytes) {
		switch {
		case after[i] != guardValue:
			return g.Report(Overrun{x.Ptr, x.Size, x.Size + i, x.holder.Label, x.holder.Site})
		case before[guardBytes-1-i] != guardValue:
			return g.Report(Overrun{x.Ptr, x.Size, -1 - i, x.holder.Label, x.holder.Site})
		}
	}
	return nil
}
