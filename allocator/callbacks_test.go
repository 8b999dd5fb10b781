package allocator_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/allocator/alloctest"
	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/internal/bridge"
)

func TestFreePtrOnRecordsOnlyAnotherStream(t *testing.T) {
	for _, conf := range []string{"", "expandable_segments:True", "debug:True"} {
		a := alloctest.New(t, sim.New(64<<20), allocator.WithConf(conf))
		var trace strings.Builder
		_, err0 := a.RecordTrace(&trace)
		other, err1 := a.NewStream()
		retired, err2 := a.NewStream()
		first, err3 := a.Alloc(512, allocator.Stream{})
		second, err4 := a.Alloc(512, allocator.Stream{})
		if err := errors.Join(err0, err1, err2, err3, err4, retired.Retire()); err != nil {
			t.Fatal(err)
		}
		if err := bridge.FreePtrOn(a, first.Ptr(), retired); !errors.Is(err, allocator.ErrStream) || !first.Live() {
			t.Errorf("%q: on a retired stream: %v, and live is %v", conf, err, first.Live())
		}
		err := errors.Join(bridge.FreePtrOn(a, first.Ptr(), allocator.Stream{}), bridge.FreePtrOn(a, second.Ptr(), other), bridge.FreePtrOn(a, 0, other))
		if err = errors.Join(err, bridge.StopTrace(a), bridge.StopTrace(a)); err != nil {
			t.Fatal(err)
		}
		if err := bridge.FreePtrOn(a, second.Ptr(), other); !errors.Is(err, allocator.ErrNotLive) {
			t.Errorf("%q: a second free: %v", conf, err)
		}
		var requests string
		for line := range strings.Lines(trace.String()) {
			if line[1] == ' ' { // the lines of format 1
				requests += line[:1]
			}
		}
		if requests != "#aafrf" {
			t.Errorf("%q: the trace is\n%s", conf, &trace)
		}
	}
}

func TestFreePtrOnAllocatesNothing(t *testing.T) {
	a := alloctest.New(t, sim.New(64<<20))
	stream, err := a.NewStream()
	if err != nil {
		t.Fatal(err)
	}
	pair := func() {
		buf, err := a.Alloc(512, stream)
		if err == nil {
			err = bridge.FreePtrOn(a, buf.Ptr(), stream)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if n := testing.AllocsPerRun(100, pair); n != 0 {
		t.Errorf("%v allocations on Go's heap", n)
	}
}
