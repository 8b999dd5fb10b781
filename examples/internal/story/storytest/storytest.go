// Package storytest runs stories in tests.
package storytest

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/cudaext/sim"
	"github.com/cualloc/cualloc/examples/internal/story"
	"github.com/cualloc/cualloc/internal/testenv"
)

// Output is what a story printed.
type Output struct {
	t    *testing.T
	text string
	// Full is the cause that the allocator gives when live buffers fill the card.
	Full string
}

// Run tells the story on its own card and (unless -short) on a large device, and has check
// read each output. The story must ignore the environment, succeed and leave the device clean.
func Run(t *testing.T, s story.Story, check func(*testing.T, Output)) {
	t.Setenv("CUALLOC_CONF", "memory_limit:2MiB")
	t.Setenv("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
	for _, card := range []struct {
		name, full string
		bytes      int64
	}{{"small", "exhausted", s.CardBytes}, {"large", "limit", 80 << 30}}[:testenv.Size(2, 1)] {
		t.Run(card.name, func(t *testing.T) {
			dev, out := story.Simulate(card.bytes), &strings.Builder{}
			if err := s.Run(dev, out); err != nil {
				t.Fatalf("%v, after:\n%s", err, out)
			}
			if err, left := dev.Err(), dev.Resources(); err != nil || left != (sim.Resources{}) {
				t.Errorf("the device reports %v, and still holds %+v", err, left)
			}
			check(t, Output{t, out.String(), card.full})
		})
	}
}

// Expect finds the patterns one after another, and returns the numbers that they capture.
func (o Output) Expect(patterns ...string) (numbers []float64) {
	o.t.Helper()
	rest := o.text
	for _, pattern := range patterns {
		at := regexp.MustCompile(pattern).FindStringSubmatchIndex(rest)
		if at == nil {
			o.t.Fatalf("no %q in its place in:\n%s", pattern, o.text)
		}
		for i := 2; i < len(at); i += 2 {
			n, err := strconv.ParseFloat(rest[at[i]:at[i+1]], 64)
			if err != nil {
				o.t.Fatal(err)
			}
			numbers = append(numbers, n)
		}
		rest = rest[at[1]:]
	}
	return numbers
}
