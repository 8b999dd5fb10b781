package snapshot

// Snapshot is the state of one process's devices.
type Snapshot struct {
	Segments []Segment
	// History has the events of each device, oldest first, indexed by its ordinal.
	History [][]Event
	// Pools and Quotas are in this library's files only.
	Pools  []Pool
	Quotas []Quota
	// Conf is the allocator's settings as a string, if the file says.
	Conf string
	// ChangedToPages says that the device had filled, so that expandable_segments:auto was taking
	// new memory in pages. Segments from before that remain beside them.
	ChangedToPages bool
	// Native says that [Read] found a file of this library's, not of PyTorch's.
	Native bool
	// Pinned is PyTorch's cache of pinned host memory, if the file has it.
	Pinned []Segment
	// Overstated is how many blocks [Read] found with a request larger than the block. It gave each the block's size.
	Overstated int
}

// Pool is memory that is kept apart from the allocator's own.
type Pool struct {
	ID     [2]int64 // as in its segments and events
	Label  string
	Pages  bool // its policy, as opposed to segments
	Graph  bool // a captured graph keeps its free memory
	Asleep bool
	Closed bool // but it still has memory
}

// Quota is the limits of the scopes with one label, and the live bytes that count toward them.
type Quota struct {
	Label       string
	Used, Limit int64
}

// Addr is a device address.
type Addr uint64

// Stream names a stream: by its handle in PyTorch's files, by its id in ours. Zero
// is the default stream.
type Stream uint64

// Segment is memory that came from the driver in one piece or, if Expandable, a run
// of mapped pages.
type Segment struct {
	Device     int
	Addr       Addr
	Size       int64
	Stream     Stream
	Pool       [2]int64 // zeros for the default pool
	Small      bool
	Expandable bool
	OnHost     bool    // it overflowed, and takes none of the device's memory
	Asleep     bool    // its pool sleeps, so it takes none either
	Blocks     []Block // by address
}

// State is what a block is doing.
type State uint8

// The states.
const (
	Idle    State = iota
	Live          // allocated
	Pending       // freed, and waiting for another stream
)

// Block is part of a segment.
type Block struct {
	Addr      Addr
	Size      int64
	Requested int64
	State     State
	Origin    *Origin // nil if unknown
}

// Origin is who allocated. Blocks and events share them, so treat one as read-only.
type Origin struct {
	Label  string
	Frames []Frame // innermost first
}

// Frame is one call of a stack.
type Frame struct {
	Function, File string
	Line           int
}

// Action is the kind of an event, under PyTorch's name. Files may have others.
type Action string

// The actions.
const (
	Alloc         Action = "alloc"
	FreeRequested Action = "free_requested"
	FreeCompleted Action = "free_completed" // the block can be reused
	SegmentAlloc  Action = "segment_alloc"
	SegmentFree   Action = "segment_free"
	SegmentMap    Action = "segment_map"
	SegmentUnmap  Action = "segment_unmap"
	OutOfMemory   Action = "oom"
	// Step ends a step of the program's loop. It is stored as an annotation.
	Step Action = "step"
	// StreamRetired says that the cache of Stream has passed to the other streams, and PoolReleased
	// that Pool was closed or fell asleep. They are annotations too.
	StreamRetired Action = "stream_retired"
	PoolReleased  Action = "pool_released"
)

// isAnnotation reports whether a file keeps such events apart from those in device_traces.
func (a Action) isAnnotation() bool { return a == Step || a == StreamRetired || a == PoolReleased }

// Event is one thing that the allocator did.
type Event struct {
	Action Action
	Addr   Addr
	Size   int64 // as requested, for a block
	Stream Stream
	Free   int64    // on the device, for OutOfMemory
	Micros int64    // since the Unix epoch; 0 if unknown
	OnHost bool     // the block or segment overflowed
	Asleep bool     // or is in a pool that sleeps
	Graph  bool     // or in one that a graph uses; this library's files only
	Pool   [2]int64 // zeros for the default pool, or if the file does not say
	Origin *Origin
}
