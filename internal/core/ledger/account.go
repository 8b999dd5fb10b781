package ledger

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/cualloc/cualloc/internal/core/meter"
	"github.com/cualloc/cualloc/stats"
)

// Account is caches that share their memory with no others. A pool's has counters of its own,
// besides its share in those of its side.
type Account struct {
	side                                     *side
	allocations, allocatedBytes, activeBytes meter.Gauge
	smallActive, splitBytes                  int64

	inPool         Flags
	onHost, asleep bool
	backed         gauge               // the memory under its blocks
	caches         map[*Cache]struct{} // those with segments
}

// NewAccount returns an empty account.
func (l *Ledger) NewAccount(pool, onHost bool) Account {
	a := Account{side: &l.device, onHost: onHost, caches: map[*Cache]struct{}{}}
	if pool {
		a.inPool = InPool
	}
	if onHost {
		a.side = &l.host
	}
	return a
}

func (a *Account) changeActive(kind Kind, n int64) {
	if n > 0 {
		a.activeBytes.Add(n)
	} else {
		a.activeBytes.Sub(-n)
	}
	if kind == Small {
		a.smallActive += n
	}
}

// Asleep reports whether the account's blocks have no memory behind them.
func (a *Account) Asleep() bool { return a.asleep }

// OffDevice reports whether they are left out of the device's counters.
func (a *Account) OffDevice() bool { return a.onHost || a.asleep }

// Backed returns the bytes of its blocks, holes aside.
func (a *Account) Backed() int64 { return a.backed.total() }

// Inactive returns a pool's free bytes of each kind, and the part of them in split segments.
func (a *Account) Inactive() (free [2]int64, split int64) {
	free[Small] = a.backed.current[Small] - a.smallActive
	free[Large] = a.backed.current[Large] - (a.activeBytes.Current() - a.smallActive)
	return free, a.splitBytes
}

// Empty reports whether the account has no segment.
func (a *Account) Empty() bool { return len(a.caches) == 0 }

// Caches yields those that have segments, in any order.
func (a *Account) Caches() iter.Seq[*Cache] { return maps.Keys(a.caches) }

// Segments returns the account's, by address.
func (a *Account) Segments() (all []*Segment) {
	for c := range a.caches {
		all = slices.AppendSeq(all, c.Segments())
	}
	slices.SortFunc(all, func(x, y *Segment) int { return cmp.Compare(x.Addr(), y.Addr()) })
	return all
}

// ActiveBlocks yields the live and the pending ones, by address.
func (a *Account) ActiveBlocks(yield func(*Block) bool) {
	for _, s := range a.Segments() {
		for b := s.First(); b != nil; b = b.Next() {
			if b.Data.Active() && !yield(b) {
				return
			}
		}
	}
}

// Stats returns a pool's share of the device's counters.
func (a *Account) Stats() stats.Pool {
	p := stats.Pool{
		Allocations: a.allocations.Stat(), AllocatedBytes: a.allocatedBytes.Stat(),
		ActiveBytes: a.activeBytes.Stat(), ReservedBytes: a.backed.byKind().All,
	}
	if a.asleep {
		p.SleepingBytes = p.AllocatedBytes.Current
		for _, stat := range []*stats.Stat{&p.Allocations, &p.AllocatedBytes, &p.ActiveBytes, &p.ReservedBytes} {
			stat.Current, stat.Removed = 0, stat.Added
		}
	}
	return p
}

// SetAsleep takes the blocks of an account of pages off the device's counters, or puts them back.
// That counts as a removal and an addition.
func (l *Ledger) SetAsleep(a *Account, asleep bool) {
	l.foldStepPeak()
	to := &l.device
	if asleep {
		to = &l.asleep
	}
	for b := range a.ActiveBlocks {
		a.side.leave(b)
		to.enter(b)
	}
	a.side, a.asleep = to, asleep
	l.restart(thisStep) // or the peak would count the account twice
	if asleep {
		return
	}
	for _, g := range []*meter.Gauge{&a.allocations, &a.allocatedBytes, &a.activeBytes} {
		n := g.Current()
		g.Sub(n)
		g.Add(n)
	}
	for kind, n := range a.backed.current {
		a.backed.added[kind] += n
	}
}
