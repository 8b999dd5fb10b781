package ledger

// Programs ask for the same small sizes again and again. So a small block that is freed may be
// parked: it stays unmerged in a list for its exact size, from which the next request of that size
// takes it, and neither has to split, merge or search.
//
// Large blocks are never parked. Held back from best fit, they make the cache grow: by up to
// four fifths on the recorded traces.
//
// Only the hit and the free know of parked blocks. They count as neither live nor split, and the
// owner calls [Ledger.Merge] before anything else looks at the ledger.

// numLists is twice the number of small sizes, so that those of one cache never share a list.
const numLists = 2 * SmallSize / Alignment

// Blocks below this size are the most numerous, and hold the fewest bytes.
const tiny = 32 << 10

// lists holds the parked blocks of all caches, linked by Entry.chained. Each list has those of one
// cache and size, and gives way when another cache needs it.
type lists struct {
	all  [numLists]list
	used [2][]uint16 // those with a family: of tiny blocks, and the others
	salt uint16      // of the latest cache
}

type list struct {
	head   *Block
	family *Cache // kept here so that neither the hit nor the free has to wait for the head to load
}

func (c *Cache) listOf(size int64) uint64 {
	return (uint64(size)/Alignment + uint64(c.salt)) % numLists
}

// Parked returns a parked block of exactly size bytes that may serve a request for c, or nil.
func (l *Ledger) Parked(c *Cache, size int64) *Block {
	if size > SmallSize {
		return nil
	}
	if list := &l.lists.all[c.listOf(size)]; list.family == c {
		return list.head
	}
	return nil
}

// ParkFor lets c park blocks, which then serve the requests for first. That is c itself, or a
// cache that has been given here before.
func (l *Ledger) ParkFor(c, first *Cache) {
	if c == first {
		l.lists.salt += 1567 // so that the commonest sizes of two caches seldom collide
		c.salt = l.lists.salt
	}
	c.family, c.salt = first, first.salt
}

// takeList gives the list of a block to its cache, and parks it there.
func (l *Ledger) takeList(list *list, b *Block) {
	c := b.Data.Cache
	if list.family == nil {
		used := &l.lists.used[min(b.Size()/tiny, 1)]
		*used = append(*used, uint16(c.listOf(b.Size())))
	}
	l.mergeList(list)
	list.family = c.family
	list.push(b)
}

func (list *list) push(b *Block) { b.Data.State, b.Data.chained, list.head = parked, list.head, b }

// Merge makes all parked blocks free.
func (l *Ledger) Merge() {
	if len(l.lists.used[0])|len(l.lists.used[1]) != 0 {
		l.mergeAll()
	}
}

func (l *Ledger) mergeAll() {
	for l.MergeSome() {
	}
}

// MergeSome makes parked blocks free, the tiny ones last, or reports that none is left.
func (l *Ledger) MergeSome() bool {
	t := &l.lists
	used := &t.used[min(len(t.used[1]), 1)]
	for _, i := range *used {
		l.mergeList(&t.all[i])
	}
	merged := len(*used) > 0
	*used = (*used)[:0]
	return merged
}

func (l *Ledger) mergeList(list *list) {
	for list.head != nil {
		b := list.head
		list.head, b.Data.chained = b.Data.chained, nil
		l.merge(b)
	}
	list.family = nil
}
