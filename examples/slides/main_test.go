package main

import (
	"testing"

	"github.com/cualloc/cualloc/examples/internal/story/storytest"
)

func TestStory(t *testing.T) {
	storytest.Run(t, slides, func(t *testing.T, out storytest.Output) {
		n := out.Expect(`slide (\d+) of (\d+)`, `out of memory \(fragmentation\)`, `(\S+) MiB is idle`, `Pinned by`, `expandable_segments:(?:auto|True)`,
			`== Cure`, `none +(\d+) of`, `expandable_segments:True +(\d+) of`, `bit-identical`)
		if failed, all, idle := n[0], n[1], n[2]; failed <= 1 || failed >= all || idle < 32 || n[3] != all || n[4] != all {
			t.Errorf("slide %v of %v failed with %v MiB idle; the cures ran %v", failed, all, idle, n[3:])
		}
	})
}
