package stats

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/cualloc/cualloc/internal/units"
)

// String returns a table for people. Its layout may change; programs should
// read the fields or [Stats.Map].
func (s Stats) String() string {
	const line = "%-14s %11s %11s %11s %11s %11s\n"
	var out strings.Builder
	fmt.Fprintf(&out, line, "", "current", "peak", "small pool", "large pool", "ever added")
	for _, q := range s.quantities() {
		format := func(n int64) string { return strconv.FormatInt(n, 10) }
		if q.inBytes {
			format = units.Format
		}
		fmt.Fprintf(&out, line, q.title, format(q.All.Current), format(q.All.Peak),
			format(q.Small.Current), format(q.Large.Current), format(q.All.Added))
	}
	fmt.Fprintf(&out, "Cache: %d hits, %d misses, %d retries, %d out of memory\n", s.Hits, s.Misses, s.Retries, s.Failures)
	if s.ChangedToPages {
		out.WriteString("Policy: changed to pages when the device was full\n")
	}
	if s.Pages.Created > 0 {
		fmt.Fprintf(&out, "Pages: %d created, %d moved, %d released\n", s.Pages.Created, s.Pages.Moved, s.Pages.Released)
	}
	if o := s.Overflow; o.Allocations.Added > 0 {
		fmt.Fprintf(&out, "Overflow: %d allocations on the host, which holds %s, and at the peak %s\n",
			o.Allocations.Added, units.Format(o.ReservedBytes.Current), units.Format(o.ReservedBytes.Peak))
	}
	if s.LeasedBytes > 0 {
		fmt.Fprintf(&out, "Freed, but open in other processes: %s\n", units.Format(s.LeasedBytes))
	}
	if s.Growables > 0 {
		fmt.Fprintf(&out, "Growable buffers: %d\n", s.Growables)
	}
	if z := s.Sleep; z.Sleeps > 0 {
		fmt.Fprintf(&out, "Sleep: %s asleep, %s kept on the host, %d sleeps, %d wakes\n", units.Format(z.LiveBytes), units.Format(z.HostBytes), z.Sleeps, z.Wakes)
	}
	d := s.Driver
	fmt.Fprintf(&out, "Driver: %d allocations, %d frees, %d waits", d.Alloc+d.Create, d.Free+d.Release, d.Synchronize)
	return out.String()
}
