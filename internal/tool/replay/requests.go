package replay

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/format/trace/line"
	"github.com/cualloc/cualloc/internal/text"
	"github.com/cualloc/cualloc/internal/units"
)

// differences counts what the departures of a replay of format 2 tell.
type differences struct {
	runPeak, mostOutside int64 // so far
	runPaged             bool  // the run has changed to pages
	refusals             int
	skipped              int // requests that got nothing in the run
	insisted             int // calls of TryAlloc that only Alloc could serve
	pressures            int
	ungrown              int // growable buffers
	unchanged            int // settings
}

func sizesOf(call []trace.Event) []int64 {
	sizes := make([]int64, len(call))
	for i, e := range call {
		sizes[i] = e.Bytes
	}
	return sizes
}

func (p *program) alloc(i int, from source, s allocator.Stream) (err error) {
	e := p.trace.Events[i]
	b := &p.buffers[e.Slot]
	if e.Flags&line.Wait != 0 {
		buffers, err := p.allocWait(i, mustGet)
		for j, e := range p.call(i) {
			if p.buffers[e.Slot] = (allocator.Buffer{}); err == nil {
				p.buffers[e.Slot] = buffers[j]
			}
		}
		return err
	}
	if e.Flags&line.Try != 0 {
		var ok bool
		if *b, ok, err = from.TryAlloc(e.Bytes, s); ok || err != nil {
			return err
		}
		p.insisted++
	}
	*b, err = from.Alloc(e.Bytes, s)
	return err
}

// ask repeats a request that got nothing, for what trying did to the cache. On another device it
// might succeed, and reserve memory that the program did without.
func (p *program) ask(i int, from source, s allocator.Stream) (err error) {
	e, buffers := p.trace.Events[i], make([]allocator.Buffer, 1)
	switch {
	case e.Flags == line.Wait && p.failsNext(i): // which makes this attempt itself
		p.putOff = true
	case e.Flags&line.Pressure != 0 && !p.asRecorded():
		p.pressures++
	case p.isLastAttempt(i): // which the failure makes itself; a second one could move more pages
	case e.Flags&line.Quota == 0 && !p.asRecorded():
		p.skipped++
	case e.Flags&line.Wait != 0:
		buffers, err = p.allocWait(i, mayGiveUp)
	case e.Flags&line.Try != 0:
		buffers[0], _, err = from.TryAlloc(e.Bytes, s)
	default:
		err = p.untilPressure(func() (err error) {
			buffers[0], err = from.Alloc(e.Bytes, s)
			return err
		})
	}
	if e.Flags&line.Quota != 0 {
		p.refusals++
	}
	err = unlessDenied(err)
	for _, b := range buffers {
		err = errors.Join(err, b.Free())
	}
	return err
}

// failsNext reports whether the call after the i-th event's is the same AllocWait or ResizeWait, failing.
func (p *program) failsNext(i int) bool {
	call := p.call(i)
	next := i + len(call)
	return next < len(p.trace.Events) && p.trace.Events[next].Flags == line.Wait|line.Failed &&
		slices.Equal(sizesOf(call), sizesOf(p.call(next)))
}

// isLastAttempt reports whether the i-th event called on the pressure callbacks in vain, so that its
// request failed next.
func (p *program) isLastAttempt(i int) bool {
	events := p.trace.Events
	if i < 0 || i+1 >= len(events) || events[i].Op != line.Ask || events[i].Flags != line.Pressure {
		return false
	}
	e, next := events[i], events[i+1]
	return next.Op == line.Alloc && next.Flags == line.Failed && next.Bytes == e.Bytes && next.Stream == e.Stream
}

// repeats reports whether the i-th event goes on with a request whose attempt was replayed last,
// but for the frees of its callbacks.
func (p *program) repeats(i int) bool {
	next := p.trace.Events[i]
	if next.Op != line.Ask && next.Op != line.Alloc || !p.asRecorded() || p.isLastAttempt(i-1) {
		return false
	}
	for _, e := range slices.Backward(p.trace.Events[:i]) {
		if e.Op != line.Free {
			return e.Op == line.Ask && e.Flags&line.Pressure != 0 && next.Bytes == e.Bytes && next.Stream == e.Stream
		}
	}
	return false
}

func unlessDenied(err error) error {
	if errors.As(err, new(*allocator.OOMError)) || errors.Is(err, errWouldWait) {
		return nil
	}
	return err
}

