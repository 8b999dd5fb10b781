package oom

import "github.com/cualloc/cualloc/internal/units"

// leasesAreInTheWay reports whether what other processes have open covers the shortfall.
func (d *Diagnosis) leasesAreInTheWay() bool {
	return d.Leased > 0 && d.Leased >= d.Shortfall() && d.Cause != Oversized && !d.Capturing
}

func (d *Diagnosis) adviseOnLeases() {
	if d.leasesAreInTheWay() {
		d.say("Or have other processes close the buffers that they imported: %s is kept only for them. AllocWait waits for that.", units.Format(d.Leased))
	}
}
