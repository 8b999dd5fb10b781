package selftest

import (
	"fmt"
	"log/slog"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/internal/units"
)

// changeToPages fills a limit with no setting, so that the next buffer needs the cache to be
// released. Buffers from before and after the change must keep their patterns.
func changeToPages(t *trial) {
	const part = minLimit / 4 // large enough for a segment of its own
	capability(t, t.dev.VirtualMemory)
	a := acquire(t, func() (*allocator.Allocator, error) {
		return allocator.New(t.dev, allocator.WithoutEnvironment(), allocator.WithLogger(slog.New(slog.DiscardHandler)), allocator.WithLimit(4*part))
	}, (*allocator.Allocator).Close)
	if !t.ok() {
		return
	}
	scope, serial := t.scope(a), 0
	alloc := func(size int64) (m marked) {
		serial++
		m.serial, m.Buffer = serial, get(t, func() (allocator.Buffer, error) { return scope.Alloc(size, m.stream) })
		t.mark(m)
		return m
	}
	kept, first, second := alloc(part), alloc(part), alloc(part)
	t.do(first.Free)
	t.do(second.Free)
	t.require(a.Stats().Pages.Created == 0, "pages were created while there was room")
	large, last := alloc(2*part), alloc(part)
	for _, m := range []marked{kept, large, last} {
		t.verify(m)
	}
	t.do(a.Check)
	s := a.Stats()
	t.require(s.ChangedToPages && s.Pages.Created > 0, "the allocator did not change to pages at its limit")
	t.detail = fmt.Sprintf("%s in a segment and %s in pages fill the limit", units.Format(part), units.Format(3*part))
}
