package oom

import (
	"fmt"

	"github.com/cualloc/cualloc/internal/track/holders"
	"github.com/cualloc/cualloc/internal/units"
)

func (d *Diagnosis) adviseOnQuota() {
	q, f := d.Quota, units.Format
	if max(d.Rounded, d.GrowsTo) > q.LimitBytes {
		d.say("Ask for less, or raise the quota with SetLimit. Neither freeing nor waiting will help.")
		return
	}
	wait := " wait for that with AllocWait,"
	if d.GrowsTo > 0 {
		wait = ""
	}
	d.say("Free %s or more in that scope,%s or raise the quota with SetLimit. No setting will help.", f(q.UsedBytes+d.Rounded-q.LimitBytes), wait)
}

func (d *Diagnosis) quotaHeadline() string {
	q, f := d.Quota, units.Format
	scope := "an unlabelled scope"
	if q.Label != "" {
		scope = "scope " + holders.Summary{Label: q.Label}.Name()
	}
	return fmt.Sprintf("%s more would pass the quota of %s, which uses %s of %s", f(d.Requested), scope, f(q.UsedBytes), f(q.LimitBytes))
}
