// Package trace holds allocation traces and reads their text form.
//
// A [Trace] is made for replaying: ids are replaced by dense slots, and the numbers of
// streams and scopes by dense indexes, so a player needs slices and no map. Every
// trace comes from a [Builder], which guarantees that
//
//   - an allocation takes a slot that is not live, and a free or a record names
//     one that is;
//   - the sum of live bytes fits an int64;
//   - stream 0 is the default stream. In format 1 the indexes sort like the stream numbers,
//     and in format 2 an event opens each stream before its first use;
//   - an event names a pool, a scope or a growable buffer only where it takes one.
//
// Package line has the kinds of event.
package trace

import (
	"github.com/cualloc/cualloc/internal/format/trace/line"
	"github.com/cualloc/cualloc/internal/settings"
)

// Limits on a trace.
const (
	MaxEvents     = 1 << 25
	MaxStreams    = 1 << 16 // in format 2, open at once
	MaxScopeDepth = 1 << 10
)

// Slot stands for a live allocation. Slots are reused.
type Slot uint32

// Stream is an index into [Trace.Streams]. Format 2 reuses that of a retired stream.
type Stream uint16

// Scope counts pools and scopes from 1, as they are opened. 0 is the allocator itself.
type Scope uint32

// Event is one call. One that opens a stream, a pool or a scope, or changes settings, has other
// uses for two fields.
type Event struct {
	Bytes  int64 // or an index into [Trace.Texts]
	Slot   Slot  // or the count of streams opened so far; or the scope around a new one
	Stream Stream
	Op     line.Op
	Flags  line.Flags
}

// Hint is something that the device did during an event.
type Hint struct {
	Before int32 // the index of that event
	Op     line.Op
	Stream uint32 // for Done: which in the order of opening, since it may be retired by now
	UpTo   int32  // for Done: the index of the last event whose work is complete
	Addr   uint64 // for At
	Value  int64  // bytes, or queries
}

// Run is what a recording says of the run as a whole.
type Run struct {
	Total, Outside int64  // the device's size, and what others held at the start
	Settings       string // at the start; they name the policy
	Cached         int64  // idle bytes from before the start
	Paged          bool   // it had changed to pages before the start
	Stopped        bool   // the recording has its end
}

// Confs returns the settings under which an empty allocator comes nearest to the run.
func (r *Run) Confs() []string {
	if r.Paged {
		return []string{r.Settings, settings.PagesPolicy}
	}
	return []string{r.Settings}
}

// Departure is one way in which a replay differs from the run.
type Departure struct {
	Kind    string `json:"kind"`
	Message string `json:"message"` // safe to print
}

// Trace is a valid sequence of events. Nothing changes it once it is loaded.
type Trace struct {
	Events   []Event
	IDs      []uint64 // the id of each Alloc and Growable, in order
	Streams  []uint64 // the stream numbers, ascending from 0
	Leftover []Slot   // what is never freed, by ascending id
	Slots    int
	Steps    int
	PeakLive int64 // the peak sum of live bytes that do not sleep: no allocator needs less

	Format     int         // 0 if the text does not say, which reads as 1
	Departures []Departure // of any replay
	// PyTorchRules says that it was made of a snapshot whose run followed them.
	PyTorchRules bool
	// Holder, if not nil, names who made the allocation with an id.
	Holder func(id uint64) string

	// Only format 2 has these.
	In     []Scope // of each event
	Scopes int
	Texts  []string
	Hints  []Hint
	Run    *Run // nil unless an allocator recorded it
}
