package record

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/format/trace/line"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/track/history"
)

// tracer says what the heap does in the words of a trace. mu guards it. Each line is added under
// the same hold of mu as its change, so that those of many goroutines make a valid program.
//
// A buffer's id is its address, and a stream's number its id. Pools and scopes from before the
// trace get theirs when they are first named.
type tracer struct {
	*history.Tape
	heap.View
	r          *Recorder
	settings   *settings.Config // as the trace has them
	lastNumber uint64
	streams    map[int64]bool // the ids of those that it has opened
	adopted    map[any]int64  // to the id of the latest stream with that key
	pools      map[int64]uint64
	scopes     map[*heap.Scope]uint64
	// unlisted are live blocks that the trace lacks. With true, an AllocWait may yet give one back,
	// and with false its free has been written.
	unlisted      map[*heap.Block]bool
	peak, outside int64
	granted       line.Flags // how to list the next buffer of an AllocWait
	hasStandIn    bool
}

func (t *tracer) observe(e heap.Event) {
	switch b := e.Block; e.Op {
	case heap.Allocated:
		t.alloc(b, e.Call)
	case heap.Granted:
		t.grant(b, e.Bytes == 0)
	case heap.Freed:
		t.free(b)
	case heap.Used:
		t.onBuffer(b, line.Line{Op: line.Record, Stream: t.stream(e.Stream)})
	case heap.Escaped, heap.Resized, heap.GrowableFreed:
		t.onBuffer(b, line.Line{Op: lineOps[e.Op], Bytes: e.Bytes, Flags: waits(e.Call)})
	case heap.GrowableMade:
		t.growable(heap.CacheOf(b).Growable)
	case heap.Denied, heap.OverQuota, heap.Pressed, heap.Exhausted:
		t.denied(e.Spec, denials[e.Op])
	case heap.ScopeOpened: // now, or its line would come between a request and that one's hints
		t.scope(e.Scope)
	case heap.ScopeClosed:
		t.closeScope(e.Scope)
	case heap.LimitSet:
		t.change(line.Line{Op: line.Limit, Scope: t.scope(e.Scope), Bytes: e.Bytes})
	case heap.Configured:
		t.change(line.Line{Op: line.Set, Text: t.changedSettings()})
	case heap.ChangedToPages:
		t.add(line.Line{Op: line.Paged})
	case heap.Emptying, heap.Trimming:
		t.add(line.Line{Op: lineOps[e.Op], Bytes: e.Bytes})
	case heap.StepEnded:
		t.change(line.Line{Op: line.Step, Flags: line.Marked})
	case heap.Added:
		t.add(line.Line{Op: line.At, ID: uint64(b.Addr()), Bytes: b.Size()})
	case heap.ReservedMoved:
		t.reserved(e.Bytes)
	case heap.StreamOpened:
		t.stream(e.Stream)
	case heap.Retiring:
		t.retire(e.Stream, 0)
	case heap.Abandoning:
		t.retire(e.Stream, line.Lost)
	case heap.Retired:
		if !e.Stream.PerThread() {
			t.Forget(e.Stream.Handle())
		}
	case heap.PoolOpened:
		t.pool(e.Arena)
	case heap.PoolClosing, heap.Slept, heap.Woke:
		t.onPool(lineOps[e.Op], e.Arena)
		if e.Arena.Undeclared { // which may be opened again
			delete(t.pools, e.Arena.ID)
		}
	case heap.CaptureBegan:
		t.capture(t.Captures()[len(t.Captures())-1])
	case heap.CaptureEnded:
		t.change(line.Line{Op: line.EndCapture, Stream: uint64(e.Stream.ID())})
	case heap.CaptureFailed:
		t.change(line.Line{Op: line.EndCapture, Stream: uint64(e.Stream.ID()), Flags: line.Aborted})
	}
}

var lineOps = map[heap.Op]line.Op{
	heap.Escaped: line.Escape, heap.Resized: line.Resize, heap.GrowableFreed: line.Free, heap.Emptying: line.EmptyCache,
	heap.Trimming: line.Trim, heap.PoolClosing: line.Close, heap.Slept: line.Sleep, heap.Woke: line.Wake,
}

var denials = map[heap.Op]line.Flags{heap.OverQuota: line.Quota, heap.Pressed: line.Pressure, heap.Exhausted: line.Failed}

func waits(call heap.Call) line.Flags {
	if call == heap.WaitCall {
		return line.Wait
	}
	return 0
}

func (t *tracer) add(l line.Line) {
	t.Add(l)
	if t.Due() {
		t.r.subscribe()
	}
}

