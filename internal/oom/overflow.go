package oom

import (
	"fmt"
	"math/bits"
	"strings"

	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/text"
	"github.com/cualloc/cualloc/internal/units"
)

// Overflow is what host_overflow could do for a request.
type Overflow struct {
	// Possible says that the request would overflow under a large enough bound.
	Possible            bool
	Bound               int64 // 0 when off
	Reserved, Allocated int64
	HostAvailable       int64 // 0 if it is not known
	Refusal             error // of the host, within the bound
}

// onDeviceOnly keeps the other advice true beside that to overflow.
var onDeviceOnly = strings.NewReplacer(
	"No setting will help", "No setting will fit it on the device",
	"No setting is sure to help", "No setting is sure to fit it on the device")

// adviseOnOverflow comes last, since any cure on the device is faster.
// It recommends the setting only for an outlier step, or if its bound is too small.
func (d *Diagnosis) adviseOnOverflow() {
	o := d.Overflow
	// A leak would only fill the host too.
	wanted := o.Bound > 0 || d.Step.Outlier
	if !o.Possible || !wanted || d.Fix != "" || d.Step.Growth != nil || o.Refusal != nil || o.Bound == 0 && d.Cause == Oversized {
		return
	}
	// The step is not over, so the bound is a power of two with as much again to spare.
	need := o.Reserved + units.RoundUp(d.Rounded, granule)
	if need > max(d.Total, 2*o.Bound) || need > 1<<50 {
		return
	}
	bound := int64(1) << bits.Len64(uint64(2*need-1))
	if bound <= o.Bound || o.HostAvailable > 0 && bound-o.Reserved > o.HostAvailable {
		return
	}
	for i, advice := range d.Advice {
		d.Advice[i] = onDeviceOnly.Replace(advice)
	}
	d.Fix = settings.KeyOverflow + ":" + units.Exact(bound)
	d.say("Or set %s, so that what does not fit comes from the host's memory. Such a step is many times slower, but completes.", d.Fix)
}

// overflowLine says why the host did not serve the request, if the setting is on.
func (d *Diagnosis) overflowLine() string {
	o, f := d.Overflow, units.Format
	held := fmt.Sprintf("%s reserved on the host, %s allocated", f(o.Reserved), f(o.Allocated))
	switch {
	case o.Bound == 0 && o.Reserved == 0:
		return ""
	case o.Bound == 0:
		return held + "; " + settings.KeyOverflow + " is off now"
	case !o.Possible:
		return held + "; only a plain Alloc overflows, outside pools and captures"
	case o.Refusal != nil:
		return held + "; the host refused more: " + text.Printable(o.Refusal.Error())
	}
	return fmt.Sprintf("%s; %s:%s is too small for %s more", held, settings.KeyOverflow, units.Exact(o.Bound), f(d.Rounded))
}
