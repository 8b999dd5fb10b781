package oom

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/text"
	"github.com/cualloc/cualloc/internal/track/holders"
	"github.com/cualloc/cualloc/internal/units"
)

// Text returns one plain sentence, then the figures, then the advice.
func (d *Diagnosis) Text() string {
	var out strings.Builder
	f := units.Format
	line := func(title, format string, args ...any) {
		fmt.Fprintf(&out, "\n%-10s %s", title+":", fmt.Sprintf(format, args...))
	}
	fmt.Fprintf(&out, "cualloc: out of memory (%s): %s.", d.Cause, d.headline())

	switch {
	case d.NoFree == nil:
		line("Device", "%s in all, %s free, %s held by others", f(d.Total), f(d.Free), f(d.Outside))
	case d.Quota == nil:
		line("Device", "%s in all; the cause is a guess, since the driver did not say what is free: %s", f(d.Total), text.Printable(d.NoFree.Error()))
	}
	line("Allocator", "%s reserved: %s allocated, %s idle", f(d.Reserved), f(d.Allocated), f(d.Idle))
	if d.Pending > 0 {
		fmt.Fprintf(&out, ", %s pending", f(d.Pending))
	}
	if d.Graphs > 0 {
		fmt.Fprintf(&out, ", %s kept for graphs until their pools are closed", f(d.Graphs))
	}
	if d.Leased > 0 {
		line("Shared", "%s of the pending memory is still open in other processes", f(d.Leased))
	}
	if d.ChangedToPages {
		line("Policy", "changed to pages when the device first filled; %s is idle in the earlier segments", f(d.IdleInSegments))
	}
	if overflow := d.overflowLine(); overflow != "" {
		line("Overflow", "%s", overflow)
	}
	if d.Sleep.Asleep > 0 {
		line("Asleep", "%s of live buffers, which take none of the device", f(d.Sleep.Asleep))
	}
	if purpose := d.purpose(); purpose != "" {
		line("Request", "%s", purpose)
	} else if d.Rounded-d.Requested > d.Requested/100+units.KiB {
		line("Request", "%s, rounded up to %s", f(d.Requested), f(d.Rounded))
	}
	for _, s := range d.Limits {
		source := "in " + s.Source
		if s.Source == settings.SourceCode {
			source = "in the program's code"
		}
		line("Limit", "%s is %s, set %s", s.Key, s.Value, source)
	}
	if d.Cause == External || d.Cause == Exhausted && d.heldByProcesses() >= d.Shortfall() {
		line("Others", "%s", d.others())
	}
	if d.Cause == Fragmentation && len(d.Pins) > 0 {
		line("Pinned by", "the live buffers beside %s of idle memory%s", text.Count(d.Pieces, "piece"), holders.Lines(d.Pins))
	}
	if len(d.Holders) > 0 && (d.Cause == Limit || d.Cause == Exhausted || d.Cause == Fragmentation && d.nearlyFull()) {
		out.WriteString("\nHeld by:" + holders.Lines(d.Holders))
	}
	if len(d.Steps) > 0 {
		line("Tried", "%s", strings.Join(d.Steps, ", "))
	}
	for _, advice := range d.Advice {
		line("Advice", "%s", advice)
	}
	return out.String()
}

// nearlyFull reports whether live buffers, more than idle memory, are what is in the way.
func (d *Diagnosis) nearlyFull() bool { return -d.Shortfall() < d.Allocated/50 }

