package workload

import (
	"fmt"
	"maps"
	"slices"

	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/text"
	"github.com/cualloc/cualloc/internal/tool/inspect"
	"github.com/cualloc/cualloc/internal/units"
)

// departures says where the trace departs from what happened.
func (c *converter) departures() (list []trace.Departure) {
	t, s := c.timeline, c.w.Snapshot
	note := func(applies bool, kind, format string, args ...any) {
		if applies {
			list = append(list, trace.Departure{Kind: kind, Message: fmt.Sprintf(format, args...)})
		}
	}
	var leading, delayed int
	for _, life := range t.Lives {
		if life.Born == inspect.Before {
			leading++
		}
		if life.Freed != inspect.Never && life.Done-1 > life.Freed {
			delayed++
		}
	}
	devices, start := inspect.Devices(s), t.Levels()[0].Reserved
	chosen := "the busiest"
	if c.fatal != nil {
		chosen = "one that ran out of memory"
	}
	note(len(devices) > 1, "devices", "the snapshot has %d devices: only %s, device %d, is replayed; --from-device picks another", len(devices), chosen, t.Device)
	if leading == len(t.Lives) && c.fatal == nil {
		note(leading > 0, "no_history", "the history has no allocations, so the replay only allocates the %s in use, in order of address", text.Count(leading, "block"))
	} else {
		note(leading > 0 || start > 0, "mid_run", "the history begins mid-run, with %s reserved: the replay starts on an empty device with the %s then in use, so its layout may differ",
			units.Format(start), text.Count(leading, "block"))
	}
	note(t.MissingFrees > 0, "missing_events", "the history lacks the free of %s: each stays live until its address is reused", text.Count(t.MissingFrees, "block"))
	note(t.MissingAllocs > 0, "missing_events", "the history lacks the allocation of %s: any still in use is allocated at the end", text.Count(t.MissingAllocs, "block"))
	note(delayed > 0, "delayed_frees", "%s waited for another stream: each counts as live until the real wait ended", text.Count(delayed, "freed block"))
	note(c.emptied > 0, "emptied", "memory went back to the driver %s: each is replayed as emptying the cache, though the allocator may have done it to make room", text.Count(c.emptied, "time"))
	note(c.moved > 0, "unmapped", "not replayed: %s of pages, since the allocator decides those itself", text.Count(c.moved, "unmapping"))
	note(c.survived > 0, "skipped_requests", "not replayed: %s that the program went on without", text.Count(c.survived, "failed request"))
	if c.fatal != nil {
		note(true, "fatal_failure", "the history ends in a failed request for %s, with %s free on the device: it is replayed, and freed at once if it succeeds",
			units.Format(c.fatal.Size), units.Format(c.fatal.Free))
	}
	note(c.pools.captured > 0, "graph_pools", "%s in the pools of graphs, or in other private pools that keep their memory: each is replayed as a capture of its own, "+
		"before which a device that is short of memory empties its cache", text.Count(c.pools.captured, "allocation"))
	note(c.pools.kept > 0, "graph_memory", "those pools had %s before the history began: the replay first allocates and frees that, so it counts toward peak live", units.Format(c.pools.kept))
	note(len(c.grown) > 0 && c.fatal != nil, "growth", "the run had growable buffers: if the failure was a resize, it is replayed as an allocation, which host_overflow helps where it would not help a resize")
	note(c.asleep > 0, "sleep", "a pool that slept is replayed as closed, and as a new pool with only its buffers once it wakes")
	note(len(s.Quotas) > 0, "quotas", "not replayed: %s, since a history does not say which buffers count toward them; a trace does", text.Count(len(s.Quotas), "quota"))

	const mostNamed = 5
	actions := slices.Sorted(maps.Keys(c.unknown))
	for _, action := range actions[:min(len(actions), mostNamed)] {
		note(true, "unknown_events", "not replayed: %s with the unknown action %q", text.Count(c.unknown[action], "event"), text.Clip(string(action), 40))
	}
	note(len(actions) > mostNamed, "unknown_events", "not replayed: events with %s", text.Count(len(actions)-mostNamed, "more unknown action"))
	note(s.ChangedToPages, "paged", "the run had changed to pages: a replay begins on segments, and changes only if its own device refuses. "+
		"Any growable buffers outside pools are replayed as plain ones")
	conf := c.w.Settings()
	note(conf != settings.AutoPolicy && conf != settings.PyTorchPolicy, "settings", "recorded with the settings %q, which a replay uses only if given them", text.Clip(s.Conf, 200))
	return list
}
