//go:build amd64 || arm64

package main

import (
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/testenv"
	"github.com/cualloc/cualloc/internal/tool/replay"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func openNull(t *testing.T) cudaext.Device {
	testenv.Program(t, "gcc")
	if err := loadNullDriver(); err != nil {
		t.Fatal(err)
	}
	dev := must(cudaext.Open(0))
	t.Cleanup(func() { _ = dev.Close() })
	return dev
}

// One free waits for an event on stream 1, and one for an event on the default stream.
const pendingFrees = "a 1 512 0\nr 1 1\nf 1\na 2 512 1\nr 2 0\nf 2\na 3 3000000 0\ns\n"

func TestMeasureCountsWhatItTimes(t *testing.T) {
	dev, played := openNull(t), must(trace.Parse(strings.NewReader(pendingFrees)))
	for _, way := range ways {
		r := must(measure(dev, played, options{way, 1, 3, 80}))
		if r.Device != "Null GPU" || r.EventsPerPass != 80 || r.Calls["event_record"] != 60 || r.Calls["event_query"] == 0 || r.FirstPeak != 24<<20 {
			t.Errorf("%s: %+v", way, r)
		}
	}
	if r := must(measure(dev, played, options{"plain", 2, 1, 80})); r.EventsPerPass != 160 {
		t.Errorf("two threads: %+v", r)
	}
	for _, bad := range []options{{"plane", 1, 1, 1}, {"plain", 0, 1, 1}, {"plain", 1, 0, 1}, {"plain", 1, 1, 0}} {
		if _, err := measure(dev, played, bad); err == nil {
			t.Errorf("%+v was accepted", bad)
		}
	}
}

func TestWarmLapsThroughTheBindingDoNotAllocate(t *testing.T) {
	dev, played := openNull(t), must(trace.Parse(strings.NewReader(pendingFrees)))
	// Under the race detector sync.Pool drops a share of what it is given.
	build, _ := debug.ReadBuildInfo()
	race := slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	for _, way := range ways {
		a := must(allocator.New(dev, allocator.WithoutEnvironment()))
		play, lap := must(newPlayer(dev, a, played, way, true)).play, replay.Lap(played)
		must(pass([]func([]trace.Event) error{play}, lap, 20_000)) // fills the history
		if got := testing.AllocsPerRun(100, func() { must(0, play(lap)) }); got != 0 && !race {
			t.Errorf("%s: %v Go allocations a lap, want none", way, got)
		}
		must(0, a.Close())
	}
}
