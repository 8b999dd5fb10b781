package main

import (
	"math"

	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/tool/replay/peer"
)

var slackTable = table{
	name:  "slack",
	title: "Segments with slack",
	caption: "Peak reserved / peak live on a 1 TiB device, and segments freed per step in the second half of the steps: " +
		"cualloc with `" + settings.UsualSegmentSlack + "`, and PyTorch with its defaults. Neither uses virtual memory.",
	shapes:  []string{"serving"},
	columns: []column{{"cualloc", "%.3f", true}, {"PyTorch", "%.3f", true}, {"cualloc frees", "%.1f", false}, {"PyTorch frees", "%.1f", false}},
	row: func(b *bench, trace []byte) ([]float64, error) {
		ours, err := b.cualloc.Run(trace, settings.UsualSegmentSlack)
		if err != nil {
			return nil, err
		}
		theirs, err := b.pytorch.Run(trace, "")
		if err != nil {
			return nil, err
		}
		return []float64{overhead(ours), overhead(theirs), steadyFrees(ours), steadyFrees(theirs)}, nil
	},
}

func steadyFrees(out *peer.Output) float64 {
	if out.SteadyCalls == nil {
		return math.NaN()
	}
	return peer.PerSteadyStep(out.SteadyCalls["free"], out.Steps)
}
