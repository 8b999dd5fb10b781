package record

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/cualloc/cualloc/internal/core/heap"
	"github.com/cualloc/cualloc/internal/core/ledger"
	"github.com/cualloc/cualloc/internal/format/trace/line"
	"github.com/cualloc/cualloc/internal/settings"
)

// standIn is the number of a stream that a trace makes up, to capture on. No id gets this far.
const standIn = 1 << 62

// begin writes the calls that would bring an empty allocator near the present state. It needs
// growth and mu.
func (t *tracer) begin(outside int64) {
	u := t.Usage()
	t.settings, _, _ = settings.Load(nil, nil) // which cannot fail
	t.add(line.Line{Op: line.Device, Bytes: u.Total, Text: strings.TrimSuffix(t.policy()+","+t.changedSettings(), ",")})
	t.setOutside(outside)
	if t.r.changedToPages {
		t.add(line.Line{Op: line.Paged, Flags: line.Earlier})
	}
	if cached := u.Idle + u.Pending; cached > 0 {
		t.add(line.Line{Op: line.Cached, Bytes: cached})
	}
	t.reserved(u.Reserved)
	for _, s := range t.Streams() {
		t.stream(s)
	}
	if !t.Main().Traits.Moves && slices.ContainsFunc(t.Policies(), func(p heap.Policy) bool { return p.Traits().Moves }) {
		t.lastNumber++ // a pool sets pages up, which a first use during a capture could not
		t.add(line.Line{Op: line.Pool, Scope: t.lastNumber, Flags: line.Pages})
		t.add(line.Line{Op: line.Close, Scope: t.lastNumber})
	}

	// Those that sleep come first, while there is room.
	retired, growables := map[*heap.Stream]bool{}, map[*heap.Arena][]*heap.Growable{}
	for _, g := range t.Growables() {
		growables[g.Cache.Arena], retired[g.Spec.Stream] = append(growables[g.Cache.Arena], g), g.Spec.Stream.Retired()
	}
	arenas := t.Arenas()
	slices.SortStableFunc(arenas, func(a, b *heap.Arena) int { return cmp.Compare(awake(a), awake(b)) })
	for _, a := range arenas {
		t.rebuild(a, growables[a], retired)
	}
	for _, s := range slices.SortedFunc(maps.Keys(retired), byID) {
		if retired[s] {
			t.retire(s, 0)
		}
	}
	t.rebuildQuotas()
	for _, open := range t.Captures() {
		t.capture(open)
	}
}

// policy returns the setting of the policy in force.
func (t *tracer) policy() string {
	switch config := t.r.heap.Settings(); {
	case config.AutoPages:
		return settings.AutoPolicy
	case t.Main().Traits.Moves:
		return settings.PagesPolicy
	}
	return settings.PyTorchPolicy // also in place of True, on a device without virtual memory
}

func byID(a, b *heap.Stream) int { return cmp.Compare(a.ID(), b.ID()) }

func awake(a *heap.Arena) int {
	if a.Asleep() {
		return 0
	}
	return 1
}

// rebuild writes an arena's buffers and state, and notes which of their streams are retired.
func (t *tracer) rebuild(a *heap.Arena, growables []*heap.Growable, retired map[*heap.Stream]bool) {
	pool := t.pool(a)
	for _, g := range growables {
		t.growable(g)
		t.onBuffer(g.Anchor(), line.Line{Op: line.Resize, Bytes: g.Length})
	}
	var kept []uint64 // for a graph, although they are not live
	for _, s := range a.Segments() {
		first := s.First()
		c := heap.CacheOf(first)
		if c.Growable != nil {
			continue
		}
		retired[c.Stream] = c.Stream.Retired() && c.Stream.ID() != 0
		stream := t.stream(c.Stream)
		if a.Graph { // whose pool serves only captures
			if stream == 0 || c.Stream.PerThread() {
				stream = t.standIn()
			}
			t.add(line.Line{Op: line.Capture, Scope: pool, Stream: stream})
		}
		for b := first; b != nil; b = b.Next() {
			l := line.Line{Op: line.Alloc, ID: uint64(b.Addr()), Bytes: b.Size(), Scope: pool}
			switch {
			case b.Data.State == ledger.Live:
				l = t.lineOf(b, 0)
			case a.Graph && c.IsBacked(b):
				kept = append(kept, l.ID)
			default:
				continue
			}
			l.Stream = stream
			t.add(l)
		}
		if a.Graph {
			t.add(line.Line{Op: line.EndCapture, Stream: stream})
		}
	}
	for _, id := range kept {
		t.add(line.Line{Op: line.Free, ID: id})
	}
	if a.Asleep() {
		t.onPool(line.Sleep, a)
	}
	if a.Closed {
		t.onPool(line.Close, a)
	}
}

func (t *tracer) standIn() uint64 {
	if !t.hasStandIn {
		t.hasStandIn = true
		t.add(line.Line{Op: line.Stream, Stream: standIn})
	}
	return standIn
}

func (t *tracer) rebuildQuotas() {
	limits := maps.Collect(t.Quotas)
	for _, s := range slices.SortedFunc(maps.Keys(limits), func(a, b *heap.Scope) int {
		return cmp.Or(cmp.Compare(a.Label.Name, b.Label.Name), cmp.Compare(limits[a], limits[b]))
	}) {
		t.add(line.Line{Op: line.Limit, Scope: t.scope(s), Bytes: limits[s]})
	}
}
