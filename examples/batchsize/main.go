// Batchsize trains a point-cloud model that under PyTorch's rules runs at batch 31 and not
// at 32, and finds the largest batch that fits with no setting. Then it shows a failure that
// is often taken for lack of memory: a kernel that writes out of bounds.
//
//	go run ./examples/batchsize
package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/examples/internal/story"
	"github.com/cualloc/cualloc/stats"
	"github.com/cualloc/cualloc/tensor"
)

const (
	wanted       = 32
	pytorchRules = "expandable_segments:False"
)

var batchsize = story.Story{Name: "batchsize", CardBytes: 144 << 20, Tell: tell}

func main() { batchsize.Main() }

func tell(c *story.Card) error {
	if err := tellLargestBatch(c); err != nil {
		return err
	}
	return tellOverrun(c)
}

func tellLargestBatch(c *story.Card) error {
	c.Heading("Failure: one cloud too many for PyTorch's rules")
	fitting, err := try(c, pytorchRules, wanted-1)
	if err != nil {
		return err
	}
	c.Say("batch %d runs, with loss %.3f; batch %d:", fitting.batch, fitting.loss, wanted)
	_, err = try(c, pytorchRules, wanted)
	if _, err := c.ShowOOM(err, allocator.CauseFragmentation); err != nil {
		return err
	}

	c.Heading("Cure: no setting; the largest batch that fits")
	const row = "%-26s %13v %15s %14s"
	c.Say(row, "settings", "largest batch", "peak allocated", "peak reserved")
	show := func(conf string, t trial) {
		c.Say(row, cmp.Or(conf, "none"), t.batch, story.Size(t.stats.AllocatedBytes.All.Peak), story.Size(t.stats.ReservedBytes.All.Peak))
	}
	show(pytorchRules, fitting)
	for _, conf := range []string{"", "expandable_segments:True"} {
		best, err := largest(wanted, func(batch int) (trial, error) { return try(c, conf, batch) })
		if err != nil {
			return fmt.Errorf("settings %q: %w", conf, err)
		}
		show(conf, best)
	}
	return nil
}

// trial is a training step that fitted.
type trial struct {
	batch int
	loss  float32
	stats stats.Stats
}

// try takes one step with a new allocator, so that no trial inherits another's cache.
func try(c *story.Card, conf string, batch int) (t trial, err error) {
	err = c.Use(func(a *allocator.Allocator, root *tensor.Scope) error {
		model, err := newPointNet(root)
		if err != nil {
			return err
		}
		loss, err := model.train(batch, nil)
		t = trial{batch, loss, a.Stats()}
		return err
	}, allocator.WithConf(conf))
	return t, err
}

// largest returns a batch that fits where the next does not. It moves away from the guess
// in doubling strides, then bisects. Only lack of memory counts as not fitting.
func largest(guess int, try func(batch int) (trial, error)) (best trial, err error) {
	tooLarge := 0 // until one is found
	for batch, stride := guess, 1; tooLarge != best.batch+1; stride *= 2 {
		switch t, err := try(batch); {
		case err == nil:
			best = t
		case errors.Is(err, cudaext.ErrOutOfMemory) && batch > 1:
			tooLarge = batch
		default:
			return trial{}, err
		}
		switch {
		case tooLarge == 0:
			batch += stride
		case best.batch == 0:
			batch = max(batch-stride, 1)
		default:
			batch = (best.batch + tooLarge) / 2
		}
	}
	return best, nil
}
