package kernels

import (
	"math"

	"github.com/cualloc/cualloc/cudaext"
)

// drawBits is the length of the number that an element draws.
const drawBits = 24

// Dropout multiplies each element by 0 with probability rate, and otherwise by 1 / (1 - rate).
// The choice depends only on the seed and the element's index, and is the same in kernel and twin.
func (r *Runner) Dropout(s cudaext.Stream, out, in cudaext.Ptr, count int64, rate float32, seed uint64) error {
	if !(rate >= 0 && rate <= 1) {
		return invalid("a rate of %v is not between 0 and 1", rate)
	}
	threshold, scale := int32(math.Round(float64(rate)*(1<<drawBits))), float32(1/(1-float64(rate)))
	return r.run(s, launch{
		kernel: "dropout", blocks: threadEach(count),
		args:  []any{out, in, count, seed, threshold, scale},
		reads: []array{{in, elements(count)}}, writes: []array{{out, elements(count)}},
		twin: func(in, out [][]float32) {
			for i, x := range in[0] {
				out[0][i] = x * zeroIf(draw(seed, i) < threshold, scale)
			}
		},
	})
}

// draw returns the top of SplitMix64's number at step i + 1. Its last shift changes only lower bits.
func draw(seed uint64, i int) int32 {
	z := seed + uint64(i+1)*0x9e3779b97f4a7c15
	z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
	z = (z ^ z>>27) * 0x94d049bb133111eb
	return int32(z >> (64 - drawBits))
}
