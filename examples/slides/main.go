// Slides trains attention over inputs of widely varying length. Under PyTorch's rules it
// fails partway through the epoch with memory idle. The same epoch then runs on the same
// card with no setting, and with pages from the start.
//
//	go run ./examples/slides
package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/examples/internal/story"
	"github.com/cualloc/cualloc/stats"
	"github.com/cualloc/cualloc/tensor"
)

// lengths are the tiles in each slide of the epoch.
var lengths = []int{12_000, 150_000, 60_000, 6_000, 110_000, 40_000, 200_000, 25_000}

const pytorchRules = "expandable_segments:False"

var slides = story.Story{Name: "slides", CardBytes: 200 << 20, Tell: tell}

func main() { slides.Main() }

func tell(c *story.Card) error {
	data := newSlides(lengths)
	c.Heading("Failure: PyTorch's rules")
	plain, err := runEpoch(c, pytorchRules, data)
	if done := len(plain.losses); done < len(data) {
		c.Say("slide %d of %d, with %d tiles:", done+1, len(data), lengths[done])
	}
	if _, err := c.ShowOOM(err, allocator.CauseFragmentation); err != nil {
		return err
	}

	c.Heading("Cure: no setting, on the same card")
	const row = "%-26s %8v %15s %14s %13v"
	c.Say(row, "settings", "slides", "peak allocated", "peak reserved", "driver allocs")
	show := func(name string, e epoch) {
		c.Say(row, name, fmt.Sprintf("%d of %d", len(e.losses), len(data)),
			story.Size(e.stats.AllocatedBytes.All.Peak), story.Size(e.stats.ReservedBytes.All.Peak), e.stats.DeviceAllocs)
	}
	show(pytorchRules, plain)
	losses := plain.losses
	for _, conf := range []string{"", "expandable_segments:True"} {
		name := cmp.Or(conf, "none")
		e, err := runEpoch(c, conf, data)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		show(name, e)
		if !slices.Equal(e.losses[:len(losses)], losses) {
			return errors.New("the losses depend on the settings")
		}
		losses = e.losses
	}
	c.Say("the losses are bit-identical under all three: %.3f", losses)
	return nil
}

// epoch is how far one pass over the slides got.
type epoch struct {
	losses []float32
	stats  stats.Stats
}

func runEpoch(c *story.Card, conf string, data []slide) (e epoch, err error) {
	err = c.Use(func(a *allocator.Allocator, root *tensor.Scope) error {
		defer func() { e.stats = a.Stats() }()
		model, err := newClassifier(root)
		if err != nil {
			return err
		}
		for _, sl := range data {
			loss, err := model.train(sl)
			if err != nil {
				return err
			}
			e.losses = append(e.losses, loss)
		}
		return nil
	}, allocator.WithConf(conf))
	return e, err
}
