// Package lease tells the process that shares a buffer whether another one still has it open.
//
// # Design
//
// A mark is a number that a process sets and that every process of the machine can see. The
// system clears it when that process ends, however it ends, and nothing is written to any file.
// Each lease has two: the exporter's offer, and the hold that each of its importers sets.
//
// An importer sets its hold, and then looks for the offer. The exporter clears its offer, and
// then looks for a hold. So however they race, either the importer is refused or the exporter
// sees it.
//
// # Invariants
//
//   - No call waits for another process.
//   - A lease has ended only once the system has said so. After a failure it lasts until a later poll.
//   - A process that cannot see the exporter's marks is refused.
package lease

import (
	"errors"
	"math/rand/v2"
	"slices"
	"sort"
)

// ID names a lease among all those of the machine. Importers may be of another release, so
// the marks that it stands for are part of the format of an export.
type ID uint64

// Limit is above every ID.
const Limit ID = 1 << 61

func (id ID) offer() mark { return mark(id) }
func (id ID) hold() mark  { return mark(id + Limit) }

// ErrNotOffered is the error of [Hold] for a lease that nobody offers.
var ErrNotOffered = errors.New("nobody offers the lease")

// Hold keeps a lease from ending until [Release] or the end of this process.
func Hold(id ID) error {
	if err := set(id.hold()); err != nil {
		return err
	}
	last, err := lastOfRun(id.offer())
	if err == nil && last == 0 {
		err = ErrNotOffered
	}
	if err != nil {
		return errors.Join(err, Release(id))
	}
	return nil
}

// Release undoes one Hold. After an error it has not.
func Release(id ID) error { return unset(id.hold()) }

// Table is an exporter's leases, each of one key. The zero value is empty. Its user must lock it.
type Table[K comparable] struct {
	last      ID
	offered   map[K]ID
	withdrawn []withdrawn[K] // those that have not ended, by ID
	resumeAt  ID
}

type withdrawn[K any] struct {
	id      ID
	key     K
	cleared bool // its offer is
	ended   bool
}

// Offer returns the lease of a key, which is the same until Withdraw.
func (t *Table[K]) Offer(key K) (ID, error) {
	if id, ok := t.offered[key]; ok {
		return id, nil
	}
	if t.offered == nil {
		// Tables start far apart. Each then counts up, since a run of marks is as cheap as one.
		t.offered, t.last = map[K]ID{}, rand.N(Limit/2)
	}
	t.last++
	if err := set(t.last.offer()); err != nil {
		return 0, err
	}
	t.offered[key] = t.last
	return t.last, nil
}

// Withdraw admits no more importers to the lease of a key that is offered. It reports whether
// the lease lasts, in which case [Table.Poll] tells of its end.
func (t *Table[K]) Withdraw(key K) (lasts bool) {
	w := withdrawn[K]{id: t.offered[key], key: key}
	delete(t.offered, key)
	_, lasts = w.look()
	if lasts {
		t.withdrawn = slices.Insert(t.withdrawn, t.search(w.id), w)
	}
	return lasts
}

// look reports whether the lease lasts, and up to which mark those after it do.
func (w *withdrawn[K]) look() (last mark, lasts bool) {
	if !w.cleared {
		w.cleared = unset(w.id.offer()) == nil
	}
	last, err := lastOfRun(w.id.hold())
	return last, !w.cleared || err != nil || last >= w.id.hold()
}

// Poll forgets withdrawn leases that have ended, and returns their keys. A look takes time in
// proportion to the marks of the machine, so it stops once most looks have found a lease that
// lasts. The next poll goes on from there.
func (t *Table[K]) Poll(most int) (ended []K) {
	var heldUpTo mark
	first := t.search(t.resumeAt)
	for i := 0; i < len(t.withdrawn) && most > 0; i++ {
		at := (first + i) % len(t.withdrawn)
		w := &t.withdrawn[at]
		if at > 0 && w.id.hold() <= heldUpTo {
			continue
		}
		var lasts bool
		heldUpTo, lasts = w.look()
		if lasts {
			most, t.resumeAt = most-1, w.id+1
		} else {
			ended, w.ended = append(ended, w.key), true
		}
	}
	t.withdrawn = slices.DeleteFunc(t.withdrawn, func(w withdrawn[K]) bool { return w.ended })
	return ended
}

// search returns the index of the first withdrawn lease that is not below id.
func (t *Table[K]) search(id ID) int {
	return sort.Search(len(t.withdrawn), func(i int) bool { return t.withdrawn[i].id >= id })
}

// Lasting yields the keys of the withdrawn leases that are not known to have ended.
func (t *Table[K]) Lasting(yield func(K) bool) {
	for _, w := range t.withdrawn {
		if !yield(w.key) {
			return
		}
	}
}
