package main

import (
	"math"
	"slices"
	"testing"

	"github.com/cualloc/cualloc/examples/internal/opticks"
	"github.com/cualloc/cualloc/examples/internal/story/storytest"
)

func TestLearnsOnACardBarelyLargeEnough(t *testing.T) {
	guessing := math.Log(float64(newCorpus(opticks.Text).characters))
	storytest.Run(t, training(append(slices.Clone(lengths[:4]), slices.Max(lengths)), 1), func(t *testing.T, out storytest.Output) {
		n := out.Expect(`epoch 1: loss (\S+),`, `(\S+)% of the card`)
		if loss, share := n[0], n[1]; loss > 0.9*guessing || share < 89 {
			t.Errorf("a loss of %v, where guessing has %v, on %v%% of the card", loss, guessing, share)
		}
	})
}
