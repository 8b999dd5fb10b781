package main

import (
	"math"
	"testing"

	"github.com/cualloc/cualloc/internal/tool/replay/peer"
)

func TestDriverTimeIsSpreadOverTheSteps(t *testing.T) {
	out := &peer.Output{Steps: 4, Calls: map[string]int64{
		"malloc": 2, "free": 1, "create": 10, "map": 20, "set_access": 3, "unmap": 10, "release": 5, "synchronize": 5,
	}}
	const want = (2*34 + 30 + 10*9.4 + 20*(1.4+22) + 10*15 + 5*10) / 4
	if micros, waits, err := driverPerStep(out); err != nil || math.Abs(micros-want) > 1e-6 || waits != 1.5 {
		t.Errorf("got %v µs and %v waits (%v), want %v and 1.5", micros, waits, err, want)
	}
	out.OOMEvent = new(7)
	if micros, waits, _ := driverPerStep(out); !math.IsNaN(micros) || !math.IsNaN(waits) {
		t.Errorf("a run that failed costs %v µs and %v waits", micros, waits)
	}
}
