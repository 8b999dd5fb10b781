package allocator

import "github.com/cualloc/cualloc/internal/core/survey"

// Available returns a size that Alloc would get on the device for stream now, and nearly the largest,
// with no pressure callback, collection or overflow; that Alloc may wait for pending frees and empty
// the cache. Available itself releases nothing and does not wait, but it walks every block.
//
// It sets nothing aside, so other goroutines and processes may take the memory first, and it
// knows no quota. It is 0 for a closed allocator or an unusable stream.
//
// It errs on the low side: on the simulator by at most 5%, and with pages by two pages more. But it
// trusts the driver's figure of free memory, less a margin. With no such figure it counts only the
// allocator's own memory.
func (a *Allocator) Available(stream Stream) int64 { return survey.Available(&a.heap, stream.s).Least }

// Trim returns idle memory to the driver until at most keepBytes are reserved, or none is
// idle. Memory goes in whole segments or pages, so less may be left. Like EmptyCache it may
// wait for the device, and during a capture it takes effect afterwards.
func (a *Allocator) Trim(keepBytes int64) error { return a.heap.Trim(keepBytes) }
