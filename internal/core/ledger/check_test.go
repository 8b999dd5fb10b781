package ledger

import "testing"

// Each row puts one counter off by one. b is a live large block in a pool.
func TestCheckNoticesEachWrongCounter(t *testing.T) {
	for name, miscount := range map[string]func(l *Ledger, b *Block){
		"allocations":              func(l *Ledger, _ *Block) { l.device.allocations.current[Large]++ },
		"allocated bytes":          func(l *Ledger, _ *Block) { l.device.allocatedBytes.current[Large]++ },
		"requested bytes":          func(l *Ledger, _ *Block) { l.device.requestedBytes.current[Large]++ },
		"reserved bytes":           func(l *Ledger, _ *Block) { l.device.reservedBytes.current[Large]++ },
		"pending blocks":           func(l *Ledger, _ *Block) { l.device.pending.current[Large]++ },
		"pending bytes":            func(l *Ledger, _ *Block) { l.device.pendingBytes.current[Large]++ },
		"splits":                   func(l *Ledger, _ *Block) { l.device.splits.current[Large]++ },
		"split bytes":              func(l *Ledger, _ *Block) { l.device.splitBytes.current[Large]++ },
		"segments":                 func(l *Ledger, _ *Block) { l.device.segments.current[Large]++ },
		"oversize allocations":     func(l *Ledger, _ *Block) { l.device.oversizeAllocations.Add(1) },
		"oversize segments":        func(l *Ledger, _ *Block) { l.device.oversizeSegments.Add(1) },
		"bytes on the host":        func(l *Ledger, _ *Block) { l.host.allocatedBytes.current[Large]++ },
		"bytes asleep":             func(l *Ledger, _ *Block) { l.asleep.allocatedBytes.current[Large]++ },
		"address bytes":            func(l *Ledger, _ *Block) { l.pages.AddressBytes++ },
		"the index":                func(l *Ledger, _ *Block) { l.buildIndex(); l.index.count++ },
		"a block's fences":         func(_ *Ledger, b *Block) { b.Data.Awaited++ },
		"a segment's backed bytes": func(_ *Ledger, b *Block) { ExtentOf(b.Segment()).backed++ },
		"a cache's backed bytes":   func(_ *Ledger, b *Block) { CacheOf(b).backed++ },
		"a cache's pending blocks": func(_ *Ledger, b *Block) { CacheOf(b).pending++ },
		"a pool's allocations":     func(_ *Ledger, b *Block) { CacheOf(b).account.allocations.Add(1) },
		"a pool's allocated bytes": func(_ *Ledger, b *Block) { CacheOf(b).account.allocatedBytes.Add(1) },
		"a pool's active bytes":    func(_ *Ledger, b *Block) { CacheOf(b).account.activeBytes.Add(1) },
		"a pool's small bytes":     func(_ *Ledger, b *Block) { CacheOf(b).account.smallActive++ },
		"a pool's split bytes":     func(_ *Ledger, b *Block) { CacheOf(b).account.splitBytes++ },
		"a pool's reserved bytes":  func(_ *Ledger, b *Block) { CacheOf(b).account.backed.current[Large]++ },
	} {
		for cache, memory := range map[string]step{"pool": segments(20 * mib), "pool's pages": region(32*mib, 8*mib)} {
			t.Run(cache+"/"+name, func(t *testing.T) {
				r := newRig(t, "")
				r.run(in(cache), memory, alloc("a", 4*mib))
				miscount(&r.Ledger, r.named["a"])
				if r.Check(r.accounts, r.pages) == nil {
					t.Error("Check passes")
				}
			})
		}
	}
}
