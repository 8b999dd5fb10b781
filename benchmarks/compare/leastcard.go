package main

import "github.com/cualloc/cualloc/internal/tool/replay/peer"

var leastCardTable = table{
	name:    "least-card",
	title:   "The least card",
	caption: "The least capacity at which a trace completes / peak live.",
	columns: []column{
		{"pages", "%.3f", true}, {"2 MiB pages", "%.3f", true}, {"PyTorch expandable", "%.3f", true}, {"PyTorch default", "%.3f", true},
	},
	row: func(b *bench, trace []byte) (ratios []float64, err error) {
		for _, run := range []struct {
			program peer.Program
			conf    string
		}{{b.cualloc, peer.Expandable}, {b.cualloc, peer.Expandable + ",page_size:2MiB"}, {b.pytorch, peer.Expandable}, {b.pytorch, ""}} {
			out, err := run.program.With("--min-capacity").Run(trace, run.conf)
			if err != nil {
				return nil, err
			}
			ratios = append(ratios, leastCard(out))
		}
		return ratios, nil
	},
}

func leastCard(out *peer.Output) float64 { return float64(out.MinCapacity) / float64(out.PeakLive) }