func (p *program) resize(i int) (err error) {
	e := p.trace.Events[i]
	g := p.growables[e.Slot]
	length, resize := g.Len(), func() error { return g.Resize(e.Bytes) }
	if e.Flags&line.Wait != 0 {
		resize = func() error { return p.resizeWait(g, e.Bytes, e.Flags&(line.Quota|line.Pressure) == 0) }
	}
	switch {
	case e.Flags&line.Quota != 0:
		p.refusals++
		err = resize()
	case e.Flags&line.Pressure == 0:
		if err = resize(); errors.Is(err, allocator.ErrCapture) && len(p.captures) > 0 && p.trace.Run != nil {
			// The run had already found the other streams done with what it takes back.
			p.ungrown++
			return nil
		}
		return err
	case e.Flags&line.Wait != 0 && !p.asRecorded():
		p.skipped++
	case e.Flags&line.Wait != 0:
		p.putOff = p.failsNext(i)
		if !p.putOff {
			err = resize()
		}
	default:
		if p.pressures++; p.asRecorded() {
			err = p.untilPressure(resize)
		}
	}
	if err = unlessDenied(err); err != nil || g.Len() == length {
		return err
	}
	return g.Resize(length)
}

func (p *program) wake(pool *allocator.Pool, e trace.Event) error {
	switch {
	case e.Flags&line.Denied == 0:
		return p.withoutWaiting(mustGet, 0, pool.Wake)
	case !p.asRecorded():
		p.skipped++
		return nil
	}
	if err := p.withoutWaiting(mayGiveUp, 0, pool.Wake); err != nil {
		return unlessDenied(err)
	}
	return pool.Sleep(allocator.DiscardContents)
}

// untilPressure makes a request, and leaves it where the run called its callbacks. An allocator
// passes on a callback's panic, and stays usable.
func (p *program) untilPressure(request func() error) (err error) {
	type reached struct{}
	defer p.allocator.OnPressure(func(int64) { panic(reached{}) })()
	defer func() {
		if v := recover(); v != nil && v != (reached{}) {
			panic(v)
		}
	}()
	return request()
}

func (p *program) finish(r *Result) {
	r.Refusals = p.refusals
	depart := func(applies bool, kind, format string, args ...any) {
		if applies {
			r.Departures = append(r.Departures, trace.Departure{Kind: kind, Message: fmt.Sprintf(format, args...)})
		}
	}
	depart(p.skipped > 0, "skipped_requests", "not replayed: %s that got nothing in the run; on this device or with these settings, the program might have used that memory",
		text.Count(p.skipped, "request"))
	depart(p.insisted > 0, "try_alloc", "%s succeeded in the run but not here, and went on as Alloc", text.Count(p.insisted, "TryAlloc"))
	depart(p.pressures > 0 && !p.asRecorded(), "pressure", "the run called on its pressure callbacks or the Go collector %s: the replay frees what they did, whether or not it is short of memory",
		text.Count(p.pressures, "time"))
	depart(p.ungrown > 0, "growth", "not replayed: %s during a capture, over bytes that here were still pending", text.Count(p.ungrown, "resize"))
	depart(p.unchanged > 0, "settings", "not replayed: %s to settings that this replay overrides", text.Count(p.unchanged, "change"))
	if run := p.trace.Run; run != nil {
		depart(!p.sameDevice && p.mostOutside > max(run.Outside, r.Config.Outside), "outside", "in the run, what others held of the device rose from %s to %s; here it stays at %s",
			units.Format(run.Outside), units.Format(p.mostOutside), units.Format(r.Config.Outside))
	}
	depart(p.asRecorded() && p.runPaged && !r.Stats.ChangedToPages, "paged", "the run changed to pages, and this replay did not")
	depart(p.asRecorded() && !p.runPaged && r.Stats.ChangedToPages, "paged", "this replay changed to pages, and up to here the run did not")
	peak := r.Stats.ReservedBytes.All.Peak
	depart(p.asRecorded() && peak != p.runPeak, "peak", "up to here the run reserved at most %s, and this replay %s; goroutines that allocate at once, or the driver's own use of memory, can cause that",
		units.Format(p.runPeak), units.Format(peak))

	failedToo := 0
	for _, f := range r.Failures {
		if failedInRun(p.trace.Events[f.Event]) {
			failedToo++
		}
	}
	var failed, later int // in the run, up to where the replay ends; and its requests after that
	for i, e := range p.trace.Events {
		if i <= r.Events && failedInRun(e) {
			failed++
		} else if i > r.Events && e.Op == line.Alloc && e.Flags&line.Also == 0 {
			later++
		}
	}
	depart(p.asRecorded() && failed > failedToo, "failure", "%s of the run did not happen here", text.Count(failed-failedToo, "failure"))
	if r.OOM != nil {
		e := p.trace.Events[r.Events]
		depart(p.asRecorded() && !failedInRun(e), "failure", "the run did not fail here; another version of cualloc, or goroutines that allocate at once, can cause that")
		depart(failedInRun(e) && later > 0, "went_on", "the run failed here too, but went on with %s; the replay stops", text.Count(later, "more request"))
		depart(!failedInRun(e) && (e.Op == line.Wake || e.Flags&line.Wait != 0), "would_wait",
			"this request would have waited for room, which a replay cannot: the program might only have been slower")
	}
}
