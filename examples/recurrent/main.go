// Recurrent trains an LSTM to predict the next character of a text, on batches whose length
// varies from step to step. The card is barely larger than the longest batch needs, and the
// allocator has no setting.
//
//	go run ./examples/recurrent
package main

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/examples/internal/opticks"
	"github.com/cualloc/cualloc/examples/internal/story"
	"github.com/cualloc/cualloc/tensor"
)

const cardBytes = 118 << 20

// lengths are those of an epoch's batches. As with sentences, most are short and a few are long.
var lengths = []int{12, 16, 20, 25, 31, 38, 47, 60, 80, 120, 190, 320}

func main() {
	const epochs = 4
	training(lengths, epochs).Main()
}

func training(lengths []int, epochs int) story.Story {
	return story.Story{Name: "recurrent", CardBytes: cardBytes, Tell: func(c *story.Card) error {
		c.Say("Each batch has %d passages, from %d to %d characters long.", batchSize, slices.Min(lengths), slices.Max(lengths))
		return c.Use(func(a *allocator.Allocator, root *tensor.Scope) error {
			if err := train(c, a, root, lengths, epochs); err != nil {
				return err
			}
			peak := a.Stats().AllocatedBytes.All.Peak
			c.Say("With no setting, tensors took up to %s, which is %.1f%% of the card of %s.",
				story.Size(peak), 100*float64(peak)/cardBytes, story.Size(cardBytes))
			return nil
		})
	}}
}

func train(c *story.Card, a *allocator.Allocator, root *tensor.Scope, lengths []int, epochs int) error {
	text, random := newCorpus(opticks.Text), rand.New(rand.NewPCG(1, 2))
	model, err := newLSTM(root, random, text.characters)
	if err != nil {
		return err
	}
	for epoch := range epochs {
		var total float32
		for _, i := range random.Perm(len(lengths)) {
			loss, err := model.train(text.batch(random, lengths[i]))
			if err != nil {
				return fmt.Errorf("a batch of length %d: %w", lengths[i], err)
			}
			total += loss
			a.MarkStep()
		}
		c.Say("epoch %d: loss %.3f, reserved %s", epoch+1, total/float32(len(lengths)), story.Size(a.Reserved()))
	}
	return nil
}
