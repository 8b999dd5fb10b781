package heap

import (
	"errors"
	"slices"

	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/track/holders"
)

// Scope is where allocations come from: an arena, under a label. Unless it stands for a
// pool, it frees its buffers when it closes.
type Scope struct {
	heap   *Heap
	Arena  *Arena
	holder *holders.Holder // of its buffers with no stack
	closed bool
	Owns   bool   // false for a pool
	quota  *quota // its own or the nearest around it, or nil
	// ring stands between the notes of its newest and its oldest buffer, and has no block.
	ring ledger.Note

	// OnDevice keeps its requests from overflowing. Its maker may set it, before any other use.
	OnDevice bool

	Label     *holders.Label
	Parent    *Scope   // nil if it is outermost
	children  []*Scope // the open ones
	index     int      // in the parent's children
	waiters   waiterSet
	growables map[*Growable]struct{}
}

func (h *Heap) newScope(a *Arena) *Scope {
	s := &Scope{heap: h, Arena: a}
	s.ring.Newer, s.ring.Older = &s.ring, &s.ring
	return s
}

// NewScope opens a scope inside outer, which is another scope, a pool or nil.
func (h *Heap) NewScope(outer *Scope, label string) *Scope {
	h.mu.lockQuickly()
	defer h.mu.Unlock()
	s := h.newScope(h.arenaOf(outer))
	s.Owns = true
	if outer != nil {
		s.Label, s.closed = outer.Label, outer.closed
		if outer.Owns && !outer.closed {
			s.quota = outer.quota
			s.Parent, s.index, outer.children = outer, len(outer.children), append(outer.children, s)
		}
	}
	s.Label = h.holders.Label(s.Label, label)
	s.holder = h.holders.Holder(s.Label, nil)
	if h.recording && !s.closed {
		h.emit(Event{Op: ScopeOpened, Scope: s})
	}
	return s
}

func (s *Scope) errClosed() error { return errorf(ErrClosed, "scope %q", s.Label.Name) }

// addNote books a live block to its holder, and to a scope if that is not nil. It needs mu.
func (h *Heap) addNote(b *Block, holder *holders.Holder, unsampled int64, scope *Scope) {
	n := b.Data.Note
	if n == nil {
		n = new(ledger.Note)
		b.Data.Note = n
	}
	n.Holder, n.Unsampled = holder, unsampled
	b.Data.Flags |= ledger.Noted
	holder.Add(b.Size(), unsampled)
	if scope != nil && scope.Owns {
		scope.join(b)
		if scope.quota != nil {
			scope.book(b, 1)
		}
	}
}

// dropNote undoes addNote. It needs mu.
func dropNote(b *Block) {
	n := b.Data.Note
	n.Holder.Remove(b.Size(), n.Unsampled)
	if s, ok := n.Scope.(*Scope); ok {
		leaveScope(n)
		if s.quota != nil {
			s.book(b, -1)
		}
	}
}

// ScopeOf returns the scope that will free a live block, or nil. It needs mu.
func ScopeOf(b *Block) *Scope {
	if b.Data.Flags&ledger.Noted == 0 {
		return nil
	}
	s, _ := b.Data.Note.Scope.(*Scope)
	return s
}

func (s *Scope) join(b *Block) {
	n, newest := b.Data.Note, s.ring.Older
	n.Scope, n.Block, n.Newer, n.Older = s, b, &s.ring, newest
	newest.Newer, s.ring.Older = n, n
}

func leaveScope(n *ledger.Note) {
	newer, older := n.Newer, n.Older
	newer.Older, older.Newer = older, newer
	n.Scope, n.Newer, n.Older = nil, nil, nil
}

// SetLabel books the buffer under another label.
func (x Handle) SetLabel(label string) error {
	return x.update(func(h *Heap, b *Block) error {
		if g := CacheOf(b).Growable; g != nil {
			var stack []uintptr
			if old := g.Spec.Holder(); old != nil {
				stack = old.Stack
			}
			g.Spec.holder, b = h.holders.Holder(h.holders.Label(nil, label), stack), g.body
			if b == nil {
				return nil
			}
		}
		rebook(b, func() {
			if ledger.HolderOf(b) == nil {
				h.addNote(b, h.holders.Holder(nil, nil), 0, nil)
			}
			n := b.Data.Note
			to := h.holders.Holder(h.holders.Label(nil, label), n.Holder.Stack)
			n.Holder.MoveTo(to, b.Size(), n.Unsampled)
			n.Holder = to
		})
		return nil
	})
}

// Escape passes a buffer to the enclosing scope, or to none.
func (s *Scope) Escape(x Handle) error {
	if err := s.heap.CheckOwns(x); err != nil {
		return err
	}
	return x.update(func(h *Heap, b *Block) error {
		g := CacheOf(b).Growable
		switch {
		case g != nil && g.Spec.Scope == s && !s.closed:
			s.book(g.body, -1)
			h.emitIfRecording(Escaped, b)
			g.joinScope(s.Parent)
			s.Parent.book(g.body, 1)
			return nil
		case ScopeOf(b) != s:
			return errorf(ErrForeign, "%v are not in scope %q", x, s.Label.Name)
		case s.closed:
			return s.errClosed()
		}
		h.escape(b, s.Parent)
		return nil
	})
}

// escape passes a block from its scope to one around that, or to none. It needs mu.
func (h *Heap) escape(b *Block, to *Scope) {
	for from := ScopeOf(b); from != to; from = from.Parent {
		h.emitIfRecording(Escaped, b)
		from.book(b, -1)
		leaveScope(b.Data.Note)
		if from.Parent != nil {
			from.Parent.join(b)
			from.Parent.book(b, 1)
		}
	}
}

// Close frees the buffers of the scope and of those inside it, newest first.
func (s *Scope) Close() (err error) {
	h := s.heap
	h.mu.lockQuickly()
	outer := s.Parent    // which takes the buffers that another library has
	var guarded []Handle // in debug mode a free waits for the device, so not under mu
	for _, scope := range slices.Backward(s.detach()) {
		if len(scope.growables) > 0 {
			h.ledger.Merge()
			for _, g := range byStart(scope.growables) {
				err = errors.Join(err, h.freeGrowable(g))
			}
		}
		for next := scope.ring.Older; next.Block != nil; {
			b := next.Block
			next = next.Older
			if b.Data.Flags&ledger.Kept != 0 {
				h.escape(b, outer)
			} else if h.debug {
				guarded = append(guarded, h.handleOf(b))
			} else if failure := h.free(b, nil); failure != nil {
				err = errors.Join(err, failure)
			}
		}
		if h.recording {
			h.emit(Event{Op: ScopeClosed, Scope: scope})
		}
	}
	slow := h.slowFree
	h.mu.Unlock()

	for _, x := range guarded {
		if freed, failure := h.freeGuarded(x); freed {
			err = errors.Join(err, failure)
		}
	}
	if slow {
		err = h.checkIfDebugging(errors.Join(err, h.afterFrees()))
	}
	return err
}

// detach marks s and all inside it closed, and returns those that were open, outermost
// first. It needs mu.
func (s *Scope) detach() []*Scope {
	if s.closed {
		return nil
	}
	if p := s.Parent; p != nil {
		last := len(p.children) - 1
		p.children[s.index], p.children[last].index = p.children[last], s.index
		p.children[last], p.children = nil, p.children[:last]
	}
	closing := s.tree()
	for _, scope := range closing {
		scope.closed, scope.children = true, nil
		scope.waiters.wake()
		if scope.hasQuota() {
			delete(s.heap.quotas, scope.quota)
		}
	}
	return closing
}
