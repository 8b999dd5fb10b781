package heap

import (
	"errors"
	"fmt"

	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/track/holders"
)

// Check recomputes every counter and index from the blocks.
func (h *Heap) Check() error {
	return h.Exclusively(func() error {
		h.mu.Lock()
		defer h.mu.Unlock()
		return Failed("cualloc: internal check failed", errors.Join(h.checkLedger(), h.checkAwaited(), h.checkHolders(), h.checkQuotas()))
	})
}

func (h *Heap) checkLedger() error {
	var pageBytes [2]int64
	for _, p := range h.policies {
		r, ok := p.Policy.(Remapper)
		if !ok {
			continue
		}
		reserved, err := r.Check(func(yield func(*Block) bool) {
			h.ledger.Blocks(func(b *Block) bool { return CacheOf(b).Policy != p.Policy || yield(b) })
		}, h.ledger.Figures().Pages)
		if err != nil {
			return err
		}
		pageBytes = reserved
	}
	pageBytes[ledger.Large] += h.strayBytes
	var accounts []*ledger.Account
	var saved int64
	counted := map[*chunk]bool{}
	for a := range h.arenas {
		accounts = append(accounts, &a.Account)
		for _, s := range a.saved {
			if !counted[s.chunk] {
				saved, counted[s.chunk] = saved+s.chunk.Footprint(), true
			}
		}
	}
	if saved != h.savedBytes {
		return fmt.Errorf("sleeping pools count %d saved bytes and have %d", h.savedBytes, saved)
	}
	return h.ledger.Check(accounts, pageBytes)
}

// checkAwaited counts the fences and graphs that each block waits for.
func (h *Heap) checkAwaited() error {
	awaited := map[*Block]int32{}
	h.fences.Each(func(b *Block) { awaited[b]++ })
	for a := range h.arenas {
		for _, b := range a.Retained {
			awaited[b]++
		}
	}
	for b := range h.leases.Lasting {
		awaited[b]++
	}
	for b := range h.ledger.Blocks {
		if g := CacheOf(b).Growable; g != nil && b.Prev() == nil {
			if err := g.check(awaited); err != nil {
				return fmt.Errorf("growable buffer at %v: %w", g.Start, err)
			}
		}
		if b.Data.Awaited != awaited[b] {
			return fmt.Errorf("block %#x counts %d fences and has %d", b.Addr(), b.Data.Awaited, awaited[b])
		}
	}
	return nil
}

// check also enters the tail in awaited.
func (g *Growable) check(awaited map[*Block]int32) error {
	switch {
	case g.anchor.Data.Awaited != awaited[&g.anchor] || g.tail != nil && g.anchor.Data.Awaited == 0:
		return fmt.Errorf("it counts %d fences and has %d", g.anchor.Data.Awaited, awaited[&g.anchor])
	case g.lacks(g.Length) != 0 || g.body != nil && (g.body.Prev() != nil || g.body.Data.Requested != g.Length):
		return fmt.Errorf("its length is %d, and its body has %d bytes", g.Length, g.bodySize())
	case g.tail != nil:
		awaited[g.tail]++
	}
	return nil
}

func (h *Heap) checkHolders() error {
	has, collected := map[*holders.Holder]holders.Amount{}, 0
	for b := range h.ledger.LiveBlocks {
		has[ledger.HolderOf(b)] = has[ledger.HolderOf(b)].Plus(holders.Amount{Buffers: 1, Bytes: b.Size()})
		if b.Data.Flags&ledger.Collected != 0 {
			collected++
		}
	}
	for _, held := range h.holdings() {
		if held.Amount != has[held.Holder] {
			return fmt.Errorf("holder %s counts %+v and has %+v", held.Key().Name(), held.Amount, has[held.Holder])
		}
	}
	if collected != len(h.collected) {
		return fmt.Errorf("the collector has %d of %d collected buffers", len(h.collected), collected)
	}
	return nil
}
