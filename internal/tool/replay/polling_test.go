package replay

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/tool/replay/peer"
)

func queriesOf(t *testing.T, played *trace.Trace, conf string) (queries, peakReserved int64) {
	t.Helper()
	r, err := Run(played, Config{Capacity: DefaultCapacity, Confs: []string{conf}}, nil)
	if err != nil || r.OOM != nil {
		t.Fatal(err, r)
	}
	return r.Calls.EventQuery, r.PeakDriver
}

func TestAQuarterOfPyTorchsQueries(t *testing.T) {
	// From pytorch-peer: event_query and peak_driver_bytes.
	for name, pytorch := range map[string][2]int64{
		"traces/prefetch-streams":    {57517, 11970543616},
		"serving/results-copied-out": {32884, 228589568},
	} {
		played, err := trace.Load("../../../benchmarks/"+name+".trace.gz", nil)
		if err != nil {
			t.Fatal(err)
		}
		if queries, peak := queriesOf(t, played, settings.PyTorchPolicy); queries > pytorch[0]/4 || peak != pytorch[1] {
			t.Errorf("%s: %d queries and a peak of %d; PyTorch has %d", name, queries, peak, pytorch)
		}
		if queries, peak := queriesOf(t, played, ""); queries > pytorch[0]/4 || peak > pytorch[1]+pytorch[1]/100 {
			t.Errorf("%s by default: %d queries and a peak of %d; PyTorch has %d", name, queries, peak, pytorch)
		}
	}
}

func TestQueriesAreLinearInPendingStreams(t *testing.T) {
	streams := 30_000
	if testing.Short() || raceDetector {
		streams = 3000
	}
	// A shape is repeated, with # for a new number and + for the one after it.
	for name, shape := range map[string]struct {
		text          string
		queriesARound int
	}{
		"one owner, many users":  {"a # 512 0\nr # #\nf #\na # 512 0\nf #\n", 5},
		"many owners, one user":  {"a # 512 #\nr # 0\nf #\n", 2},
		"each used by the next":  {"a # 512 #\nr # +\nf #\n", 65},
		"each waited for, often": {"a # 512 0\nr # #\nf #\ns\n", 1},
	} {
		var text strings.Builder
		for i := 1; i <= streams; i++ {
			text.WriteString(strings.ReplaceAll(strings.ReplaceAll(shape.text, "#", fmt.Sprint(i)), "+", fmt.Sprint(i+1)))
		}
		played, err := trace.Parse(strings.NewReader(text.String() + "s\ne\n"))
		if err != nil {
			t.Fatal(err)
		}
		for _, conf := range []string{"", settings.PyTorchPolicy, peer.Expandable} {
			// The last wait delivers every free, with one more query a stream.
			if got, _ := queriesOf(t, played, conf); got > int64((shape.queriesARound+1)*streams) {
				t.Errorf("%s, %q: %d queries for %d streams", name, conf, got, streams)
			}
		}
	}
}
