package replay

import (
	"math"
	"testing"

	"github.com/cualloc/cualloc/internal/format/trace"
	"github.com/cualloc/cualloc/internal/tool/replay/peer"
	"github.com/cualloc/cualloc/internal/units"
)

// leastCards is the least card over peak live, in geometric mean.
type leastCards struct {
	traces                   float64
	pages, smallest, pytorch float64 // sums of logarithms
}

// add also holds the trace to within 1% + 16 MiB of PyTorch.
func (c *leastCards) add(t *testing.T, played *trace.Trace, pytorch peer.Mappings) {
	t.Helper()
	ratio := func(card int64) float64 { return math.Log(float64(card) / float64(played.PeakLive)) }
	least := func(conf string) float64 {
		most := pytorch.LeastCard*101/100 + 16*units.MiB
		card, err := MinCapacity(played, Config{Capacity: most, Confs: []string{peer.Expandable, conf}})
		if err != nil || card == 0 {
			t.Fatalf("with %q it fails on %d bytes, where PyTorch needs %d: %v", conf, most, pytorch.LeastCard, err)
		}
		return ratio(card)
	}
	*c = leastCards{c.traces + 1, c.pages + least(""), c.smallest + least("page_size:2MiB"), c.pytorch + ratio(pytorch.LeastCard)}
}

func (c *leastCards) means(t *testing.T) (pages, smallest, pytorch float64) {
	pages, smallest, pytorch = math.Exp(c.pages/c.traces), math.Exp(c.smallest/c.traces), math.Exp(c.pytorch/c.traces)
	t.Logf("least card / live: %.4f, with 2 MiB pages %.4f, PyTorch %.4f", pages, smallest, pytorch)
	return pages, smallest, pytorch
}

func TestPagesFitASmallerCardThanPyTorch(t *testing.T) {
	var cards leastCards
	for _, pytorch := range recorded[peer.Mappings](t, "testdata/expandable.jsonl") {
		if !testing.Short() && !raceDetector || pytorch.Trace == "resnet50" {
			t.Run(pytorch.Trace, func(t *testing.T) { cards.add(t, load(t, pytorch.Trace), pytorch) })
		}
	}
	if pages, smallest, pytorch := cards.means(t); cards.traces > 1 && (pages >= pytorch || smallest > 1.005) {
		t.Error("want less than PyTorch, and at most 1.005 with 2 MiB pages")
	}
}

func TestPagesOnServingShapes(t *testing.T) {
	searched := !testing.Short() && !raceDetector // for the least cards
	var cards leastCards
	for _, pytorch := range recorded[peer.Mappings](t, "testdata/serving.jsonl") {
		t.Run(pytorch.Trace, func(t *testing.T) {
			played, err := trace.Load("../../../benchmarks/serving/"+pytorch.Trace+".trace.gz", nil)
			if err != nil {
				t.Fatal(err)
			}
			loose := mustComplete(t, played, Config{Capacity: DefaultCapacity, Confs: []string{peer.Expandable}})
			if most := pytorch.Reserved*105/100 + 64*units.MiB; loose.PeakDriver > most {
				t.Errorf("reserved %d, want at most %d", loose.PeakDriver, most)
			}
			checkSettles(t, loose, pytorch)
			// Nearly all the memory of results-copied-out is pending, not live.
			if pytorch.Trace != "results-copied-out" && searched {
				cards.add(t, played, pytorch)
			}
		})
	}
	if pages, smallest, _ := cards.means(t); searched && (cards.traces != 8 || pages > 1.05 || smallest > 1.02) {
		t.Error("want eight shapes, at most 1.05, and 1.02 with 2 MiB pages")
	}
}
