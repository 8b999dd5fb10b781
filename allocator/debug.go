package allocator

import (
	"fmt"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/text"
	"github.com/cualloc/cualloc/internal/track/holders"
)

// GuardError reports a write just outside a buffer, in debug mode.
// For a collected buffer it is logged, since no call could return it.
type GuardError struct {
	Ptr cudaext.Ptr
	Len int64
	// Offset is where the damage nearest to the buffer is, from its start: negative,
	// or at least Len.
	Offset      int64
	Label, Site string // as in a Holder
}

func (e *GuardError) Error() string {
	where := fmt.Sprintf("%s past the end", text.Count(e.Offset-e.Len+1, "byte"))
	if e.Offset < 0 {
		where = fmt.Sprintf("%s before the start", text.Count(-e.Offset, "byte"))
	}
	return fmt.Sprintf("cualloc: out-of-bounds write %s of the buffer of %d bytes at %v: %s",
		where, e.Len, e.Ptr, holders.Summary{Label: e.Label, Site: e.Site}.Name())
}

// CheckGuards waits for the device and returns a [*GuardError] for each live buffer
// whose guard bytes were overwritten. Without the setting debug:True there are no
// guards, and it fails with errors.ErrUnsupported.
func (a *Allocator) CheckGuards() error { return a.guards.CheckAll() }
