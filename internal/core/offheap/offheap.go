// Package offheap is host memory that goes back to the system when its last user lets go, and not
// whenever the Go collector gets to it. The copies of sleeping pools are too large to wait for that.
//
// Outside Linux it is ordinary Go memory.
package offheap

import (
	"os"
	"sync/atomic"

	"github.com/cualloc/cualloc/internal/units"
)

// Chunk is one piece of memory with a count of users. Set Size, and Hold it, before Map.
type Chunk struct {
	Size   int64
	users  atomic.Int64
	memory []byte
}

// Footprint returns what the chunk takes of the host, which gives only whole pages.
func (c *Chunk) Footprint() int64 { return units.RoundUp(c.Size, int64(os.Getpagesize())) }

// Hold adds a user. After the last has gone there can be no more.
func (c *Chunk) Hold() { c.users.Add(1) }

// Drop removes a user, and reports whether it was the last, who must call Unmap.
func (c *Chunk) Drop() bool { return c.users.Add(-1) == 0 }

// Map returns the memory, which it gets at the first call. It is for one goroutine at a time.
func (c *Chunk) Map() (memory []byte, err error) {
	if c.memory == nil {
		c.memory, err = mapMemory(c.Size)
	}
	return c.memory, err
}

// Unmap gives the memory back, which takes tens of milliseconds a gigabyte.
func (c *Chunk) Unmap() {
	if c.memory != nil {
		unmapMemory(c.memory)
		c.memory = nil
	}
}
