package ledger

import (
	"errors"
	"fmt"
)

// tally is the current value of each counter of a side, by kind.
type tally struct {
	allocations, allocated, pending, pendingBytes, requested, splits, splitBytes, segments, reserved [2]int64
	oversizeAllocations, oversizeSegments                                                            int64
}

func (n *side) tally() tally {
	return tally{
		n.allocations.current, n.allocatedBytes.current, n.pending.current, n.pendingBytes.current, n.requestedBytes.current,
		n.splits.current, n.splitBytes.current, n.segments.current, n.reservedBytes.current,
		n.oversizeAllocations.Current(), n.oversizeSegments.Current(),
	}
}

// Check recomputes every counter and index from the blocks. No block says which pages the driver
// has charged, so their bytes of each kind are given.
func (l *Ledger) Check(accounts []*Account, pageBytes [2]int64) error {
	if err := l.space.Check(); err != nil {
		return err
	}
	sides := map[*side]*tally{&l.device: {reserved: pageBytes}, &l.host: {}, &l.asleep: {}}
	var addresses int64
	owned := map[*Segment]bool{}
	for _, a := range accounts {
		if err := l.checkAccount(a, sides[a.side], owned); err != nil {
			return err
		}
	}
	for s := range l.Segments() {
		if !owned[s] {
			return fmt.Errorf("segment %#x is missing from its cache, or that from its account", s.Addr())
		}
		if ExtentOf(s).Region {
			addresses += s.Size()
		}
	}
	for n, has := range sides {
		if n.tally() != *has {
			return fmt.Errorf("the counters say %+v and the blocks say %+v", n.tally(), *has)
		}
	}
	if addresses != l.pages.AddressBytes {
		return fmt.Errorf("the regions count %d bytes and have %d", l.pages.AddressBytes, addresses)
	}
	if l.index.built() && int64(l.index.count) != l.Live().Buffers {
		return fmt.Errorf("the index has %d of %d live blocks", l.index.count, l.Live().Buffers)
	}
	return nil
}

// checkAccount adds the account's blocks to the tally of its side, and its segments to owned.
func (l *Ledger) checkAccount(a *Account, t *tally, owned map[*Segment]bool) error {
	sum := func(n [2]int64) int64 { return n[Small] + n[Large] }
	share := func() [5]int64 {
		active := [2]int64{t.allocated[Small] + t.pendingBytes[Small], t.allocated[Large] + t.pendingBytes[Large]}
		return [5]int64{sum(t.allocations), sum(t.allocated), sum(active), active[Small], sum(t.splitBytes)}
	}
	before := share()
	var backed [2]int64
	for c := range a.caches {
		pendingBefore, cacheBacked := t.pending[c.Kind], int64(0)
		for s := range c.segments {
			if err := l.checkSegment(s, c, t); err != nil {
				return fmt.Errorf("segment %#x: %w", s.Addr(), err)
			}
			owned[s], cacheBacked = true, cacheBacked+ExtentOf(s).backed
		}
		if pending := t.pending[c.Kind] - pendingBefore; cacheBacked != c.backed || pending != int64(c.pending) {
			return fmt.Errorf("a cache counts %d bytes and %d pending blocks, and has %d and %d", c.backed, c.pending, cacheBacked, pending)
		}
		if err := errors.Join(c.free.Check(), c.holeList().Check()); err != nil {
			return err
		}
		backed[c.Kind] += cacheBacked
	}
	counted := [5]int64{a.allocations.Current(), a.allocatedBytes.Current(), a.activeBytes.Current(), a.smallActive, a.splitBytes}
	has := share()
	for i := range has {
		has[i] -= before[i]
	}
	if backed != a.backed.current || a.inPool != 0 && counted != has {
		return fmt.Errorf("an account counts %v with %v bytes, and has %v with %v", counted, a.backed.current, has, backed)
	}
	return nil
}

func (l *Ledger) checkSegment(s *Segment, c *Cache, t *tally) error {
	e := ExtentOf(s)
	var backed int64
	for b := s.First(); b != nil; b = b.Next() {
		if err := l.checkBlock(b, c); err != nil {
			return fmt.Errorf("block %#x: %w", b.Addr(), err)
		}
		if c.IsBacked(b) {
			backed += b.Size()
			t.addBlock(b, c)
		}
	}
	if backed != e.backed || e.Cache != c {
		return fmt.Errorf("it counts %d backed bytes and has %d, or is in the wrong cache", e.backed, backed)
	}
	if !e.Region {
		t.segments[c.Kind]++
		t.reserved[c.Kind] += e.Size
	}
	if e.oversize {
		t.oversizeSegments++
	}
	return nil
}

func (l *Ledger) checkBlock(b *Block, c *Cache) error {
	switch e := &b.Data; {
	case b.Addr()%DriverAlignment != 0 || b.Size()%DriverAlignment != 0:
		return fmt.Errorf("misaligned, with %d bytes", b.Size())
	case (e.State == Pending) != (e.Awaited > 0):
		return fmt.Errorf("in state %d, it waits for %d events or graphs", e.State, e.Awaited)
	case e.State == Unused:
		if !c.IsFree(b) && !c.IsHole(b) {
			return errors.New("unused, but not in its cache")
		}
	case b.Pool() != nil || e.State != Vacant && e.Cache != c:
		return fmt.Errorf("in state %d, but free or in the wrong cache", e.State)
	case e.State == Vacant:
	case e.Requested <= 0 && e.Serial != FreedBit || e.Requested > b.Size(): // a withheld block serves none
		return fmt.Errorf("%d bytes serve a request for %d", b.Size(), e.Requested)
	case e.State == Live && l.index.built() && *l.index.link(b.Addr()) != b:
		return errors.New("missing from the index")
	}
	return nil
}

func (t *tally) addBlock(b *Block, c *Cache) {
	switch e, kind := &b.Data, c.Kind; {
	case e.State == Pending:
		t.pending[kind]++
		t.pendingBytes[kind] += b.Size()
		t.requested[kind] += e.Requested
	case e.State == Live:
		t.allocations[kind]++
		t.allocated[kind] += b.Size()
		t.requested[kind] += e.Requested
		if e.Flags&oversize != 0 {
			t.oversizeAllocations++
		}
	case c.Segmented && !b.Whole():
		t.splits[kind]++
		t.splitBytes[kind] += b.Size()
	}
}
