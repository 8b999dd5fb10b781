package pinned

import (
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/optional"
)

// graph is a capture of the driver's that has used a buffer, whoever began it. Its blocks are held
// until the driver says that it is gone.
type graph struct {
	held     holds
	follower optional.Follower // nil if the driver failed, and then it never goes; guarded by mu
	declared bool              // all its uses so far were inside Capturing
}

// holdForGraphs holds b for the capture that stream is part of, even if it returns an error.
func (a *Allocator) holdForGraphs(b *block, stream cudaext.Stream) error {
	calls := optional.Of(a.dev)
	id, err := calls.CaptureID(stream)
	a.mu.Lock()
	defer a.mu.Unlock()
	g := a.followed[id]
	if g == nil {
		g = &graph{held: holds{}, declared: true}
		a.followed[id] = g
	}
	if err == nil && g.follower == nil {
		g.follower, err = calls.FollowCapture(stream)
	}
	g.declared = g.declared && len(a.captures) > 0
	g.held.add(b)
	for c := range a.captures { // any of them may own the stream
		c.held.add(b)
	}
	return wrap(err)
}

// waitForGraphs caches what is held only for the last launches of destroyed graphs. It runs under growth.
func (a *Allocator) waitForGraphs() error {
	var worthWaiting bool
	a.locked(func() {
		a.forgetGoneGraphs()
		worthWaiting = len(a.followed) > 0 && a.held() > 0 && !a.followsOpenCapture()
	})
	if !worthWaiting {
		return nil
	}
	err := a.relaxed(a.dev.Synchronize)
	a.locked(a.forgetGoneGraphs)
	return err
}

// The rest of this file runs under mu.

func (a *Allocator) followsOpenCapture() bool {
	for _, g := range a.followed {
		if g.follower != nil && g.follower.Open() {
			return true
		}
	}
	return false
}

func (a *Allocator) forgetGoneGraphs() {
	for id, g := range a.followed {
		if g.follower != nil && g.follower.Gone() {
			a.forget(id)
		}
	}
}

// forgetDeclaredGraphs leaves the graphs that were captured inside Capturing to its release function.
// A capture that outlasts the call was not part of it.
func (a *Allocator) forgetDeclaredGraphs() {
	for id, g := range a.followed {
		switch {
		case g.follower != nil && g.follower.Open():
			g.declared = g.declared && len(a.captures) > 0
		case g.declared:
			a.forget(id)
		}
	}
}

func (a *Allocator) forget(id uint64) {
	g := a.followed[id]
	delete(a.followed, id)
	if g.follower != nil {
		_ = g.follower.Close() // the blocks are free all the same
	}
	a.endUses(g.held)
}