// change adds a line after which a request made before it might be refused.
func (t *tracer) change(l line.Line) {
	if len(t.unlisted) > 0 {
		for _, b := range slices.SortedFunc(maps.Keys(t.unlisted), func(a, b *heap.Block) int { return cmp.Compare(a.Addr(), b.Addr()) }) {
			t.list(b, line.Wait)
		}
	}
	t.add(l)
}

// stream returns the number of s, which it opens if need be.
func (t *tracer) stream(s *heap.Stream) uint64 {
	number := uint64(s.ID())
	if t.streams[s.ID()] || number == 0 {
		return number
	}
	l := line.Line{Op: line.Stream, Stream: number}
	if s.Adopted() && !s.Retired() {
		if id, known := t.adopted[s.Key()]; known { // it was collected, so it had no memory
			t.add(line.Line{Op: line.Retire, Stream: uint64(id), Flags: line.Forgotten})
			delete(t.streams, id)
		}
		t.adopted[s.Key()], l.Flags = s.ID(), line.Adopted
		if s.PerThread() {
			l.Flags = line.PerThread
		}
	}
	t.streams[s.ID()] = true
	if !s.Retired() && !s.PerThread() {
		t.Name(s.Handle(), number)
	}
	t.add(l)
	return number
}

// retire comes before the stream's last fence.
func (t *tracer) retire(s *heap.Stream, how line.Flags) {
	t.change(line.Line{Op: line.Retire, Stream: t.stream(s), Flags: how})
	delete(t.streams, s.ID())
	if t.adopted[s.Key()] == s.ID() {
		delete(t.adopted, s.Key())
	}
}

// pool returns the number of an arena, which it opens if need be.
func (t *tracer) pool(a *heap.Arena) uint64 {
	if t.pools[a.ID] == 0 && a != t.Main() && !a.Traits.OnHost {
		t.lastNumber++
		t.pools[a.ID] = t.lastNumber
		policy := line.Segments
		if a.Traits.Moves {
			policy = line.Pages
		}
		t.add(line.Line{Op: line.Pool, Scope: t.lastNumber, Flags: policy, Text: a.Name})
	}
	return t.pools[a.ID]
}

// scope is pool for a scope, which may be nil.
func (t *tracer) scope(s *heap.Scope) uint64 {
	switch {
	case s == nil:
		return 0
	case !s.Owns:
		return t.pool(s.Arena)
	case t.scopes[s] == 0:
		outer, around := t.pool(s.Arena), s.Arena.Name
		if s.Parent != nil {
			outer, around = t.scope(s.Parent), s.Parent.Label.Name
		}
		t.lastNumber++
		t.scopes[s] = t.lastNumber
		label := strings.TrimPrefix(strings.TrimPrefix(s.Label.Name, around), "/") // a replay joins them again
		t.add(line.Line{Op: line.Scope, Scope: t.lastNumber, ID: outer, Text: label})
	}
	return t.scopes[s]
}

// onPool adds a line that names a pool and nothing else.
func (t *tracer) onPool(op line.Op, a *heap.Arena) { t.change(line.Line{Op: op, Scope: t.pool(a)}) }

// closeScope follows the frees of its buffers, but for those that debug mode makes later.
func (t *tracer) closeScope(s *heap.Scope) {
	for b := range s.Blocks {
		t.free(b)
		t.unlisted[b] = false
	}
	if t.scopes[s] != 0 {
		t.change(line.Line{Op: line.Close, Scope: t.scopes[s]})
		delete(t.scopes, s)
	}
}

// idOf takes a live block or an anchor.
func idOf(b *heap.Block) uint64 {
	if g := heap.CacheOf(b).Growable; g != nil {
		return uint64(g.Start)
	}
	return uint64(b.Addr())
}

// lineOf returns the allocation of a live block.
func (t *tracer) lineOf(b *heap.Block, how line.Flags) line.Line {
	l := line.Line{Op: line.Alloc, Flags: how, ID: idOf(b), Bytes: b.Data.Requested, Stream: t.stream(heap.CacheOf(b).Stream)}
	if s := heap.ScopeOf(b); s != nil {
		l.Scope = t.scope(s)
	} else {
		l.Scope = t.pool(heap.CacheOf(b).Arena)
	}
	return l
}

func (t *tracer) alloc(b *heap.Block, call heap.Call) {
	switch {
	case heap.CacheOf(b).Growable != nil: // a resize says it
	case call == heap.WaitCall:
		t.unlisted[b] = true
	case call == heap.TryCall:
		t.add(t.lineOf(b, line.Try))
	default:
		t.add(t.lineOf(b, 0))
	}
}

