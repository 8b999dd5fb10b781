// Package trend tells memory that grows from step to step from memory that only
// varies.
//
// A leak raises the floor; varying shapes and a rare long batch do not. So a
// series is cut into windows, and is growing once the lowest value of the window
// has risen nine times in a row, to above everything in the first window. Windows
// of 1, 4, 16, 64 and 256 samples are watched at once: the short ones find a fast
// leak early, the long ones a slow leak under noise. With windows of one sample,
// the number of buffers must rise too, since a few ever longer inputs in a row
// are common.
//
// A series takes constant memory.
package trend

import "slices"

const (
	risesNeeded = 9
	scales      = 5
)

// Sample is what was live at the end of a step.
type Sample struct{ Step, Buffers, Bytes int64 }

// Series is the samples so far. The zero value is ready.
type Series struct{ scales *[scales]scale }

type scale struct {
	filled  int
	floor   Sample // of the open window
	ceiling int64

	rises               int
	first, second, last Sample // floors of the run of rising windows
	firstCeiling        int64
}

// Add appends a sample. Those before the first with any bytes are left out.
func (s *Series) Add(sample Sample) {
	if s.scales == nil {
		if sample.Bytes == 0 {
			return
		}
		s.scales = new([scales]scale)
	}
	for i := range s.scales {
		s.scales[i].add(sample, 1<<(2*i))
	}
}

func (c *scale) add(sample Sample, window int) {
	if c.filled == 0 || sample.Bytes < c.floor.Bytes {
		c.floor = sample
	}
	if c.filled == 0 || sample.Bytes > c.ceiling {
		c.ceiling = sample.Bytes
	}
	if c.filled++; c.filled < window {
		return
	}
	if c.last != (Sample{}) && c.floor.Bytes > c.last.Bytes && (window > 1 || c.floor.Buffers > c.last.Buffers) {
		if c.rises++; c.rises == 1 {
			c.second = c.floor
		}
	} else {
		c.rises, c.first, c.firstCeiling = 0, c.floor, c.ceiling
	}
	c.last, c.filled = c.floor, 0
}

// Growth returns the bytes gained in a step and for how many steps that has gone
// on, or zeros if the series is not growing.
func (s *Series) Growth() (perStep float64, steps int64) {
	if s.scales == nil {
		return 0, 0
	}
	for _, c := range s.scales {
		fell := c.filled > 0 && c.floor.Bytes < c.last.Bytes
		if c.rises >= risesNeeded && c.last.Bytes > c.firstCeiling && !fell {
			// The first rise may span steps from before the growth began.
			return float64(c.last.Bytes-c.second.Bytes) / float64(c.last.Step-c.second.Step), c.last.Step - c.first.Step
		}
	}
	return 0, 0
}

const (
	recentSteps = 32
	leastSteps  = 5
)

// Recent is what the last steps took, above what was live at their start.
type Recent struct{ bytes, sorted []int64 }

// Add appends a step.
func (r *Recent) Add(bytes int64) {
	if len(r.bytes) == recentSteps {
		oldest, _ := slices.BinarySearch(r.sorted, r.bytes[0])
		r.bytes, r.sorted = slices.Delete(r.bytes, 0, 1), slices.Delete(r.sorted, oldest, oldest+1)
	}
	i, _ := slices.BinarySearch(r.sorted, bytes)
	r.bytes, r.sorted = append(r.bytes, bytes), slices.Insert(r.sorted, i, bytes)
}

// Typical returns the median, or 0 with no step.
func (r *Recent) Typical() int64 {
	if len(r.bytes) == 0 {
		return 0
	}
	return r.sorted[len(r.bytes)/2]
}

// IsOutlier reports whether a step is far above the typical one, and clearly above
// nearly all of them: a first step or an earlier outlier must not hide it.
func (r *Recent) IsOutlier(bytes int64) bool {
	if len(r.bytes) < leastSteps {
		return false
	}
	high := r.sorted[len(r.bytes)-2-len(r.bytes)/16]
	return bytes > r.Typical()*3/2 && bytes > high+high/4
}
