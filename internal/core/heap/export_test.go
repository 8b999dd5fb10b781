package heap

import (
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/stats"
)

// Miscounts each put one counter off by one. x is a live buffer in a pool, and pending has been
// freed behind one event.
var Miscounts = map[string]func(h *Heap, x, pending Handle){
	"a block's fences":   func(_ *Heap, _, pending Handle) { pending.block.Data.Awaited++ },
	"a holder's buffers": func(_ *Heap, x, _ Handle) { ledger.HolderOf(x.block).Add(1, 0) },
	"collected buffers":  func(h *Heap, x, _ Handle) { h.collected[x.block] = nil },
	"saved bytes":        func(h *Heap, _, _ Handle) { h.savedBytes++ },
	"the ledger's":       func(h *Heap, _, _ Handle) { h.ledger.CountPages([2]int64{1}, stats.Pages{}) },
}
