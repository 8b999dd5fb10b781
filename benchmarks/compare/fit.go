package main

import (
	"github.com/cualloc/cualloc/internal/tool/replay/peer"
	"github.com/cualloc/cualloc/internal/units"
)

const roomyCard = 80 * units.GiB

var fitTable = table{
	name:  "fit",
	title: "Fit with no setting",
	caption: "The least capacity at which a trace completes / peak live; then, on 80 GiB, peak reserved / peak live and the pages mapped. " +
		"The mean leaves out `results-copied-out`, whose memory is pending, and `fill-then-free`, whose live buffers pin their segments.",
	shapes:    []string{"serving", "pinning"},
	uncounted: []string{"results-copied-out", "fill-then-free"},
	columns: []column{
		{"peak live, GiB", "%.2f", false},
		{"card: cualloc", "%.3f", true},
		{"card: PyTorch", "%.3f", true},
		{"reserved: cualloc", "%.3f", true},
		{"reserved: PyTorch", "%.3f", true},
		{"pages mapped", "%.0f", false},
	},
	row: func(b *bench, trace []byte) ([]float64, error) {
		var least, roomy [2]*peer.Output
		for i, p := range []peer.Program{b.cualloc, b.pytorch} {
			var err error
			if least[i], err = p.With("--min-capacity").Run(trace, ""); err != nil {
				return nil, err
			}
			if roomy[i], err = p.WithCapacity(roomyCard).Run(trace, ""); err != nil {
				return nil, err
			}
		}
		return []float64{
			float64(least[0].PeakLive) / units.GiB, leastCard(least[0]), leastCard(least[1]),
			overhead(roomy[0]), overhead(roomy[1]), float64(roomy[0].Calls["map"]),
		}, nil
	},
}
