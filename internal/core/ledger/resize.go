package ledger

// Resize moves the end of a live block that starts its region, into the free block after it or
// leaving one. It returns the block that now stands for it. The counters see only the difference.
func (l *Ledger) Resize(old *Block, size, requested int64) *Block {
	was, c, more := old.Data, old.Data.Cache, size-old.Size()
	n := c.account.side
	n.allocatedBytes.change(c.Kind, more)
	n.requestedBytes.change(c.Kind, requested-was.Requested)
	n.notePeaks()
	if c.Flags&InPool != 0 {
		c.account.allocatedBytes.Change(more)
		c.account.changeActive(c.Kind, more)
	}
	if l.index.built() {
		l.index.remove(old)
	}
	old.Data.State, old.Data.Serial, old.Data.Note = Unused, FreedBit, nil
	free, _ := c.free.Put(old)
	b := c.free.Take(free, size)
	l.Assign(b, c)
	e := &b.Data
	e.Serial, e.Requested, e.State, e.Flags, e.Note = was.Serial, requested, Live, was.Flags, was.Note
	if l.index.built() {
		l.index.add(b)
	}
	return b
}
