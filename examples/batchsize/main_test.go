package main

import (
	"errors"
	"testing"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/examples/internal/story/storytest"
)

func TestStory(t *testing.T) {
	storytest.Run(t, batchsize, func(t *testing.T, out storytest.Output) {
		n := out.Expect(`batch 31 runs`, `out of memory \(fragmentation\)`, `== Cure`,
			`expandable_segments:False +(\d+)`, `none +(\d+)`, `expandable_segments:True +(\d+)`)
		if n[0] != wanted-1 || n[1] < wanted || n[2] < wanted {
			t.Errorf("the largest batches are %v", n)
		}
		out.Expect(`out-of-bounds write 1 byte past the end .*"step/clouds" at \S+model.go`, `out-of-memory errors: 0`, `== Cure`, `guards are intact`)
	})
}

func TestLargest(t *testing.T) {
	for most := range 100 {
		best, err := largest(wanted, func(batch int) (trial, error) {
			if batch > most {
				return trial{}, cudaext.ErrOutOfMemory
			}
			return trial{batch: batch}, nil
		})
		if best.batch != most || (err != nil) != (most == 0) {
			t.Errorf("found %d and %v, want %d", best.batch, err, most)
		}
	}
	_, err := largest(wanted, func(int) (trial, error) { return trial{}, cudaext.ErrIllegalAddress })
	if !errors.Is(err, cudaext.ErrIllegalAddress) {
		t.Errorf("a fault gave %v", err)
	}
}
