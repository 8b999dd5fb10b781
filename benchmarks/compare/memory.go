package main

import (
	"math"

	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/tool/replay/peer"
	"github.com/cualloc/cualloc/internal/units"
)

var memoryTable = table{
	name:  "memory",
	title: "Memory",
	caption: "Peak reserved / peak live, on a 1 TiB device: cualloc with `" + settings.PyTorchPolicy + "`, and the others with their defaults. " +
		"No allocator can go below 1.",
	columns: []column{
		{"peak live, GiB", "%.2f", false},
		{"cualloc", "%.3f", true},
		{"PyTorch", "%.3f", true},
		{"RMM pool", "%.3f", true},
	},
	row: func(b *bench, trace []byte) ([]float64, error) {
		figures := []float64{0}
		for _, run := range []struct {
			program peer.Program
			conf    string
		}{{b.cualloc, settings.PyTorchPolicy}, {b.pytorch, ""}, {b.rmm, ""}} {
			out, err := run.program.Run(trace, run.conf)
			if err != nil {
				return nil, err
			}
			figures[0] = float64(out.PeakLive) / units.GiB
			figures = append(figures, overhead(out))
		}
		return figures, nil
	},
}

// overhead is peak reserved / peak live, if the trace completed.
func overhead(out *peer.Output) float64 {
	if out.OOMEvent != nil {
		return math.NaN()
	}
	return float64(out.PeakDriver) / float64(out.PeakLive)
}
