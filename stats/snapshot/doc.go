// Package snapshot reads and writes memory snapshots in PyTorch's format: the
// pickle that torch.cuda.memory._dump_snapshot writes and pytorch.org/memory_viz
// opens.
//
// A snapshot is the segments and blocks at one moment, and the events that led up
// to it, of which the oldest may be missing. It is plain data: reading never
// executes anything in a file. Sizes are bytes.
//
// # What is written
//
// [Snapshot.Write] gives a pickle of protocol 4 in PyTorch's schema, with these particulars:
//
//	cualloc_format             1, which every later release reads
//	cualloc_pools              each pool's label, policy and state
//	cualloc_quotas             each quota's label, use and limit
//	cualloc_changed_to_pages   set once the allocator has; it may then have both segments and pages
//	cualloc_on_host            marks a segment or event that overflowed to the host
//	cualloc_asleep             marks a segment or event of a pool that sleeps
//	pool_id, cualloc_graph     an event's pool, and whether a graph uses that
//	allocator_settings         names the policy; a file that names none replays under expandable_segments:False
//	stream                     an id that is never reused; on pages, a segment keeps that of its first stream
//	user_metadata              the label
//	frames                     the allocating stack, also on free_requested; none for a pending block
//	time_us                    rises strictly, so it can run ahead of the clock
//	is_expandable              set on pages, where each mapped run is a segment
//	external_annotations       step for each MarkStep, stream_retired when a stream's cache passes on,
//	                           and pool_released when a pool closes or sleeps
//
// In the history, a page that moves is a segment_unmap and a segment_map. A resize is a free and an
// allocation. A sleep or a wake frees the pool's buffers and allocates them again, which takes three
// events for each. PyTorch's viewer shows memory that overflowed or sleeps as a private pool.
//
// # What is read
//
// [Read] takes protocols 2 to 5, from PyTorch of any age: a dict with segments or device_traces, or a
// list of segments. Unknown keys and None are ignored. Tuples, sets and deques count as lists, and
// OrderedDict and defaultdict as dicts. It refuses other classes, cycles, overlapping blocks,
// negative sizes, a newer cualloc_format, and a file that passes one of these limits:
//
//	the pickle                                 1 GiB
//	segments, blocks, events and annotations   2^21 and one for each 8 bytes; 2^25 at most
//	frames in distinct stacks                  2^25
//	items in a list                            2^25
//	devices                                    1,024
//	keys in a record                           256
//	nesting                                    100
//	a string                                   16 MiB
//	values, if nothing were shared             2^36
//	decoded size                               64 MiB and 6 bytes for each byte read; 4 GiB at most
package snapshot