func (d *Diagnosis) headline() string {
	f := units.Format
	switch request := f(d.Requested); {
	case d.Quota != nil:
		return d.quotaHeadline()
	case d.Cause == Oversized:
		return fmt.Sprintf("%s is more than the whole device has", f(max(d.Requested, d.GrowsTo)))
	case d.Cause == Limit && d.Limit != NoLimit && d.Limit-d.Reserved <= d.Free-d.Headroom:
		return fmt.Sprintf("%s more would pass the limit of %s", request, f(d.Limit))
	case d.Cause == Limit:
		return fmt.Sprintf("%s more would eat into the headroom of %s", request, f(d.Headroom))
	case d.Cause == External:
		return fmt.Sprintf("%s does not fit because others hold %s of the device", request, f(d.Outside))
	case d.Cause == Fragmentation:
		return d.fragmentsHeadline()
	case d.NoFree != nil:
		return fmt.Sprintf("the driver refused %s", request)
	case d.leasesAreInTheWay():
		return fmt.Sprintf("%s does not fit while other processes have %s of freed buffers open", request, f(d.Leased))
	case d.onlyCrumbs():
		return fmt.Sprintf("%s does not fit beside the live buffers, which leave only %s idle", request, f(d.Idle))
	case d.Allocated == 0:
		return fmt.Sprintf("%s is %s more than can be had, even with no live buffers", request, f(d.Shortfall()))
	default:
		return fmt.Sprintf("%s does not fit beside the live buffers; %s is missing", request, f(d.Shortfall()))
	}
}

func (d *Diagnosis) fragmentsHeadline() string {
	f := units.Format
	if d.lacksAddresses() {
		return fmt.Sprintf("there is memory for %s, but the driver has no range of addresses for it", f(d.Requested))
	}
	if d.Room() >= d.Rounded {
		return fmt.Sprintf("%s is free, but the driver could not provide %s in one piece", f(d.Free), f(d.Requested))
	}
	largest := f(d.LargestIdle)
	if largest == f(d.Requested) {
		largest = f(d.Rounded-d.LargestIdle) + " too small"
	}
	if d.Capturing {
		return fmt.Sprintf("%s is needed and %s is idle, but nothing can be released during a graph capture", f(d.Requested), f(d.Idle))
	}
	why := map[Obstacle]string{
		TooSmall:    "the largest piece is " + largest,
		SharedPages: "it shares its pages with live buffers",
		OldSegments: "live buffers pin it in segments from before the change to pages",
		Unsplit:     "max_split_size_mb forbids splitting the piece that fits",
		OtherStream: "the piece that fits belongs to another stream",
		OtherPool:   "the piece that fits belongs to another pool",
		OtherKind:   "requests above and below 1 MiB do not share segments",
	}[d.Obstacle]
	more := "no more"
	if d.Room() > 0 {
		more = "only " + f(d.Room()) + " more"
	}
	return fmt.Sprintf("%s is needed and %s is idle, but %s and %s can be reserved", f(d.Requested), f(d.Idle), why, more)
}

const processesShown = 4

func (d *Diagnosis) others() string {
	if d.NoProcesses != nil {
		return "cannot tell whether another process or a library in this one: " + text.Printable(d.NoProcesses.Error())
	}
	var parts []string
	var unshown int
	bySize := func(a, b cudaext.Process) int { return cmp.Compare(b.Bytes, a.Bytes) }
	for _, p := range slices.SortedStableFunc(slices.Values(d.Processes), bySize) {
		who := fmt.Sprint("process ", p.PID)
		if p.Name != "" {
			who += " (" + text.Printable(text.Clip(p.Name, 60)) + ")"
		}
		switch {
		case len(parts) >= processesShown && !p.Self:
			unshown++
		case p.Bytes < 0 && p.Self:
			parts = append(parts, "cannot tell how much this process holds")
		case p.Bytes < 0:
			parts = append(parts, who+" holds an amount that the driver does not tell")
		case p.Self:
			parts = append(parts, "this process holds "+units.Format(max(p.Bytes-d.Reserved, 0))+" outside this allocator")
		default:
			parts = append(parts, who+" holds "+units.Format(p.Bytes))
		}
	}
	if unshown > 0 {
		parts = append(parts, fmt.Sprintf("and %d more", unshown))
	}
	if !slices.ContainsFunc(d.Processes, func(p cudaext.Process) bool { return p.Self }) {
		parts = append(parts, "cannot tell which process is this one, as in a container")
	}
	return strings.Join(parts, "; ")
}