func (t *tracer) grant(b *heap.Block, first bool) {
	if first {
		t.granted = line.Wait
	}
	listed := t.list(b, t.granted)
	if listed {
		t.granted = line.Also
	}
}

// list adds the allocation of a block if that has been put off, and reports whether it had.
func (t *tracer) list(b *heap.Block, how line.Flags) bool {
	putOff := t.unlisted[b]
	if putOff {
		delete(t.unlisted, b)
		t.add(t.lineOf(b, how))
	}
	return putOff
}

func (t *tracer) free(b *heap.Block) {
	if _, unlisted := t.unlisted[b]; unlisted {
		delete(t.unlisted, b)
	} else if heap.CacheOf(b).Growable == nil {
		t.add(line.Line{Op: line.Free, ID: idOf(b)})
	}
}

// onBuffer adds a line about a live block or an anchor.
func (t *tracer) onBuffer(b *heap.Block, l line.Line) {
	if _, unlisted := t.unlisted[b]; !unlisted || t.list(b, line.Wait) {
		l.ID = idOf(b)
		t.add(l)
	}
}

// growable follows the making of one.
func (t *tracer) growable(g *heap.Growable) {
	l := line.Line{Op: line.Growable, ID: uint64(g.Start), Bytes: g.MaxSize, Stream: t.stream(g.Spec.Stream), Scope: t.pool(g.Cache.Arena)}
	if g.Spec.Scope != nil {
		l.Scope = t.scope(g.Spec.Scope)
	}
	t.add(l)
}

// denied adds a request that got nothing. One that failed is made and undone, so that a replay
// looks for room for it.
func (t *tracer) denied(spec *heap.Spec, how line.Flags) {
	g, length := spec.Growth()
	if spec.Call == heap.TryCall {
		how |= line.Try
	}
	failed, sizes := how&line.Failed != 0, []int64{spec.Size}
	switch {
	case g != nil && (length <= g.Length || spec.Call == heap.TryCall), spec.Wakes() && how&line.Pressure != 0:
		return
	case g != nil: // with no flag the line would say that it grew, where a ResizeWait's recovery failed
		t.onBuffer(g.Anchor(), line.Line{Op: line.Resize, Bytes: length, Flags: cmp.Or(how, line.Pressure) | waits(spec.Call)})
		if failed {
			t.onBuffer(g.Anchor(), line.Line{Op: line.Resize, Bytes: g.Length})
		}
		return
	case spec.Wakes():
		t.add(line.Line{Op: line.Wake, Scope: t.scope(spec.Scope), Flags: cmp.Or(how&line.Failed, line.Denied)})
		if failed {
			t.onPool(line.Sleep, spec.Scope.Arena)
		}
		return
	case spec.Call == heap.WaitCall:
		how, sizes = how|line.Wait, spec.Waiter.Sizes
	}
	l := line.Line{Op: line.Ask, Flags: how, ID: 1, Stream: t.stream(spec.Stream), Scope: t.scope(spec.Scope)}
	if failed {
		l.Op = line.Alloc
	}
	for _, l.Bytes = range sizes {
		t.add(l)
		l.ID, l.Flags = l.ID+2, line.Also // no buffer is at an odd address
	}
	for id := uint64(1); failed && id < l.ID; id += 2 {
		t.add(line.Line{Op: line.Free, ID: id})
	}
}

// capture follows the start of one.
func (t *tracer) capture(streams []*heap.Stream) {
	l := line.Line{Op: line.Capture, Scope: t.pool(streams[0].CapturedInto())}
	for i, s := range streams {
		l.Stream = t.stream(s)
		if !slices.Contains(streams[:i], s) {
			t.change(l)
			l.Flags = line.Also
		}
	}
}

// reserved follows a rise in reserved bytes.
func (t *tracer) reserved(bytes int64) {
	if bytes > t.peak {
		t.peak = bytes
		t.add(line.Line{Op: line.Peak, Bytes: bytes})
	}
}

// changedSettings returns the settings in force that a trace holds, as far as they are news to it.
// The policy is not among them: it never changes.
func (t *tracer) changedSettings() string {
	before := t.settings
	t.settings = t.r.heap.Settings()
	var changed []string
	for _, key := range line.Keys {
		if value := t.settings.Get(key).Value; value != before.Get(key).Value && key != settings.KeyPolicy {
			changed = append(changed, key+":"+value)
		}
	}
	return strings.Join(changed, ",")
}
