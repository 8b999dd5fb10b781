package main

import (
	"encoding/json"
	"math"
	"slices"

	"github.com/cualloc/cualloc/internal/tool/replay"
	"github.com/cualloc/cualloc/internal/tool/replay/peer"
)

var costTable = table{
	name:  "cost",
	title: "Modelled cost of a step",
	caption: "Microseconds a step over the whole trace: measured hits, then hits plus **modelled** driver time on 80 GiB and on " +
		"1.03 x peak live + 64 MiB. A cell is empty where memory ran out. The host's waits a step on the tight card are not in the time.",
	shapes: []string{"serving"},
	columns: func() []column {
		columns := []column{{"hits: cualloc", "%.0f", true}, {"hits: PyTorch", "%.0f", true}}
		for _, card := range []string{"roomy: ", "tight: "} {
			for _, allocator := range []string{"cualloc", "PyTorch", "pages", "expandable"} {
				columns = append(columns, column{card + allocator, "%.0f", true})
			}
		}
		return append(columns, column{"waits: cualloc", "%.1f", false}, column{"waits: PyTorch", "%.1f", false})
	}(),
	row: func(b *bench, trace []byte) ([]float64, error) {
		loose, err := b.cualloc.Run(trace, "")
		if err != nil || loose.Steps < 2 {
			return nil, err
		}
		eventsPerStep := float64(loose.Events-loose.Steps) / float64(loose.Steps)
		var hits []float64
		var totals, waits [2][]float64 // by card
		for _, conf := range []string{"", peer.Expandable} {
			ns, err := b.timeInTurn(trace, conf, 1, b.cualloc, b.pytorch)
			if err != nil {
				return nil, err
			}
			for i, p := range []peer.Program{b.cualloc, b.pytorch} {
				hit := ns[i] / 1000 * eventsPerStep
				hits = append(hits, hit)
				for card, capacity := range []int64{roomyCard, peer.NearlyFull(loose.PeakLive)} {
					out, err := p.WithCapacity(capacity).Run(trace, conf)
					if err != nil {
						return nil, err
					}
					driver, waited, err := driverPerStep(out)
					if err != nil {
						return nil, err
					}
					totals[card], waits[card] = append(totals[card], hit+driver), append(waits[card], waited)
				}
			}
		}
		return slices.Concat(hits[:2], totals[0], totals[1], waits[1][:2]), nil
	},
}

// driverPerStep puts either allocator's calls through the one model. Both figures are NaN if memory ran out.
func driverPerStep(out *peer.Output) (micros, waits float64, err error) {
	if out.OOMEvent != nil {
		return math.NaN(), math.NaN(), nil
	}
	var calls replay.Calls // whose JSON has the peer's names
	counts, err := json.Marshal(out.Calls)
	if err == nil {
		err = json.Unmarshal(counts, &calls)
	}
	steps := float64(out.Steps)
	return calls.ModelledTime().Seconds() * 1e6 / steps, float64(calls.HostWaits()) / steps, err
}
