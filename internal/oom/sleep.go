package oom

import (
	"fmt"

	"github.com/cualloc/cualloc/internal/text"
	"github.com/cualloc/cualloc/internal/units"
)

// Sleep is what pools that sleep, or could, have to do with a failure.
type Sleep struct {
	Asleep   int64 // live bytes that take none of the device
	Possible int64 // what the pools that could sleep have reserved, the request's own aside
	Wakes    bool  // the request is to wake Pool
	Pool     string
}

// purpose is empty for a request that is for a new buffer.
func (d *Diagnosis) purpose() string {
	switch {
	case d.Sleep.Wakes:
		return fmt.Sprintf("%s, to wake pool %q", units.Format(d.Requested), text.Clip(d.Sleep.Pool, 60))
	case d.GrowsTo > 0:
		return fmt.Sprintf("%s more, to grow a buffer to %s", units.Format(d.Requested), units.Format(d.GrowsTo))
	}
	return ""
}

func (d *Diagnosis) adviseOnSleep() {
	if d.Cause != Oversized && !d.Capturing && d.NoFree == nil && d.Shortfall() > 0 && d.roomOnceAsleep() >= d.Rounded {
		d.say("Or put a pool to sleep: those that could hold %s.", units.Format(d.Sleep.Possible))
	}
}

func (d *Diagnosis) roomOnceAsleep() int64 {
	f := d.Figures
	f.Reserved, f.Free = f.Reserved-f.Sleep.Possible, f.Free+f.Sleep.Possible
	return f.Room()
}
