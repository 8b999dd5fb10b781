package waitq

import (
	"container/list"
	"errors"
	"slices"
	"time"

	"github.com/cualloc/cualloc/internal/core/heap"
)

// Each quota has a line of its own. A call passes those of its scope from the innermost
// out, and keeps its places until it ends. So a call that a quota holds is in no line beyond
// it, and one quota has at most one call in the next line.

// mayOvertake reports whether no call waits in any line that this one would join.
func (c *call) mayOvertake(quotas []*heap.Scope) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lines[device] == nil && !slices.ContainsFunc(quotas, func(s *heap.Scope) bool { return c.lines[s] != nil })
}

// waitInTurn passes the lines of the quotas, and then that of the device.
func (c *call) waitInTurn() (buffers []heap.Handle, err error) {
	defer func() { c.finish(err) }()
	for {
		if err := c.passQuotas(); err != nil {
			return nil, err
		}
		err = heap.ErrNoRoom
		if len(c.places) > 0 && c.mayOvertake(nil) {
			buffers, err = c.takeCached(c.takeAll)
		}
		if errors.Is(err, heap.ErrNoRoom) {
			buffers, err = c.wait()
		}
		if heap.Refusal(err) == nil { // or a plain allocation took the room, or a limit changed
			return buffers, err
		}
	}
}

// passQuotas returns when the call is first in the line of each quota, and fits them all.
func (c *call) passQuotas() error {
	c.woken = c.waiter.Enter()
	defer c.waiter.Leave()
	var collectAt time.Time
	for {
		d, err := c.need()
		if err != nil {
			return err
		}
		ahead, over, err := c.advance(d)
		if err != nil || ahead == nil && over == nil {
			return err
		}
		if over != nil {
			if !time.Now().Before(collectAt) {
				c.heap.CollectFor(over)
				collectAt = time.Now().Add(recheckInterval)
			}
			c.sleep(time.Until(collectAt))
			continue
		}
		select {
		case <-ahead:
		case <-c.woken:
		case <-c.ctx.Done():
		case <-c.closed:
		}
	}
}

// advance goes as far as it can, and returns what stops it: calls that are ahead until
// the channel closes, or a quota.
func (c *call) advance(d heap.Need) (ahead <-chan struct{}, over *heap.QuotaError, err error) {
	for i, scope := range d.Quotas {
		if i == len(c.places) || c.places[i].scope != scope {
			c.leaveFrom(i)
			if err := c.join(scope); err != nil {
				return nil, nil, err
			}
		}
		select {
		case <-c.places[i].first:
			over = c.waiter.WatchQuota(scope, d.Charge)
		default:
			ahead = c.places[i].first
		}
		if ahead != nil || over != nil {
			c.leaveFrom(i + 1)
			break
		}
	}
	return ahead, over, nil
}

// place is a call's entry in one line.
type place struct {
	scope *heap.Scope
	entry *list.Element
	first chan struct{} // closed when no call is ahead
}
